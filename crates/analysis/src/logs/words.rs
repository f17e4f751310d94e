//! The general rule, for programs that no signature knows: what did it say last, and does that read like an error?

use std::sync::LazyLock;

use mpi_check_model::observation::Role;

use super::hit::Hit;
use super::line::Line;
use super::pattern::Pattern;
use super::quote;
use super::signature::Quote;
use crate::diagnose::weight;

static COMPLAINT: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::new(concat!(
        r"(?i)\b(errors?|fatal|fail(ed|ure|s)?|cannot|can't|can not|could not|couldn't|unable|invalid|illegal|not found",
        r"|no such|missing|abort(ed|ing)?|stopping|exiting|giving up|must|unknown|unrecognized|unsupported|wrong|bad",
        r"|too (many|few|large|small|big|long|short)|not (enough|supported|allowed|divisible|converge\w*|exist)|mismatch",
        r"|exceed(s|ed)|diverg(ed|ence|ing)|nan|negative|inconsistent|insufficient|denied|requires|expected|usage",
        r"|unstable|blew up|blow-?up|singular|overflow(ed)?|out of (range|bounds)|violat\w+|corrupt\w*|refus\w+|malformed",
        r"|truncated|incompatible|incorrect|unphysical|non-?finite|did not|does not|doesn't|bailing|panic|exception|halting)\b",
    ))
});

/// Error words in a line that reports no error.
static REASSURANCE: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::new(concat!(
        r"(?i)\bwarn(ing)?\b|\b(info|note|debug)\b[\]:]|\b(0|no|zero|without) (\w+ ){0,2}(errors?|fail)|\bsuccess|\bpassed\b",
        r"|(errors?|fail(ed|ures?))( \w+){0,2} ?[:=]? ?(0\b|[-+]?\d*\.\d|\de[-+]\d)|\b(retry|retrying|ignor(ed|ing)|continuing)\b",
        r"|\b(fall(ing)? ?back|using default|skipping)\b|^\++ ",
    ))
});

static FAREWELL: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::new(
        r"(?i)\b(done|finished|completed?|converged|success\w*|passed|written|wrote|saved|elapsed|(total|wall|run|cpu) ?(clock )?time|bye|finali[sz]\w+|end of|normal(ly)?|final|verified)\b",
    )
});

static WORK: LazyLock<Pattern> = LazyLock::new(|| Pattern::new(r"(?i)[g-wyz].*\b\d|\b\d.*[g-wyz]"));

/// What job scripts and epilogues print whatever happened.
static EPILOGUE: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::new(
        r"(?i)^\W*(job|end|resources?)\b|(pro|epi)log|\d\d:\d\d:\d\d .*\d{4}|\b(status|code|rc)\W+[1-9]|\bnot\b|^\W*(real|user|sys) \d+m",
    )
});

/// How launchers and MPI libraries start their lines.
static MACHINERY: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::new(r"^(\[[A-Za-z][\w.-]*[:@][\w:.@-]+\]|srun: |slurmstepd|\w+\(\d+\)\.*:|Abort\(\d+\))")
});

/// How many of the program's lines may stand between its complaint and the report of its end.
const REACH: usize = 6;
const MAX_WORDS: usize = 3;

/// The indices of the program's own lines: those that no signature, help box or backtrace accounts for.
fn own_lines(lines: &[Line], hits: &[Hit]) -> Vec<usize> {
    let mut is_own: Vec<bool> = lines.iter().map(|line| line.flat.contains(char::is_alphabetic)).collect();
    for hit in hits.iter().filter(|hit| hit.role != Role::Cause || hit.signature.weight != weight::MESSAGE) {
        is_own[hit.at] = false;
        // All of a ruled box belongs to whoever wrote one line of it.
        let above = lines[..hit.at].iter().rev().take(4).position(Line::is_rule);
        let below = lines[hit.at..].iter().take(40).position(Line::is_rule);
        if let Some((above, below)) =
            above.zip(below).filter(|&(above, _)| above == 0 || hit.signature.quote == Quote::Box)
        {
            is_own[hit.at - above..hit.at + below].fill(false);
        } else if hit.signature.quote != Quote::Line {
            quote::extent(lines, hit.at, hit.signature.quote).into_iter().for_each(|index| is_own[index] = false);
        }
    }
    (0..lines.len())
        .filter(|&index| is_own[index] && !lines[index].is_frame() && !MACHINERY.is_match(&lines[index].flat))
        .collect()
}

/// The program's last lines, whatever they say.
pub fn last(lines: &[Line], hits: &[Hit]) -> Vec<usize> {
    let mut own = own_lines(lines, hits);
    own.split_off(own.len().saturating_sub(MAX_WORDS))
}

/// How the program's own output ends.
pub struct Ending {
    /// One of its last lines that takes leave, with no complaint after it.
    pub farewell: Option<usize>,
    /// Its last line but one, where neither of the two complains.
    pub calm_from: Option<usize>,
    /// Its lines after the first survivable message that tell of work, in words and numbers and with no complaint.
    pub work: Vec<usize>,
}

pub fn ending(lines: &[Line], hits: &[Hit]) -> Ending {
    let own = own_lines(lines, hits);
    let first_notice = hits.iter().find(|hit| hit.signature.survivable).map_or(lines.len(), |hit| hit.at);
    let is_work = |&index: &usize| {
        let line = &lines[index];
        index > first_notice && WORK.is_match(&line.flat) && !is_complaint(line) && !EPILOGUE.is_match(&line.flat)
    };
    let work = own.iter().copied().filter(is_work).collect();
    let own = own.into_iter().rev().filter(|&index| !EPILOGUE.is_match(&lines[index].flat));
    let calm: Vec<usize> = own.take(MAX_WORDS).take_while(|&index| !is_complaint(&lines[index])).collect();
    let farewell = calm.iter().copied().find(|&index| FAREWELL.is_match(&lines[index].flat));
    Ending { farewell, calm_from: calm.get(1).copied(), work }
}

fn is_complaint(line: &Line) -> bool {
    COMPLAINT.is_match(&line.flat) && !REASSURANCE.is_match(&line.flat)
}

/// The line in which the program complains just before its end is reported, or as the very last thing in the log.
pub fn complaint(lines: &[Line], hits: &[Hit]) -> Option<usize> {
    let own = own_lines(lines, hits);
    let complains = |index: &usize| is_complaint(&lines[*index]);
    let Some(report) = hits.iter().find(|hit| hit.is_report()) else {
        let finished = hits.iter().any(|hit| hit.signature.code == super::context::FINISHED);
        return own.last().copied().filter(|last| !finished && complains(last));
    };
    let is_its =
        |index: &usize| lines[*index].rank.is_none_or(|rank| report.ranks.is_empty() || report.ranks.contains(rank));
    let (before, after) = own.split_at(own.partition_point(|&index| index < report.at));
    // Standard output is buffered, so a complaint there can land after the report.
    let before = before.iter().copied().rev().filter(is_its).take(REACH);
    let nearest = before.skip_while(|index| !complains(index)).take_while(complains).last();
    nearest.or_else(|| {
        after.iter().copied().filter(|index| is_its(index) && *index < report.at + 20).take(2).find(complains)
    })
}
