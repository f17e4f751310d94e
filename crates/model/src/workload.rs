//! What makes processes the ranks of one parallel run.

use std::path::PathBuf;

/// A kind of parallel run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Workload {
    Mpi,
    /// Distributed training, as with PyTorch or JAX.
    Training,
}

/// A living rank, as its node knows it. One of Slurm's tasks may have many.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankProcess {
    pub rank: u32,
    pub pid: u32,
    /// Where we find the files that it sees: `/`, or its container's root.
    pub root: PathBuf,
}
