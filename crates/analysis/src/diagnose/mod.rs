//! Observations in, one verdict out.

mod catalogue;
mod step;
mod weigh;
pub mod weight;

pub use catalogue::{Catalogue, Cause, Section};
pub use step::{
    Suspicion, describe_exit, explain_step, is_alarming, is_hopeless, is_stuck, remarks, signal_name, silent_nodes,
    suspicion,
};
pub use weigh::weigh;
