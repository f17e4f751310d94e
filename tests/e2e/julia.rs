//! julia
