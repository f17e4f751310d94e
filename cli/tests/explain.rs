//! `mpi-check explain` on logs and codes, as a user runs it.

use std::fs::{self, File};
use std::process::Command;

/// Runs it in a folder that holds the files, with the first of them as standard input. Returns status and all output.
fn explain(files: &[(&str, &str)], arguments: &[&str]) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_mpi-check"));
    for (name, text) in files.iter().rev() {
        fs::write(folder.path().join(name), text).unwrap();
        command.stdin(File::open(folder.path().join(name)).unwrap());
    }
    let output = command.current_dir(&folder).arg("explain").args(arguments).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn joins_the_reason_in_one_file_to_the_rank_in_another() {
    let report = "srun: error: n2: task 3: Exited with exit code 1\nsrun: Terminating StepId=7.0\n";
    let (status, text) = explain(&[("out", "ERROR: no atoms\x07\n"), ("err", report)], &["out", "err"]);
    let expected = "\
the job failed: rank 3 on n2 stopped with an error of its own: ERROR: no atoms\\u{7}
  out:1
  | ERROR: no atoms\\u{7}
  err:1
  | srun: error: n2: task 3: Exited with exit code 1
Fix:      Read the quoted message and the lines before it, and look it up in the program's manual. See whether it comes back \
in a small run on one node.
Fallout:  Slurm ended the remaining ranks afterwards
          rank 3 on n2 exited with status 1
More:     mpi-check explain program-error
";
    assert_eq!((status, text.as_str()), (Some(0), expected));
}

#[test]
fn a_thousand_ranks_fit_on_one_screen() {
    let log: String = (0..1000).map(|rank| format!("srun: error: n{rank}: task {}: Bus error\n", rank * 2)).collect();
    let (_, text) = explain(&[("log", &log)], &["-"]);
    assert!(text.starts_with("the job failed: 1000 ranks") && text.lines().count() <= 20, "{text}");
}

#[test]
fn a_code_goes_before_a_file_of_that_name() {
    let files = [("oom-kill", "all is well\n")];
    assert!(explain(&files, &["oom-kill"]).1.contains("How to confirm it"));
    let answer: serde_json::Value = serde_json::from_str(&explain(&files, &["--json", "./oom-kill"]).1).unwrap();
    assert!(answer["schema"] == 1 && answer["outcome"] == "unknown" && answer["cause"].is_null());
}

#[test]
fn what_cannot_be_read_is_named() {
    assert_eq!(explain(&[], &["nosuch"]), (Some(2), "mpi-check: there is no job, code or file named nosuch\n".into()));
    assert!(explain(&[], &["."]).1.starts_with("mpi-check: cannot read .: Is a directory"));
}
