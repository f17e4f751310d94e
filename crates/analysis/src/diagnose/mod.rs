//! Observations in, one verdict out.

mod step;

pub use crate::causes::{Catalogue, Cause, JobTraits, Section, weigh, weight};
pub use step::{
    Suspicion, describe_exit, explain_step, is_alarming, is_hopeless, is_stuck, remarks, signal_name, silent_nodes,
    suspicion,
};
