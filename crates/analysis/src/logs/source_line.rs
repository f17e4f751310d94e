//! The place in the user's own code that an error names.

use std::sync::LazyLock;

use super::line::{Line, following};
use crate::pattern::Pattern;

static PYTHON: LazyLock<Pattern> =
    LazyLock::new(|| Pattern::new(r#"^File "(?<file>[^"<]+)", line (?<line>\d+)(, in (?<function>\S+))?"#));

static JULIA: LazyLock<Pattern> =
    LazyLock::new(|| Pattern::new(r"^(@( [\w.]+)?|in expression starting at) (?<file>[/~]\S*\.jl):(?<line>\d+)"));

/// gfortran's line before an error, and a row of the table that Intel Fortran prints after one.
static FORTRAN: [LazyLock<Pattern>; 2] = [
    LazyLock::new(|| Pattern::new(r"^At line (?<line>\d+) of file (?<file>\S+)")),
    LazyLock::new(|| Pattern::new(r"^\S+ [0-9A-F]{16} (?<function>\w+) (?<line>\d+) (?<file>\S+\.[Ff]\w*)$")),
];

/// Files of the language and of installed packages.
static INSTALLED: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::new(r"(site|dist)-packages/|/lib(64)?/python\d|/bin/[\w-]+$|\.pyx$|\.julia/|/share/julia/|/stdlib/")
});

const TABLE_ROWS: usize = 12;

/// Such as "at step (model.py:41), called from <module> (fit.py:188)". `quoted` are the lines of the message at `at`.
pub fn find(lines: &[Line], at: usize, quoted: &[usize]) -> Option<String> {
    let flat = &lines[at].flat;
    let quoted = quoted.iter().map(|&index| &lines[index]);
    let places: Vec<String> = if flat.contains("Fortran runtime error") {
        places(&FORTRAN[0], lines[..at].iter().rev().filter(|line| line.rank == lines[at].rank).take(1))
    } else if flat.starts_with("forrtl") {
        let rows = following(lines, at).take(TABLE_ROWS).map(|(_, line)| line).take_while(|line| line.is_frame());
        places(&FORTRAN[1], rows)
    } else if quoted.clone().any(|line| line.flat.starts_with("File \"")) {
        places(&PYTHON, quoted.rev())
    } else if quoted.clone().any(|line| line.flat.contains(".jl:")) {
        places(&JULIA, quoted)
    } else {
        Vec::new()
    };
    match places.as_slice() {
        [] => None,
        [inner, outer, ..] if inner != outer => Some(format!("at {inner}, called from {outer}")),
        [inner, ..] => Some(format!("at {inner}")),
    }
}

/// The first two frames that are not of an installed package.
fn places<'a>(frame: &Pattern, innermost_first: impl Iterator<Item = &'a Line>) -> Vec<String> {
    let place = |line: &Line| {
        let path = frame.capture(&line.flat, "file").filter(|path| !INSTALLED.is_match(path))?;
        let place = format!("{}:{}", path.rsplit('/').next()?, frame.capture(&line.flat, "line")?);
        Some(frame.capture(&line.flat, "function").map_or(place.clone(), |function| format!("{function} ({place})")))
    };
    innermost_first.filter_map(place).take(2).collect()
}
