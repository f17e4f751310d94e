//! What happened in a step: facts only, so that a newer release can explain an old job better.
//!
//! The supervisor and each node write a part, in the same format as the whole; [`Step::merge`] joins them.

mod gather;
mod key;
mod limits;
mod merge;
mod node;
mod store;

use std::collections::BTreeMap;

pub use gather::{GatherPoint, Gatherer};
pub use key::{BATCH, JobSpec, LAUNCHER_STEP, NotAJob, StepKey};
use mpi_check_protocol::{Micros, Mode};
pub use node::{Exit, Fate, Group, Leftover, Life, Memory, Node, RankReport};
use serde::{Deserialize, Serialize};
pub use store::{Entry, Pruned, SUPERVISOR, Store, StoreError};

use crate::inspect::{Kind, MpiStack, Program};
use crate::launch::rules::Change;
use crate::launch::{Basis, Launch, Placement};
use crate::rankset::RankSet;
use crate::stacks::{Frame, Snapshot};
use crate::{Environment, is_default};

/// Raised only when a field changes its meaning. New fields are optional, and readers ignore those they do not know.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub format: u32,
    pub key: StepKey,
    /// Whether `launch` and `mode` are the supervisor's account, which knows more than a node's.
    #[serde(default)]
    pub supervised: bool,
    /// Its watchers take requests through the store, as they do under `run` and `trace`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub takes_requests: bool,
    /// Under `run`: its host, pid and birth in clock ticks, by which to tell whether it still runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub supervisor: Option<(String, u32, u64)>,
    #[serde(default)]
    pub launch: Launch,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub job: Job,
    /// Slurm's steps that make up a launch by `mpirun`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slurm_steps: Vec<String>,
    #[serde(default)]
    pub started: Micros,
    /// When the time limit runs out, once Slurm has been asked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_limit: Option<Micros>,
    /// `None` while it runs, and for ever if its supervisor was killed.
    #[serde(default)]
    pub ending: Option<Ending>,
    /// The last of what `mpirun` printed, which includes its ranks' output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launcher_output: String,
    /// The path and the end of a log file in which the program told of an error that it did not print.
    #[serde(default, skip_serializing_if = "is_default")]
    pub own_log: Option<(String, String)>,
    /// Each different setup once; groups of ranks refer to them by index.
    #[serde(default)]
    pub setups: Vec<Setup>,
    #[serde(default)]
    pub nodes: Vec<Node>,
    /// The last samples of the ranks' stacks, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stacks: Vec<Snapshot>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub crashes: Vec<Crash>,
    /// The files that it was merged from.
    #[serde(skip)]
    pub parts: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    /// `slurm`, `pbs` or `lsf`; `None` outside any.
    pub scheduler: Option<String>,
    /// The ID that Slurm gave to a job which `mpi-check run -- srun` made, after the key was chosen.
    pub id: Option<String>,
    pub name: Option<String>,
    pub partition: Option<String>,
    pub account: Option<String>,
    /// The nodes that should report, as Slurm writes them.
    pub step_nodes: Option<String>,
    pub cpus_per_task: Option<u32>,
    /// For a batch script that launched nothing: the tasks that its job had asked for.
    pub unused_tasks: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    pub at: Micros,
    /// How `srun` or `mpirun` ended; `None` where nobody was left to see it.
    pub exit: Option<Exit>,
    /// A signal that `mpi-check run` was sent and passed on, and when.
    pub interrupted_by: Option<i32>,
    pub signalled: Option<Micros>,
    pub stopped: Option<Stop>,
    pub stopped_at: Option<Micros>,
    /// Asked only where ranks were killed or never reported.
    pub scheduler: Option<SchedulerView>,
}

/// Why mpi-check itself ended the step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    Refused,
    #[serde(other)]
    Stuck,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulerView {
    /// As Slurm names them: `TIMEOUT`, `COMPLETING`; `TimeLimit`, `NodeDown`.
    pub state: String,
    pub reason: String,
    pub preempted: bool,
    /// Those of the step's nodes that Slurm has lost.
    pub down_nodes: Vec<String>,
}

/// What a rank ran, and in which surroundings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    pub program: Program,
    pub basis: Basis,
    pub directory: String,
    /// Only the variables that bear on MPI; the others may hold secrets.
    pub environment: Environment,
    pub injected: Vec<Change>,
    /// The soft limits that are not unlimited: `stack`, `core`, `memlock`, `files`, `processes`, `memory`.
    pub limits: BTreeMap<String, u64>,
}

