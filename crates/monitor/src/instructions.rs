//! What the supervisor tells the watchers of its launch, and the facts about a job that both read from variables.

use std::path::PathBuf;

use mpi_check_host::user;
use mpi_check_model::Environment;
use mpi_check_model::config::Config;
use mpi_check_model::logged::Logged;
use mpi_check_model::record::{Address, Job, StepKey};
use mpi_check_protocol::{Choice, Mode, SUBMITTED_VARIABLE};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Instructions {
    /// As much of it as is known before the step exists.
    pub key: StepKey,
    /// How many heterogeneous components follow the first, each with the next job ID.
    pub later_jobs: u32,
    pub kind: Tasks,
    /// The supervisor keeps a record of this step, so every node is to write its part.
    pub recorded: bool,
    pub pmi_chosen: bool,
    /// The line has `--task-prolog`, of which the tasks' environment does not tell.
    pub task_prolog: bool,
    pub several_programs: bool,
    pub heterogeneous: bool,
    /// Under `run` there is no `--mpi-check` to tell the nodes.
    pub mode: Option<Mode>,
    pub trace: bool,
    pub run_by_srun: bool,
    pub config: Option<PathBuf>,
    /// The path of the MPI program that all tasks run, as the supervisor found it.
    pub program: Option<String>,
    /// Where the session listens.
    pub address: Option<Address>,
    /// The tasks will see other files than their node's host has.
    pub files_differ: bool,
    /// Its srun returns before the step starts, so no session follows it.
    pub is_async: bool,
}

/// What the tasks of a step are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tasks {
    #[default]
    Ranks,
    /// A launcher's daemons, whose children are the ranks.
    Daemons,
    /// A batch script, or the shell of an interactive job.
    Script,
    /// The one rank that `mpi-check run` has put under a parent of ours.
    RunRank,
}

impl Instructions {
    /// The whole key, which the supervisor and every node work out alike.
    pub fn key_of(&self, job: &str, step: &str, environment: &Environment) -> StepKey {
        if self.kind == Tasks::RunRank {
            return self.key.clone();
        }
        let StepKey { cluster, job, step, .. } = slurm_key(environment, job, step);
        let mut key = StepKey { cluster, job, ..self.key.clone() };
        let leader = key.job.parse::<u64>().unwrap_or(0);
        key.aliases.extend((1..=self.later_jobs.min(128)).map(|offset| (leader + u64::from(offset)).to_string()));
        key.step.extend(key.step.is_empty().then_some(step));
        key
    }

    pub fn decode(text: &str) -> Option<Instructions> {
        serde_json::from_str(text).or_log("the instructions are damaged")
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// The innermost option wins. Without one, the site's mode holds for the jobs that its roll-out includes.
pub fn choice(config: &Config, option: Option<&str>, partition: Option<&str>, account: Option<&str>) -> Choice {
    let name = config
        .only
        .users
        .as_ref()
        .and_then(|_| user::account(user::own_id()).inspect_err(|error| log::debug!("{error}")).ok())
        .map(|user| user.name);
    let included = config.only.includes(partition, account, name.as_deref());
    let mode = if included { config.mode } else { Mode::Off };
    let site = Choice { mode, trace: false, requeue: config.requeue && mode != Mode::Off };
    option.and_then(|value| value.parse().ok()).unwrap_or(site)
}

/// The job under which a step is filed. In a heterogeneous job that is the leader, which only the variable names:
/// `own` is a component's, and in srun that of whichever component's thread came first.
pub fn leading_job(environment: &Environment, own: u32) -> String {
    environment.get("SLURM_JOB_ID").cloned().unwrap_or_else(|| own.to_string())
}

/// The key of a step of the Slurm job that `environment` belongs to.
pub fn slurm_key(environment: &Environment, job: &str, step: &str) -> StepKey {
    let variable = |name: &str| environment.get(name).map(String::as_str);
    let number = |name: &str| variable(name).and_then(|value| value.parse().ok());
    let array_task = variable("SLURM_ARRAY_JOB_ID").zip(variable("SLURM_ARRAY_TASK_ID"));
    StepKey {
        cluster: variable("SLURM_CLUSTER_NAME").unwrap_or_default().to_owned(),
        job: job.to_owned(),
        aliases: array_task.map(|(array, task)| format!("{array}_{task}")).into_iter().collect(),
        submitted: number(SUBMITTED_VARIABLE).unwrap_or(0),
        restart: number("SLURM_RESTART_COUNT").unwrap_or(0) as u32,
        step: step.to_owned(),
    }
}

pub fn slurm_job(environment: &Environment) -> Job {
    let variable = |name: &str| environment.get(name).cloned();
    Job {
        scheduler: Some("slurm".into()),
        name: variable("SLURM_JOB_NAME"),
        partition: variable("SLURM_JOB_PARTITION"),
        account: variable("SLURM_JOB_ACCOUNT"),
        cpus_per_task: variable("SLURM_CPUS_PER_TASK").and_then(|count| count.parse().ok()),
        ..Job::default()
    }
}
