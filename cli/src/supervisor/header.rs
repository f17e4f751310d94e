//! The supervisor's own part of a record.

use mpi_check_core::inspect::Inspector;
use mpi_check_core::launch::{Basis, Launch, recordable};
use mpi_check_core::record::{Setup, Step};
use procfs::process::Process;

use crate::preflight::Preflight;
use crate::process::{self, predict_running};
use crate::ticket;

/// From what was known before the launch.
pub fn header(preflight: &Preflight, directory: &str, mut step: Step) -> Step {
    for prepared in preflight.prepared() {
        let (program, environment) = (prepared.program.clone(), recordable(&prepared.environment));
        step.add_setup(Setup {
            program,
            basis: Basis::Submission,
            directory: directory.to_owned(),
            environment,
            ..Setup::default()
        });
    }
    Step { supervised: true, launch: preflight.launch.clone(), ..step }
}

/// For a launcher that is running already.
pub fn launcher_header(inspector: &mut Inspector, process: &Process, step: Step) -> Step {
    let (line, environment) = (process.cmdline().unwrap_or_default(), process::environment(process));
    let mut header = Step { supervised: true, job: ticket::slurm_job(&environment), ..step };
    let Setup { program: launcher, directory, environment: kept, .. } = predict_running(inspector, process, &[]);
    for program in launcher.launches.iter().flat_map(|launches| launches.programs.iter().cloned()) {
        header.add_setup(Setup {
            program,
            directory: directory.clone(),
            environment: kept.clone(),
            ..Setup::default()
        });
    }
    let allocation = environment.get("SLURM_JOB_NODELIST").cloned();
    Step { launch: Launch { line, launcher: Some(launcher), allocation, ..Launch::default() }, ..header }
}