/// Where a rank was when it got its fatal signal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    pub rank: u32,
    pub frames: Vec<Frame>,
    pub core_file: Option<String>,
    /// Why there is no core file, and how to get one.
    pub no_core: Option<String>,
}

impl Step {
    pub fn new(key: StepKey, started: Micros) -> Step {
        Step { format: FORMAT, key, started, ..Step::default() }
    }

    /// The step as Slurm names it. A launch by `mpirun` goes by its daemons' step, or else by the step it was typed in.
    pub fn step_name(&self) -> &str {
        let numbered = self.slurm_steps.iter().rfind(|step| step.parse::<u32>().is_ok());
        numbered.or(self.slurm_steps.first()).unwrap_or(&self.key.step)
    }

    /// `4711.0`.
    pub fn name(&self) -> String {
        match self.step_name() {
            step if step.starts_with(LAUNCHER_STEP) => self.key.job_name().to_owned(),
            step => format!("{}.{step}", self.key.job_name()),
        }
    }

    pub fn is_batch(&self) -> bool {
        self.key.step == BATCH
    }

    pub fn is_named(&self, step: &str) -> bool {
        self.key.step == step || self.slurm_steps.iter().any(|own| own == step)
    }

    pub fn groups(&self) -> impl Iterator<Item = (&Node, &Group)> {
        self.nodes.iter().flat_map(|node| node.groups.iter().map(move |group| (node, group)))
    }

    pub fn ranks_where(&self, wanted: impl Fn(&Group) -> bool) -> RankSet {
        RankSet::union(self.groups().filter(|(_, group)| wanted(group)).map(|(_, group)| &group.ranks))
    }

    /// The ranks of which no node has told.
    pub fn unreported_ranks(&self) -> RankSet {
        RankSet::world(self.launch.tasks.unwrap_or(0)).without(&self.ranks_where(|_| true))
    }

    /// Whether every node has told how all of its ranks ended.
    pub fn nodes_have_finished(&self) -> bool {
        !self.nodes.is_empty() && self.nodes.iter().all(|node| node.complete) && self.unreported_ranks().is_empty()
    }

    pub fn is_complete(&self) -> bool {
        let refused_at_once = self.nodes.is_empty() && self.stopped() == Some(Stop::Refused);
        refused_at_once
            || (self.ending.as_ref().is_some_and(|ending| ending.exit.is_some()) && self.nodes_have_finished())
    }

    pub fn stopped(&self) -> Option<Stop> {
        self.ending.as_ref()?.stopped
    }

    /// The setup that best stands for the step: what the nodes saw before what was predicted, MPI before none,
    /// and ranks before their daemon.
    pub fn main_setup(&self) -> Option<&Setup> {
        self.setups.iter().min_by_key(|setup| {
            (setup.program.mpi.is_none(), setup.program.kind == Kind::Daemon, setup.basis == Basis::Submission)
        })
    }

    pub fn mpi(&self) -> Option<&MpiStack> {
        self.main_setup()?.program.mpi.as_ref()
    }

    pub fn uses_mpi(&self) -> bool {
        self.launch.launcher.is_some()
            || self.setups.iter().any(|setup| setup.program.starts_mpi)
            || self.groups().any(|(_, group)| group.fate.is_failure() && mentions_mpi(&group.stderr))
    }

    /// The nodes' check is the authority; what was predicted at submission counts only until one has reported.
    pub fn placements(&self) -> Vec<Placement<'_>> {
        let mut users: Vec<(Vec<&RankSet>, Vec<&str>)> = vec![Default::default(); self.setups.len()];
        for (node, group) in self.groups() {
            let Some((ranks, nodes)) = users.get_mut(group.setup) else { continue };
            ranks.push(&group.ranks);
            nodes.extend(Some(node.name.as_str()).filter(|name| nodes.last() != Some(name)));
        }
        let reported = users.iter().any(|(ranks, _)| !ranks.is_empty());
        let used = self.setups.iter().zip(users).filter(|(_, (ranks, _))| !reported || !ranks.is_empty());
        used.map(|(setup, (ranks, nodes))| Placement {
            program: &setup.program,
            basis: setup.basis,
            environment: &setup.environment,
            ranks: RankSet::union(ranks),
            nodes,
        })
        .collect()
    }
}

/// Whether a failed rank's output shows that it uses MPI, whose libraries name their calls or themselves in their errors.
pub fn mentions_mpi(output: &str) -> bool {
    ["MPI_Init", "MPIR_", "MPI_Abort", "MPI_ABORT", "/libmpi", "*** Process received signal ***"]
        .iter()
        .any(|name| output.contains(name))
}
