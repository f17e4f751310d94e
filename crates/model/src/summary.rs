//! One concluded step in a line, for the site's statistics.

use serde::{Deserialize, Serialize};

use crate::verdict::Class;

const LONGEST_LABEL: usize = 64;

/// One concluded step. No path, job, account or output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Its end, in Unix seconds.
    pub at: u64,
    pub partition: Option<String>,
    pub mpi: Option<String>,
    /// Only in the copy that its user and staff alone can read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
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
    /// Another program of this user had failed first on that node, or the same rank had worked on another.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub points_to_node: bool,
    /// The code of its worst slowness, and the share of `core_seconds` that this wasted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow: Option<(String, f32)>,
}

impl Summary {
    /// Users can write what they like into their summaries.
    pub fn is_plausible(&self) -> bool {
        /// A million cores for a month.
        const MOST_CORE_SECONDS: f64 = 3e12;
        [&self.partition, &self.mpi, &self.program, &self.code, &self.first_node]
            .into_iter()
            .flatten()
            .all(|text| is_label(text))
            && self.slow.as_ref().is_none_or(|(code, share)| is_label(code) && (0.0..=1.0).contains(share))
            && (0.0..MOST_CORE_SECONDS).contains(&self.core_seconds)
    }
}

/// Text that needs no escaping between quotes, in Prometheus' format or in a log.
pub fn is_label(text: &str) -> bool {
    text.len() <= LONGEST_LABEL && text.chars().all(|c| c.is_ascii_alphanumeric() || " -_.,+:()[]".contains(c))
}
