//! Observations in, one verdict out.

mod catalogue;
mod observation;
mod verdict;
mod weigh;
pub mod weight;

pub use catalogue::{Catalogue, Cause, Owner, Section};
pub use observation::{Observation, Role};
pub use verdict::{Class, Confidence, Evidence, Finding, Fix, Outcome, Verdict};
pub use weigh::weigh;
