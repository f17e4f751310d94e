//! Draws answers for a terminal, for a job's output, or as JSON.

pub mod cause;
pub mod doctor;
pub mod page;
pub mod problem;
pub mod program;
pub mod progress;
pub mod stacks;
pub mod stats;
pub mod step;
pub mod table;
pub mod time;
pub mod verdict;

use std::io::{self, Write};

use mpi_check_core::text::printable;
use page::{PLAIN, Page};
use serde::Serialize;

/// The version of the JSON that the commands print.
const SCHEMA: u32 = 1;

/// Prints an answer's fields as one JSON object, after `schema`.
pub fn json(answer: &impl Serialize) -> io::Result<()> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        schema: u32,
        #[serde(flatten)]
        answer: &'a T,
    }
    let mut out = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, &Versioned { schema: SCHEMA, answer })?;
    writeln!(out)?;
    out.flush()
}

/// Prints an answer's lines on standard output.
pub fn print(lines: &[String]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))
}

/// Prints sentences, folded to the terminal's width. An indented line is a command or a row, and stays whole.
pub fn prose(lines: &[String]) -> io::Result<()> {
    let mut page = Page::for_stdout();
    for line in lines {
        let draw = if line.starts_with(' ') { Page::verbatim } else { Page::line };
        draw(&mut page, "", PLAIN, line);
    }
    page.print()
}

/// Our lines as they appear among a job's own. An empty one only ends a line that the job left unfinished.
pub fn prefixed(lines: &[String]) -> String {
    let prefix = |line: &String| if line.is_empty() { "" } else { "mpi-check: " };
    lines.iter().map(|line| format!("{}{}\n", prefix(line), printable(line))).collect()
}

/// Says something on standard error, in one write so that the ranks' output cannot tear it.
pub fn say(lines: &[String]) {
    // There is nowhere left to report a failure to print.
    let _ = io::stderr().write_all(prefixed(lines).as_bytes());
}

/// Whether the reader went away, as `head` does. That is no error.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
