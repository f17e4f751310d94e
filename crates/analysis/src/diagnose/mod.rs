//! Observations in, one verdict out.

mod job;
mod step;

pub use crate::causes::{Catalogue, Cause, JobTraits, Section, weigh, weight};
pub use job::{JobVerdict, JudgedStep, explain_job};
pub use step::{
    NO_LAUNCHER, Standstill, Suspicion, describe_exit, explain_step, is_alarming, remarks, signal_name, silent_nodes,
    standstill, suspicion,
};
