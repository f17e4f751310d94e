//! What fails at a site, from one-line summaries that hold nothing of the user's.

mod journal;
mod tally;

pub use journal::Journal;
use mpi_check_protocol::SECOND;
use serde::{Deserialize, Serialize};
pub use tally::{Key, NodeRow, Row, Tally};

use crate::diagnose::{Class, Finding};
use crate::record::Step;
use crate::{history, hostlist};

const LONGEST_LABEL: usize = 64;

/// One concluded step. No name of a program, path, job or account, and no output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Its end, in Unix seconds.
    pub at: u64,
    pub partition: Option<String>,
    pub mpi: Option<String>,
    pub ranks: u32,
    /// Tasks, times CPUs per task, times the step's length.
    pub core_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// Where one node of several failed first: that node, and all of them as Slurm writes them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<String>,
}

impl Summary {
    pub fn of(step: &Step, cause: Option<&Finding>) -> Summary {
        let end = step.ending.as_ref().map_or(step.started, |ending| ending.at);
        let ranks = step.launch.tasks.unwrap_or(0);
        let cores = f64::from(ranks) * f64::from(step.job.cpus_per_task.unwrap_or(1));
        let first_node = cause.and_then(|cause| history::first_node(step, cause));
        let nodes = || {
            let planned = step.job.step_nodes.as_deref().and_then(hostlist::expand).unwrap_or_default();
            hostlist::compress(planned.iter().chain(step.nodes.iter().map(|node| &node.name)))
        };
        let label = |text: Option<String>| text.filter(|text| is_label(text));
        Summary {
            at: end / SECOND,
            partition: label(step.job.partition.clone()),
            mpi: label(step.mpi().map(|mpi| mpi.title())),
            ranks,
            core_seconds: (cores * end.saturating_sub(step.started) as f64 / 1e3).round() / 1e3,
            class: cause.map(|cause| cause.class),
            code: label(cause.map(|cause| cause.code.clone())),
            first_node: first_node.map(str::to_owned),
            nodes: first_node.map(|_| nodes()),
        }
    }

    /// Users can write what they like into their summaries.
    fn is_plausible(&self) -> bool {
        /// A million cores for a month.
        const MOST_CORE_SECONDS: f64 = 3e12;
        [&self.partition, &self.mpi, &self.code, &self.first_node].into_iter().flatten().all(|text| is_label(text))
            && (0.0..MOST_CORE_SECONDS).contains(&self.core_seconds)
    }
}

/// Text that needs no escaping between quotes, in Prometheus' format or in a log.
pub fn is_label(text: &str) -> bool {
    text.len() <= LONGEST_LABEL && text.chars().all(|c| c.is_ascii_alphanumeric() || " -_.,+:()[]".contains(c))
}
