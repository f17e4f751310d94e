//! Records that a release wrote on a real cluster: what `show` and `explain` make of them now.
//!
//! Nothing in `records/format-N` may change, as users keep such files. `UPDATE_SNAPSHOTS=1` rewrites `verdicts.txt`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use mpi_check_model::record::FORMAT;
use serde_json::Value;
use tempfile::TempDir;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/records").join(name)
}

/// A new format fails these tests until it has its records here.
fn formats() -> impl Iterator<Item = String> {
    (1..=FORMAT).map(|number| format!("format-{number}"))
}

/// A store that holds the records of one format, and the jobs in it.
fn store_of(format: &str) -> (TempDir, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let own = folder.path().join(rustix::process::getuid().as_raw().to_string());
    assert!(Command::new("cp").arg("-r").arg(fixture(format).join("store")).arg(own).status().unwrap().success());
    fs::write(folder.path().join("config.toml"), format!("store = {:?}", folder.path())).unwrap();
    let shown = fs::read_dir(fixture(format).join("show")).unwrap();
    let mut jobs: Vec<String> =
        shown.map(|file| file.unwrap().path().file_stem().unwrap().display().to_string()).collect();
    jobs.sort();
    (folder, jobs)
}

fn run(store: &TempDir, arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mpi-check"));
    command.env_clear().env("PATH", "/nonexistent").env("MPI_CHECK_CONFIG", store.path().join("config.toml"));
    let output = command.args(arguments).output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Later releases may add fields.
fn assert_keeps(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, value) in fields {
                let kept = now.get(name).unwrap_or_else(|| panic!("{place}/{name} is gone"));
                assert_keeps(kept, value, &format!("{place}/{name}"));
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            (0..now.len()).for_each(|index| assert_keeps(&now[index], &then[index], &format!("{place}/{index}")));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

#[test]
fn show_gives_what_the_release_that_wrote_the_record_gave() {
    for format in formats() {
        let (store, jobs) = store_of(&format);
        for job in jobs {
            let then = fs::read_to_string(fixture(&format!("{format}/show/{job}.json"))).unwrap();
            let now = run(&store, &["show", &job, "--json"]);
            assert_keeps(&serde_json::from_str(&now).unwrap(), &serde_json::from_str(&then).unwrap(), &job);
        }
    }
}

#[test]
fn the_verdicts_read_as_in_the_snapshot() {
    let mut verdicts = Vec::new();
    for (store, jobs) in formats().map(|format| store_of(&format)) {
        verdicts.extend(jobs.iter().map(|job| run(&store, &["explain", job])));
    }
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(fixture("verdicts.txt"), verdicts.join("\n")).unwrap();
    }
    assert_eq!(verdicts.join("\n"), fs::read_to_string(fixture("verdicts.txt")).unwrap());
}
