//! What a rank ran, and in which surroundings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Environment;
use crate::launch::Basis;
use crate::program::Program;
use crate::rules::Change;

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
