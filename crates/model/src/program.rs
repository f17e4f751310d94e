//! Facts about a program. Records store these, so they hold no judgement and leave out what is empty.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::is_default;
use crate::training::Training;
use crate::workload::Workload;

/// Facts about one program on one host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    /// As the user spelled it, behind any wrappers such as `env` and `taskset`.
    pub name: String,
    /// For Python, the script or the module that it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub script: Option<String>,
    /// `None` if it was not found.
    pub path: Option<String>,
    pub kind: Kind,
    /// It was seen with a root folder other than its host's.
    #[serde(skip_serializing_if = "is_default")]
    pub in_container: bool,
    pub build_id: Option<String>,
    /// The MPI that gets its calls. For a launcher or a daemon, the MPI that it belongs to.
    pub mpi: Option<MpiStack>,
    /// Whether it is known to start MPI, and not merely to link it.
    pub starts_mpi: bool,
    /// Only a library of one of its libraries calls `MPI_Init`, so the program may never get there.
    #[serde(skip_serializing_if = "is_default")]
    pub starts_indirectly: bool,
    /// The ABI that the code which starts MPI was compiled for.
    #[serde(skip_serializing_if = "is_default")]
    pub built_for: Option<String>,
    /// The Fortran bindings through which it starts MPI.
    #[serde(skip_serializing_if = "is_default")]
    pub bindings: Option<Bindings>,
    /// Further MPI libraries in the same process.
    #[serde(skip_serializing_if = "is_default")]
    pub other_mpis: Vec<MpiStack>,
    #[serde(skip_serializing_if = "is_default")]
    pub faults: Vec<Fault>,
    /// The limit on locked memory in bytes, where there is one and the host has RDMA devices.
    #[serde(skip_serializing_if = "is_default")]
    pub locked_memory: Option<u64>,
    /// For a launcher or a daemon whose kind is known.
    #[serde(skip_serializing_if = "is_default")]
    pub launches: Option<Launches>,
    #[serde(skip_serializing_if = "is_default")]
    pub training: Option<Training>,
    pub libraries: Vec<Library>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A compiled program whose files tell what it will load.
    Compiled,
    /// `mpirun` or `mpiexec`.
    Launcher,
    /// The helper that a launcher starts on each node, such as `orted` or `hydra_pmi_proxy`.
    Daemon,
    /// A script, or a program without MPI that may load or start others: only the running process tells.
    #[default]
    #[serde(other)]
    Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct MpiStack {
    pub family: String,
    /// The family as people write it.
    pub family_title: String,
    pub version: Option<String>,
    pub library: String,
    pub build_id: Option<String>,
    pub abi: Option<String>,
    /// The values of `srun --mpi` that work, the best first.
    pub pmi: Vec<String>,
    /// What this build does under each value of `srun --mpi` and each kind of launcher. The rest is unknown.
    pub fit: BTreeMap<String, Fit>,
    #[serde(skip_serializing_if = "is_default")]
    pub cure: Option<Cure>,
    /// Whether `fit` was seen in runs of such a build, and not only read from its source or manual.
    pub tested: bool,
    /// The `mpiexec` of the same install.
    pub launcher: Option<String>,
    /// `LD_PRELOAD` brought it in.
    #[serde(skip_serializing_if = "is_default")]
    pub preloaded: bool,
    /// The library is a container's own, and not the host's at that path.
    #[serde(skip_serializing_if = "is_default")]
    pub in_image: bool,
}

impl MpiStack {
    /// "MPICH 4.0.2".
    pub fn title(&self) -> String {
        let family = if self.family_title.is_empty() { &self.family } else { &self.family_title };
        self.version.as_ref().map_or_else(|| family.clone(), |version| format!("{family} {version}"))
    }

    /// Whether it is one that MPI.jl installs for itself: an artifact, which is a folder named by a hash.
    pub fn comes_with_julia(&self) -> bool {
        let folder = self.library.split_once("/artifacts/").and_then(|(_, rest)| rest.split('/').next());
        folder.is_some_and(|hash| hash.len() == 40 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()))
    }

    /// What it does under a kind of launcher, or a value of `srun --mpi` such as `pmix_v4`.
    pub fn fit(&self, starter: &str) -> Fit {
        self.fit.get(starter).or_else(|| self.fit.get(unversioned(starter))).copied().unwrap_or_default()
    }
}

/// `pmix` for `pmix_v4`.
pub fn unversioned(pmi: &str) -> &str {
    pmi.split_once("_v").map_or(pmi, |(base, _)| base)
}

/// What the ranks do when they are started in a certain way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    Works,
    /// They fail when the nodes have different numbers of ranks.
    Uneven,
    /// They can fail when they are on more than one node.
    OneNode,
    /// Each runs as rank 0 of 1.
    Alone,
    /// They stop in `MPI_Init`, even a single one.
    Stops,
    #[default]
    #[serde(other)]
    Unknown,
}

/// A variable that makes a value of `srun --mpi` work in every layout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Cure {
    pub pmi: String,
    pub variable: String,
    /// The library that it must name, if this host has it.
    pub value: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Bindings {
    pub library: String,
    pub abi: Option<String>,
}

/// What a launcher is, and what its line asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Launches {
    /// A kind of launchers.toml: `orte`, `prrte`, `hydra`, `intel-hydra`.
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    pub ranks: Option<u32>,
    /// How it was told to reach other nodes: `fork`, `ssh`, `slurm`.
    pub bootstrap: Option<String>,
    pub oversubscribes: bool,
    pub programs: Vec<Program>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Library {
    pub path: String,
    pub build_id: Option<String>,
}

/// What the kernel or the loader would stumble over on this host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "fault", rename_all = "kebab-case")]
pub enum Fault {
    NoProgram,
    NotExecutable,
    /// The loader that a program names, or the interpreter in a script's first line.
    NoInterpreter {
        interpreter: String,
    },
    /// A file that is cut off, or is no program or library at all.
    Unloadable {
        file: String,
    },
    Architecture {
        built_for: String,
        host: String,
    },
    CpuLevel {
        file: String,
        needs: u8,
        host: u8,
    },
    NoLibrary {
        library: String,
        needed_by: String,
    },
    NoVersion {
        version: String,
        library: String,
        needed_by: String,
    },
    NoSymbol {
        symbol: String,
        needed_by: String,
        /// Missed only if it is called.
        lazy: bool,
    },
    /// Recorded by a later release.
    #[serde(other)]
    Other,
}

impl Program {
    /// What its user would say that it is: the script, where Python runs one.
    pub fn title(&self) -> &str {
        self.script.as_ref().unwrap_or(&self.name)
    }

    /// What it is known to start.
    pub fn workload(&self) -> Option<Workload> {
        let trains = self.training.as_ref().is_some_and(|training| training.is_seen || training.launcher.is_some());
        self.starts_mpi.then_some(Workload::Mpi).or(trains.then_some(Workload::Training))
    }
}
