//! The job of which Slurm's controller tells `mail` and `annotate`, through their environment.

use std::thread;
use std::time::{Duration, Instant};

use mpi_check_host::process;
use mpi_check_host::slurm::Scheduler;
use mpi_check_model::Environment;

use super::access;

/// Slurm gives a cancelled job's processes `KillWait`, by default 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(45);

pub struct EndedJob {
    pub id: String,
    pub slurm: Scheduler,
    pub environment: Environment,
    uid: u32,
}

impl EndedJob {
    pub fn from_environment() -> Option<EndedJob> {
        let environment = process::own_environment();
        let (id, uid) = (environment.get("SLURM_JOB_ID")?.clone(), environment.get("SLURM_JOB_UID")?.parse().ok()?);
        Some(EndedJob { id, uid, slurm: Scheduler::on_path(&environment), environment })
    }

    /// As Slurm prints it. The number alone of an array's last task would stand for the whole array.
    pub fn name(&self) -> String {
        let task = self.environment.get("SLURM_ARRAY_JOB_ID").zip(self.environment.get("SLURM_ARRAY_TASK_ID"));
        task.map_or(self.id.clone(), |(array, task)| format!("{array}_{task}"))
    }

    /// The controller tells of a job that it ends before its nodes have written their last. One that ends by itself
    /// has its record by then.
    pub fn verdict(&self, name: &str, arguments: &[&str]) -> Option<String> {
        let state = self.environment.get("SLURM_JOB_STATE").map(String::as_str);
        if !matches!(state, Some("COMPLETED" | "FAILED")) {
            wait_until(|| {
                !self.slurm.job(&self.id).is_ok_and(|job| job.is_some_and(|job| job.state() == "COMPLETING"))
            });
        }
        access::ask_as(self.uid, &[&["verdict", name], arguments].concat()).filter(|text| !text.trim().is_empty())
    }
}

/// Asks ever more rarely, as each time costs the controller a request.
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() && started.elapsed() < LONGEST_WAIT {
        thread::sleep((started.elapsed() / 2).max(Duration::from_millis(500)));
    }
}
