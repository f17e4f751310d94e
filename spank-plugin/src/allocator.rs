//! In sbatch and salloc. Slurm itself hands our option on to the sruns inside the job.

use std::env;

use mpi_check_protocol::{SECOND, SUBMITTED_VARIABLE, now};

use crate::guard::{Hook, Result};

/// Lets every step know when its job was submitted, without asking the controller.
pub fn stamp_job(_: &Hook) -> Result {
    // SAFETY: Slurm itself sets variables on this thread at this stage; no other thread reads them yet.
    unsafe { env::set_var(SUBMITTED_VARIABLE, (now() / SECOND).to_string()) };
    Ok(())
}
