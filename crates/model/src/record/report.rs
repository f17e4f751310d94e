//! What one watcher tells of its node.

use serde::{Deserialize, Serialize};

use super::crash::Crash;
use super::header::Header;
use super::node::Node;
use super::setup::Setup;
use super::step::Record;
use crate::sample::Sample;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeReport {
    /// As far as the node knows it, so that the nodes alone can make up a record.
    pub header: Header,
    pub setups: Vec<Setup>,
    pub node: Node,
    pub crashes: Vec<Crash>,
    /// Where its ranks stood still.
    pub sample: Option<Sample>,
}

impl From<NodeReport> for Record {
    fn from(NodeReport { header, setups, node, crashes, sample }: NodeReport) -> Record {
        Record { setups, nodes: vec![node], crashes, samples: sample.into_iter().collect(), ..header.into() }
    }
}
