//! `mpi-check explain FILE`: from a job's output alone.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use mpi_check_analysis::logs::{Reading, Signatures};
use mpi_check_model::verdict::{Outcome, Verdict};

use crate::render;
use crate::render::progress::Progress;

pub const STANDARD_INPUT: &str = "-";

/// The verdict on the logs of one job. `known` is its outcome where the scheduler tells it, and `slurm_job` its
/// ID where the files were found by that.
pub fn explain_files(
    signatures: &Signatures,
    files: &[PathBuf],
    known: Outcome,
    slurm_job: Option<&str>,
) -> anyhow::Result<Verdict> {
    let readings = files.iter().map(|path| read(signatures, path)).collect::<anyhow::Result<_>>()?;
    Ok(signatures.verdict_on_job(readings, known, slurm_job))
}

fn read(signatures: &Signatures, path: &Path) -> anyhow::Result<Reading> {
    let (name, file) = if path == Path::new(STANDARD_INPUT) {
        if io::stdin().is_terminal() {
            render::say(&["paste the job's output, then press Ctrl-D".to_owned()]);
        }
        ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
    } else {
        (path.to_string_lossy(), File::open(path))
    };
    if file.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        bail!("there is no job, code or file named {name}");
    }
    file.and_then(|file| signatures.read(&name, Progress::new(file))).with_context(|| format!("cannot read {name}"))
}
