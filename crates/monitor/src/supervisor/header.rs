//! The supervisor's own part of a record.

use mpi_check_analysis::inspect::Inspector;
use mpi_check_host::process;
use mpi_check_model::launch::{Basis, Launch};
use mpi_check_model::record::{Record, Setup};
use mpi_check_model::variables::recordable;
use procfs::process::Process;

use crate::preflight::Preflight;
use crate::setup::predict_running;
use crate::ticket;

/// From what was known before the launch.
pub fn header(preflight: &Preflight, directory: &str, mut step: Record) -> Record {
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
    (step.header.supervised, step.header.launch) = (true, preflight.launch.clone());
    step
}

/// For a launcher that is running already.
pub fn launcher_header(inspector: &mut Inspector, process: &Process, step: Record) -> Record {
    let (line, environment) = (process.cmdline().unwrap_or_default(), process::environment(process));
    let mut header = step;
    (header.header.supervised, header.header.job) = (true, ticket::slurm_job(&environment));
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
    header.header.launch = Launch { line, launcher: Some(launcher), allocation, ..Launch::default() };
    header
}
