//! Which MPI a program uses, read from its files without running it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Environment;
use crate::config::Config;

/// Facts about one program on one host. Records store this, so it holds no judgement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    /// As the user spelled it, behind any wrappers such as `env` and `taskset`.
    pub name: String,
    /// `None` if it was not found.
    pub path: Option<String>,
    pub kind: Kind,
    pub build_id: Option<String>,
    pub mpi: Option<MpiStack>,
    /// Whether it is known to start MPI, and not merely to link it.
    pub starts_mpi: bool,
    pub libraries: Vec<Library>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A compiled program: its files tell what it will load.
    Compiled,
    /// `mpirun` or `mpiexec`.
    Launcher,
    /// The helper that a launcher starts on each node, such as `orted` or `hydra_pmi_proxy`.
    Daemon,
    /// A script, an interpreter or a container runtime: only the running process tells.
    #[default]
    #[serde(other)]
    Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct MpiStack {
    pub family: String,
    pub version: Option<String>,
    pub library: String,
    pub build_id: Option<String>,
    /// The values of `srun --mpi` that work.
    pub pmi: Vec<String>,
}

impl MpiStack {
    /// "MPICH 4.0.2".
    pub fn title(&self) -> String {
        format!("{} {}", self.family, self.version.as_deref().unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Library {
    pub path: String,
    pub build_id: Option<String>,
}

/// Inspects programs, and remembers the files that it has read.
pub struct Inspector<'a> {
    _config: &'a Config,
}

impl<'a> Inspector<'a> {
    pub fn new(config: &'a Config) -> Inspector<'a> {
        Inspector { _config: config }
    }

    /// What `command` would load on this host. What is missing or unreadable is a fact of the result.
    pub fn predict(&mut self, _command: &[String], _environment: &Environment, _directory: &Path) -> Program {
        Program::default()
    }

    /// What a running process has loaded. `mapped` are the paths in its memory map, shared-memory files included,
    /// as it sees them from `root`, which differs from `/` in a container.
    pub fn observe(&mut self, _root: &Path, _executable: &Path, _mapped: &[PathBuf], _: &Environment) -> Program {
        Program::default()
    }
}

/// Whether a mapped file may be an MPI library, by its name alone. Cheap enough to ask of every mapping.
pub fn may_be_mpi(_path: &Path) -> bool {
    false
}
