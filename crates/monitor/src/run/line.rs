//! Puts our parent before each program of a launcher's line.

use std::path::Path;

use mpi_check_analysis::launch::srun::SrunLine;
use mpi_check_model::Environment;
use mpi_check_model::text::file_name;

use crate::preflight::Preflight;

/// Starts the parent where this host can run it, and else the program alone, which launchers also look for in the
/// working directory. `sh` would not do: dash drops exported functions, such as `module`. With these options bash
/// reads no start-up file.
const ON_ANY_HOST: [&str; 4] = [
    "/bin/bash",
    "--norc",
    "-pc",
    r#""$0" --version </dev/null &>/dev/null && exec "$0" "$@"; shift 2; [[ $1 == */* || $(type -P -- "$1") ]] || set -- "./$@"; exec -- "$@""#,
];

/// `instructions` are for the parent. A line that is left as it is gets explained from its output alone.
pub fn with_parents(
    preflight: &Preflight,
    environment: &Environment,
    instructions: &str,
) -> anyhow::Result<Vec<String>> {
    let mut parent = Vec::new();
    if preflight.host.is_none() && Path::new(ON_ANY_HOST[0]).exists() {
        parent.extend(ON_ANY_HOST.map(String::from));
    }
    let own = std::env::current_exe()?.to_string_lossy().into_owned();
    // Launchers look for their own placeholders in arguments, but leave hexadecimal alone.
    parent.extend([own, "rank".to_owned(), hex::encode(instructions)]);
    let starts = program_indices(preflight, environment);
    let words = preflight.launch.line.iter().enumerate();
    Ok(words
        .flat_map(|(index, word)| starts.contains(&index).then_some(&parent).into_iter().flatten().chain([word]))
        .cloned()
        .collect())
}

/// None unless the launcher is known, and does no more with a program's name than start it.
fn program_indices(preflight: &Preflight, environment: &Environment) -> Vec<usize> {
    let line = &preflight.launch.line;
    if preflight.unclear.is_some() || preflight.files_differ {
        return Vec::new();
    }
    let Some((launcher, mpirun)) = preflight.launch.launcher.as_ref().zip(preflight.mpirun.as_ref()) else {
        return SrunLine::parse(line, None).map(|srun| srun.within(environment).program_indices()).unwrap_or_default();
    };
    let starts: Vec<usize> = mpirun.segments.iter().map(|segment| segment.command.start).collect();
    // Open MPI adds its class path to a program of this name.
    let runs_java = starts.iter().any(|&start| file_name(&line[start]) == "java");
    if launcher.launches.is_none() || mpirun.handles_program || runs_java { Vec::new() } else { starts }
}
