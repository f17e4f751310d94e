//! All ranks' stacks at one moment, grouped by call path.

use serde::{Deserialize, Serialize};

use crate::frame::Frame;
use crate::rankset::RankSet;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    /// Microseconds since 1970.
    pub taken: u64,
    /// The odd ones first: the smallest, and of equals those that work.
    pub groups: Vec<StackGroup>,
    pub unreadable: Vec<Unreadable>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackGroup {
    pub ranks: RankSet,
    pub nodes: Vec<String>,
    /// For ranks that wait, these begin at the MPI call: where a library spins below it differs by chance.
    pub frames: Vec<Frame>,
    /// The sum of the ranks' [`Thread::digest`].
    pub digest: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unreadable {
    pub ranks: RankSet,
    pub why: String,
}
