//! The setup of a process that runs already.

use mpi_check_analysis::inspect::Inspector;
use mpi_check_host::process;
use mpi_check_model::launch::Basis;
use mpi_check_model::program::{Kind, Program};
use mpi_check_model::record::Setup;
use mpi_check_model::variables::recordable;
use procfs::process::Process;

/// What a process that has only just started is going to load: it may be gone before it could be seen to.
pub fn predict_running(inspector: &mut Inspector, process: &Process, known: &[Setup]) -> Setup {
    let (environment, directory) = (process::environment(process), process.cwd().unwrap_or_default());
    let mut command = process.cmdline().unwrap_or_default();
    let executable = process.exe().unwrap_or_default().to_string_lossy().into_owned();
    let name = command.first_mut().map(|first| std::mem::replace(first, executable.clone())).unwrap_or_default();
    let kept = recordable(&environment);
    let is_same = |known: &&Setup| {
        known.program.name == name && known.program.kind == Kind::Compiled && known.environment == kept
    };
    known.iter().find(is_same).cloned().unwrap_or_else(|| {
        let program = inspector.predict(&command, &environment, &directory);
        let name = if program.name == executable { name.clone() } else { program.name.clone() };
        let directory = directory.to_string_lossy().into_owned();
        Setup {
            program: Program { name, ..program },
            basis: Basis::Node,
            directory,
            environment: kept.clone(),
            ..Setup::default()
        }
    })
}
