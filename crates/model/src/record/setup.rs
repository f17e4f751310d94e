//! What a rank ran, and in which surroundings.

use std::collections::BTreeMap;
use std::mem;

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

impl Setup {
    /// Its index there. Setups that differ only in how many libraries had been loaded when they were seen are one.
    pub fn add_to(mut self, setups: &mut Vec<Setup>) -> usize {
        let libraries = mem::take(&mut self.program.libraries);
        let is_same = |known: &mut Setup| {
            let own = mem::take(&mut known.program.libraries);
            let same = *known == self;
            known.program.libraries = own;
            same
        };
        let index = setups.iter_mut().position(is_same).unwrap_or(setups.len());
        if index == setups.len() {
            setups.push(self);
        }
        let known = &mut setups[index].program.libraries;
        if libraries.len() > known.len() {
            *known = libraries;
        }
        index
    }
}
