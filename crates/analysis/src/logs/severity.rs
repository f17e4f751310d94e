//! How grave a line says that it is, whatever its signature makes of its words.

use std::sync::LazyLock;

use super::line::Line;
use super::quote::TRACEBACK;
use super::signature::{Quote, Signature};
use crate::causes::weight;
use crate::pattern::Pattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// It calls itself a warning or less, and is a cause only if the job then ends with no other reason.
    Warning,
    Error,
    /// It proves that its process stopped.
    Fatal,
}

/// The level that loggers put first. NCCL and Cray's GTL log their errors as `NCCL WARN` and `GTL DEBUG`.
static LEVEL: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::new(concat!(
        r"(?<mild>^\[?[WI]\d{0,4} |\b(WARNING|INFO|DEBUG|NOTE)\b|\b\w*([Ww]arning|Note|note|Info)[:\]!]|[<\[](warn|WARN|info|debug)[>\]])",
        r"|(?<fatal>(?i)\bfatal\b|\baborting\b)|GTL DEBUG|(?i)error|\bfail"
    ))
});

/// What stands just before or at the top of a traceback that Python prints and lives through.
static IGNORED: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::new(r"Exception ignored|Logging error|Error in atexit|in (_run_finalizers|__del__|_exitfunc)$")
});

static OUTERMOST: LazyLock<Pattern> = LazyLock::new(|| Pattern::new(r"in (<module>|_run_module_as_main)$"));

/// How far a traceback's first line can be from its last.
const TRACEBACK_LINES: usize = 200;

pub fn of(lines: &[Line], at: usize, signature: &Signature) -> Severity {
    let flat = &lines[at].flat;
    if signature.quote == Quote::Traceback || flat.contains(TRACEBACK) {
        return of_traceback(lines, at);
    }
    let is_message = signature.weight == weight::MESSAGE;
    if is_message && !signature.general {
        Severity::Fatal
    } else if !signature.is_sites_own && LEVEL.capture(flat, "mild").is_some() {
        Severity::Warning
    } else if is_message && LEVEL.capture(flat, "fatal").is_some() {
        Severity::Fatal
    } else {
        Severity::Error
    }
}

/// Only an exception that reaches the top of the main script ends the process. Any other was caught, or ended a thread.
fn of_traceback(lines: &[Line], at: usize) -> Severity {
    let own = |index: &usize| lines[*index].rank == lines[at].rank;
    let mut above = (at.saturating_sub(TRACEBACK_LINES)..=at).rev().filter(own);
    let Some(header) = above.find(|&index| lines[index].flat.contains(TRACEBACK)) else { return Severity::Fatal };
    let before = above.next().map_or("", |index| &lines[index].flat);
    let mut below = (header..lines.len()).take(TRACEBACK_LINES).filter(own).map(|index| lines[index].flat.as_str());
    match below.find(|flat| flat.starts_with("File \"")) {
        top if IGNORED.is_match(before) || top.is_some_and(|top| IGNORED.is_match(top)) => Severity::Warning,
        Some(top) if top.contains(", in ") && !OUTERMOST.is_match(top) => Severity::Error,
        _ => Severity::Fatal,
    }
}
