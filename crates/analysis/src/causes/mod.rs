//! The causes that can be named, their fixes, and the choice of one among observations.

mod catalogue;
mod fix;
mod traits;
mod weigh;
pub mod weight;

pub use catalogue::{Catalogue, Cause, Section};
pub use traits::JobTraits;
pub use weigh::weigh;
