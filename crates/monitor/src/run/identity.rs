//! Under which job a launch by `run` is filed.

use std::cmp::max;

use mpi_check_host::{process, slurm};
use mpi_check_model::Environment;
use mpi_check_model::config::Config;
use mpi_check_model::logged::Logged;
use mpi_check_model::record::{Archive, Job, StepKey};
use mpi_check_protocol::{SECOND, now};

use crate::{instructions, user};

/// The cluster of launches that have nothing to do with Slurm.
pub const NO_CLUSTER: &str = "local";

/// Where nothing tells when a job was submitted, launches with its ID within this many seconds count as one job.
const LONGEST_JOB: u64 = 14 * 24 * 3600;

pub fn of_launch(environment: &Environment, config: &Config, by_srun: bool) -> (StepKey, Job) {
    let variable = |name: &str| environment.get(name).filter(|value| !value.is_empty()).cloned();
    let own = std::process::id();
    let step = StepKey::launcher_step(own, process::stat(own).map_or(0, |stat| stat.starttime));
    let local = StepKey { cluster: NO_CLUSTER.into(), step: step.clone(), ..StepKey::default() };
    let under = |scheduler: &str, name: &str, queue: &str| Job {
        scheduler: Some(scheduler.into()),
        name: variable(name),
        partition: variable(queue),
        ..Job::default()
    };
    let known = || {
        user::open_store(config, mpi_check_host::user::own_id())
            .map(|store| store.keys())
            .or_log("earlier launches are unknown")
            .unwrap_or_default()
            .into_iter()
    };
    let today = now() / SECOND;
    let (mut key, job) = if let Some(id) = variable("SLURM_JOB_ID") {
        (instructions::slurm_key(environment, &id, &step), instructions::slurm_job(environment))
    } else if let Some(id) = variable("PBS_JOBID") {
        let job = id.split('.').next().unwrap_or_default().to_owned();
        (
            StepKey { aliases: Some(id).filter(|id| *id != job).into_iter().collect(), job, ..local },
            under("pbs", "PBS_JOBNAME", "PBS_QUEUE"),
        )
    } else if let Some(id) = variable("LSB_JOBID") {
        let index = variable("LSB_JOBINDEX").filter(|index| index != "0").map(|index| format!("[{index}]"));
        (StepKey { job: id + &index.unwrap_or_default(), ..local }, under("lsf", "LSB_JOBNAME", "LSB_QUEUE"))
    } else {
        // The time makes an ID that no scheduler gives, and launches within one second count on from it.
        let latest = known().filter_map(|key| key.job.parse::<u64>().ok()).filter(|id| id.abs_diff(today) < 3600).max();
        let cluster = by_srun.then(|| slurm::cluster_name(environment)).flatten();
        let job = max(today, latest.map_or(0, |latest| latest + 1)).to_string();
        (StepKey { job, submitted: today, cluster: cluster.unwrap_or(local.cluster.clone()), ..local }, Job::default())
    };
    if key.submitted == 0 {
        let same = known().find(|other| (&other.job, &other.cluster) == (&key.job, &key.cluster));
        key.submitted =
            same.map(|other| other.submitted).filter(|submitted| submitted + LONGEST_JOB > today).unwrap_or(today);
    }
    (key, job)
}
