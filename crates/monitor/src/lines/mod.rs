//! Our lines in a job's output.

pub mod problem;
pub mod verdict;

use std::io::{self, Write};

use mpi_check_host::process::output::JobOutput;
use mpi_check_model::text::{MARK, printable};

pub const NO_HEADROOM: &str = "this launch is not checked, as you are near your limit on processes (ulimit -u)";

/// Our lines as they appear among a job's own. An empty one only ends a line that the job left unfinished.
pub fn prefixed(lines: &[String]) -> String {
    lines
        .iter()
        .map(|line| if line.is_empty() { "\n".into() } else { format!("{MARK} {}\n", printable(line)) })
        .collect()
}

/// Says something on standard error, in one write so that the ranks' output cannot tear it.
pub fn say(lines: &[String]) {
    // There is nowhere left to report a failure to print.
    let _ = io::stderr().write_all(prefixed(lines).as_bytes());
}

pub fn say_in(output: Option<&JobOutput>, lines: &[String]) {
    output.into_iter().for_each(|output| output.append(&prefixed(lines)));
}
