//! What the tests of verdicts share.

use mpi_check_tests::{Cluster, Program, Stack, Value};

/// Stuck steps are ended quickly.
pub const IMPATIENT: &str = "grace = \"1s\"";

pub fn applications(stack: Stack) -> String {
    Program::file("applications.c").mpi(stack).build()
}

/// The cause in `explain` of the job that was submitted last.
#[track_caller]
pub fn last_cause(cluster: &Cluster) -> Value {
    cluster.json(format!("mpi-check explain {} --json", cluster.last_job()))["cause"].clone()
}

#[track_caller]
pub fn assert_cause(cause: &Value, class: &str, rank: Option<u64>) {
    assert_eq!((cause["class"].as_str(), cause["rank"].as_u64()), (Some(class), rank), "{cause:#}");
}
