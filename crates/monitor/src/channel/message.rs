//! What is said on the channel.

use mpi_check_model::followed::Followed;
use mpi_check_model::record::NodeReport;
use mpi_check_model::sample::{Reason, Sample};
use mpi_check_model::{Micros, OutputFile};
use mpi_check_protocol::Stream;
use serde::{Deserialize, Serialize};

use crate::sampler::Progress;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ToSession {
    /// It replaces the watcher's earlier one. With `gather` the session is to store it, and then to say so.
    Report {
        report: Box<NodeReport>,
        gather: bool,
    },
    Progress(Progress),
    Output(RankOutput),
    /// From a command: what does the output show?
    Followed,
    /// The hub itself answers it, at once.
    Ping,
    /// From a command: where are the ranks now?
    Stacks,
    /// From a command: have the nodes store their present figures of usage.
    Usage,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FromSession {
    Pong {
        proof: u64,
        time: Micros,
    },
    Stored,
    Sample(Reason),
    /// A report with fresh figures is wanted, for a command or because another node seems slow.
    Usage,
    /// Other nodes wait for this file. Does its file system answer here?
    Probe(String),
    /// On all nodes, and some have left processes behind.
    RanksEnded,
    /// The launcher is gone.
    Over,
    /// To a command: at once, and then the answer.
    Sampling,
    Samples(Vec<Sample>),
    UsageStored,
    Followed {
        followed: Option<Box<Followed>>,
        time_limit: Option<Micros>,
        time_limit_seconds: Option<u64>,
    },
}

/// What rank 0 runs, and where its output goes.
#[derive(Clone, Serialize, Deserialize)]
pub struct RankOutput {
    /// Empty while its process is unknown.
    pub command: Vec<String>,
    pub directory: Option<String>,
    pub files: Vec<OutputFile>,
    /// The last of what it wrote to a pipe, and how long ago.
    pub tails: Vec<(Stream, String, Micros)>,
}
