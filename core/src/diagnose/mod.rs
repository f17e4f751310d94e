//! Observations in, one verdict out.

mod catalogue;
mod observation;
mod step;
mod verdict;
mod weigh;
pub mod weight;

pub use catalogue::{Catalogue, Cause, Owner, Section};
pub use observation::{Observation, Role};
pub use step::{
    Suspicion, describe_exit, explain_step, is_alarming, is_hopeless, is_stuck, remarks, signal_name, silent_nodes,
    suspicion,
};
pub use verdict::{Class, Confidence, Evidence, Finding, Fix, Outcome, Verdict};
pub use weigh::weigh;
