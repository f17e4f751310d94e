//! Observations in, one verdict out.

mod observation;
mod verdict;
mod weigh;

pub use observation::{Observation, Role};
pub use verdict::{Class, Confidence, Evidence, Finding, Fix, Outcome, Verdict};
pub use weigh::weigh;
