//! The user's processes, and our own.

pub mod births;
pub mod cgroup;
pub mod child;
mod handle;
pub mod maps;
pub mod output;
mod read;
pub mod signalling;
pub mod signals;
pub mod static_data;
pub mod threads;

pub use handle::Handle;
pub use read::*;
