//! Whether programs fit the way they are launched, and what would repair it.

pub mod rules;

use serde::{Deserialize, Serialize};

use crate::Environment;
use crate::diagnose::Observation;
use crate::inspect::Program;
use crate::rankset::RankSet;

/// Facts about how a step is started. Records store this, so it holds no judgement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    /// The whole line, from `srun` or `mpirun` on.
    pub line: Vec<String>,
    /// The effective `srun --mpi` type, as Slurm names it: `none`, `pmi2`, `pmix_v4`. `None` under `mpirun`.
    pub pmi: Option<String>,
    /// Whether the user chose that type, and not the site's `MpiDefault`.
    pub pmi_chosen: bool,
    /// The types that this Slurm has. Asking costs a process, so it is `None` unless a problem needs it.
    pub pmi_available: Option<Vec<String>>,
    /// The `mpirun` or `mpiexec` that starts the ranks, if `srun` does not.
    pub launcher: Option<Program>,
    /// The exact number of tasks, once it is known.
    pub tasks: Option<u32>,
    pub nodes: Option<u32>,
    /// The nodes of the allocation that the launch runs in, as Slurm writes them.
    pub allocation: Option<String>,
}

/// Where the facts about a program come from, which decides how far they can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// Predicted where the launch was typed. What is missing there may exist on the nodes.
    #[default]
    Submission,
    /// Predicted on the node, with the task's own environment.
    Node,
    /// Predicted on the node, but a task prolog or a private mount may still change what the task finds.
    NodeUnsure,
    /// Seen in the running process: never refused or repaired.
    Observed,
}

/// A program, and where it runs.
#[derive(Clone, Debug)]
pub struct Placement<'a> {
    pub program: &'a Program,
    pub basis: Basis,
    /// At least the variables for which [`is_relevant`] holds.
    pub environment: &'a Environment,
    /// Both are empty before the step exists.
    pub ranks: RankSet,
    pub nodes: Vec<&'a str>,
}

/// Every problem of a launch, worst first. A pure function of facts, so `explain` can ask again later.
pub fn judge(_launch: &Launch, _placements: &[Placement]) -> Vec<Observation> {
    Vec::new()
}

/// What `fix` changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Repair {
    /// The whole line to run instead, if it changes.
    pub line: Option<Vec<String>>,
    /// What the tasks need in their environment under the repaired line.
    pub variables: Environment,
    /// One line that says what changed and why.
    pub summary: String,
}

/// `None` if nothing needs repair or no repair exists.
pub fn repair(_launch: &Launch, _placements: &[Placement]) -> Option<Repair> {
    None
}

/// Whether a variable bears on how MPI programs load and start, and holds no secret. Only these are recorded.
pub fn is_relevant(_variable: &str) -> bool {
    false
}
