//! The MPI stacks that `tests/lab/stacks` installs.

use std::path::Path;
use std::{env, fmt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stack {
    pub name: &'static str,
    /// As `inspect` names it.
    pub family: &'static str,
    /// The value of `srun --mpi` under which it works.
    pub pmi: &'static str,
}

pub const OMPI4: Stack = Stack { name: "ompi4", family: "openmpi", pmi: "pmix" };
pub const OMPI5: Stack = Stack { name: "ompi5", family: "openmpi", pmi: "pmix" };
pub const MPICH3: Stack = Stack { name: "mpich3", family: "mpich", pmi: "pmi2" };
pub const MPICH4: Stack = Stack { name: "mpich4", family: "mpich", pmi: "pmi2" };
pub const MPICH5: Stack = Stack { name: "mpich5", family: "mpich", pmi: "pmi2" };
pub const MVAPICH: Stack = Stack { name: "mvapich", family: "mvapich", pmi: "pmi2" };
pub const IMPI: Stack = Stack { name: "impi", family: "intelmpi", pmi: "pmix" };
/// The MPI 5 standard ABI, as MPICH 5 ships it.
pub const ABI: Stack = Stack { name: "abi", family: "mpich", pmi: "pmi2" };

/// The stacks that are installed. The distribution's two must be, and with `CI=true` all eight.
pub fn stacks() -> Vec<Stack> {
    let all_required = env::var("CI").is_ok_and(|value| value == "true");
    let wanted = |stack: &Stack| all_required || stack.distribution_name().is_some() || stack.is_installed();
    [OMPI4, OMPI5, MPICH3, MPICH4, MPICH5, MVAPICH, IMPI, ABI].into_iter().filter(wanted).collect()
}

impl Stack {
    fn folder(self) -> String {
        format!("{}/{self}", env::var("STACKS").as_deref().unwrap_or("/opt/mpi"))
    }

    pub fn is_installed(self) -> bool {
        Path::new(&self.folder()).join("bin/mpiexec").exists()
    }

    /// Holds `bin/mpiexec` and, unless the stack is the distribution's, `lib` and `include`.
    #[track_caller]
    pub fn prefix(self) -> String {
        assert!(self.is_installed(), "this test needs {self}, which is not installed; see tests/lab/stacks");
        self.folder()
    }

    #[track_caller]
    pub fn mpiexec(self) -> String {
        format!("{}/bin/mpiexec", self.prefix())
    }

    /// The start of a launch that works: four ranks on two nodes, of which rank 3 is alone on n2.
    pub fn srun(self) -> String {
        format!("srun -N2 -n4 --mpi={}", self.pmi)
    }

    /// The suffix of the distribution's compiler wrappers.
    pub(crate) fn distribution_name(self) -> Option<&'static str> {
        match self {
            OMPI4 => Some("openmpi"),
            MPICH4 => Some("mpich"),
            _ => None,
        }
    }
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

/// The folder of something that `tests/lab/extras` installs beside the stacks.
#[track_caller]
pub fn extra(name: &str) -> String {
    let folder = format!("{}/{name}", env::var("STACKS").as_deref().unwrap_or("/opt/mpi"));
    assert!(Path::new(&folder).exists(), "this test needs {name}, which is not installed; see tests/lab/extras");
    folder
}
