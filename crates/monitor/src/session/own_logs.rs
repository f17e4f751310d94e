//! Some programs write their error to a log file of their own, and print nothing.

use std::fs;
use std::os::unix::fs::MetadataExt;

use mpi_check_analysis::diagnose::weight;
use mpi_check_analysis::logs::Signatures;
use mpi_check_host::process::output::{OutputFile, file_tail};
use mpi_check_model::observation::Role;
use mpi_check_model::record::{Exit, Record};
use mpi_check_protocol::{Micros, SECOND, TAIL_BYTES};

/// A folder with more entries than this is not searched to its end.
const MOST_ENTRIES: usize = 2000;
const MOST_READ: usize = 8;
/// Other jobs may share the folder, so only a file counts that was last written this close to the failure.
const CLOSE: Micros = 3 * SECOND;

/// Keeps the end of a log in the working directory that tells of an error, where the ranks gave up without one.
pub fn find(step: &mut Record, signatures: &Signatures) {
    let has_error = |text: &str| {
        signatures.scan_text("", text).iter().any(|seen| seen.role == Role::Cause && seen.weight >= weight::MESSAGE)
    };
    let gave_up = step.groups().filter(|(_, group)| matches!(group.status.real_exit(), Some(Exit::Code(1..128))));
    let Some((at, group)) =
        gave_up.filter_map(|(_, group)| Some((group.deaths().min()?.0, group))).min_by_key(|(at, _)| *at)
    else {
        return;
    };
    let printed = step.groups().take(MOST_READ).flat_map(|(_, group)| [&group.stdout, &group.stderr]);
    let is_told = printed.chain([&group.stdout, &group.stderr, &step.launcher_output]).any(|text| has_error(text));
    let Some(setup) = step.setups.get(group.setup).filter(|_| !is_told && group.stderr.is_empty()) else { return };
    let is_candidate = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let is_log =
            name.split(['.', '_', '-']).any(|part| ["log", "out", "err", "error", "outcar", "crash"].contains(&part));
        let written = |file: fs::Metadata| {
            file.is_file().then(|| file.mtime().cast_unsigned() * SECOND + file.mtime_nsec().cast_unsigned() / 1000)
        };
        is_log
            && !name.starts_with("slurm-")
            && entry
                .metadata()
                .ok()
                .and_then(written)
                .is_some_and(|time| time >= step.header.started && time.abs_diff(at) < CLOSE)
    };
    let entries = fs::read_dir(&setup.directory).into_iter().flatten().flatten().take(MOST_ENTRIES);
    let read = |entry: fs::DirEntry| {
        (
            entry.path().to_string_lossy().into_owned(),
            file_tail(&OutputFile { path: entry.path(), from: 0 }, TAIL_BYTES),
        )
    };
    step.own_log = entries.filter(is_candidate).take(MOST_READ).map(read).find(|(_, text)| has_error(text));
}
