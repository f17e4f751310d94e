//! Reads each hit in the light of the rest of its log: what came before it, and whether the job went on.

use std::collections::{HashMap, HashSet};

use mpi_check_model::observation::Role;
use mpi_check_model::rankset::RankSet;
use mpi_check_model::verdict::Confidence;

use super::hit::Hit;
use super::line::{Line, shape};
use super::signature::{Quote, Signature};
use super::words;
use crate::diagnose::weight;

/// The code of a program's line that says it ended well.
pub const FINISHED: &str = "finished";
/// The code of a survivor's complaint.
const RANK_VANISHED: &str = "rank-vanished";

const NONZERO_EXIT: &str = "nonzero-exit";
const CRASHES: [&str; 2] = ["segmentation-fault", "illegal-instruction"];

/// How many lines of progress show that an error was survived: where no rank then fails, and where one does.
const PROGRESS: usize = 3;
const LONG_PROGRESS: usize = 60;

impl Hit<'_> {
    /// Whether it reports that a process or the job ended badly, as opposed to saying why.
    pub fn is_report(&self) -> bool {
        let Signature { role, weight, survivable, .. } = *self.signature;
        let says_how = weight <= weight::SIGNAL && ![weight::TRANSPORT, weight::LAST_WORDS].contains(&weight);
        !survivable && (role == Role::Fallout || (role == Role::Cause && (says_how || weight == weight::DECISIVE)))
    }
}

pub fn apply(lines: &[Line], hits: &mut [Hit]) {
    excuse_survived(lines, hits);
    mark_fallout(hits);
    convict_harmless(hits);
}

/// Error-like text is no failure where the program went on with its work, or ended well.
fn excuse_survived(lines: &[Line], hits: &mut [Hit]) {
    let progress = progress_before(lines, hits);
    let nothing_failed = !hits.iter().any(Hit::is_report);
    let ending = words::ending(lines, hits);
    let has_finished = hits.iter().any(|hit| hit.signature.code == FINISHED);
    let (mut next_report, mut finishes, mut signs_off) = (None, false, false);
    for hit in hits.iter_mut().rev() {
        let signature = hit.signature;
        finishes |= signature.code == FINISHED && !signature.general;
        signs_off |= signature.code == FINISHED;
        if hit.is_report() {
            next_report = Some((hit.at, signature.weight));
            continue;
        }
        let is_later = |at: Option<usize>| at.is_some_and(|at| at > hit.at);
        // A job script signs off after a failure too, so that excuses no error that is known to end a program.
        let is_fatal = [weight::MESSAGE, weight::LAST_WORDS].contains(&signature.weight) && !signature.general
            || signature.quote == Quote::Traceback;
        let is_parting_noise = has_finished || (signature.role == Role::Fallout && ending.farewell.is_some());
        let ends_well = finishes
            || (!is_fatal && is_later(ending.farewell))
            || (signs_off && signature.general && !is_fatal)
            || (signature.survivable && (is_parting_noise || is_later(ending.calm_from)));
        // A program that stops by choice flushes its output after its error. One that is struck down does not.
        let (end, ended_by) = next_report.unwrap_or((lines.len(), weight::ENDED));
        let from_outside = [weight::ENDED, weight::DECISIVE].contains(&ended_by);
        let is_struck = from_outside || (ended_by == weight::SIGNAL && signature.general);
        let worked = ending.work.partition_point(|&at| at < end) - ending.work.partition_point(|&at| at <= hit.at);
        let went_on = progress[end] - progress[hit.at] >= if is_struck { PROGRESS } else { LONG_PROGRESS }
            || (signature.survivable && !nothing_failed && worked >= if from_outside { 1 } else { PROGRESS });
        if ((ends_well && nothing_failed) || went_on)
            && signature.confidence < Confidence::Certain
            && !signature.repeated
        {
            hit.role = match hit.role {
                Role::Cause if !signature.survivable => Role::Warning,
                Role::Warning => Role::Warning,
                _ => Role::Harmless,
            };
        }
    }
}

/// For each line, how many lines of progress precede it: unmatched lines whose words recur with other numbers.
fn progress_before(lines: &[Line], hits: &[Hit]) -> Vec<usize> {
    let mut shapes: Vec<Option<String>> = lines
        .iter()
        .map(|line| {
            let has_number = line.flat.contains(|c: char| c.is_ascii_digit());
            (has_number && !line.flat.starts_with('[') && !line.is_frame()).then(|| shape(&line.flat).replace('-', ""))
        })
        .collect();
    hits.iter().for_each(|hit| shapes[hit.at] = None);
    let mut variants: HashMap<&str, HashSet<&str>> = HashMap::new();
    for (line, shape) in lines.iter().zip(&shapes) {
        if let Some(shape) = shape.as_deref().filter(|shape| !names_a_process(shape)) {
            variants.entry(shape).or_default().insert(&line.flat);
        }
    }
    let mut counts = vec![0];
    for shape in &shapes {
        let is_progress = shape.as_deref().and_then(|shape| variants.get(shape)).is_some_and(|texts| texts.len() >= 3);
        counts.push(counts[counts.len() - 1] + usize::from(is_progress));
    }
    counts
}

/// Such lines differ from rank to rank, and not from step to step.
fn names_a_process(shape: &str) -> bool {
    let shape = shape.to_ascii_lowercase();
    ["rank", "proc", "task", "pid", "error", "line"].iter().any(|word| shape.contains(word))
}

fn mark_fallout(hits: &mut [Hit]) {
    let mut earlier: HashSet<&str> = HashSet::new();
    let (mut closed, mut survivors) = (false, RankSet::default());
    for hit in hits {
        let signature = hit.signature;
        let is_survivors = !hit.ranks.is_empty() && hit.ranks.without(&survivors).is_empty();
        // After a crash, only the first exit is that of the rank that crashed.
        let exits_later = signature.code == NONZERO_EXIT
            && earlier.contains(NONZERO_EXIT)
            && CRASHES.iter().any(|code| earlier.contains(code));
        let follows = exits_later
            || (closed && signature.weight < weight::DECISIVE && !signature.closes)
            || signature.after.iter().any(|code| earlier.contains(code.as_str()))
            || (is_survivors && (weight::EXIT..=weight::ABORT).contains(&signature.weight));
        if hit.role == Role::Cause && follows {
            hit.role = Role::Fallout;
        }
        if signature.code == RANK_VANISHED {
            // Who complains is alive. The rank that is gone is named only where the message names its peer.
            hit.ranks.first().into_iter().for_each(|rank| survivors.insert(rank));
            hit.ranks = hit.capture("peer").and_then(|peer| peer.parse().ok()).unwrap_or_default();
        }
        closed |= signature.closes && hit.role == Role::Cause;
        if matches!(hit.role, Role::Cause | Role::Fallout) {
            earlier.insert(&signature.code);
        }
    }
}

/// Applies "harmless unless".
fn convict_harmless(hits: &mut [Hit]) {
    let causes = hits.iter().filter(|hit| hit.role == Role::Cause);
    let Some(best) = causes.map(|hit| hit.signature).reduce(|a, b| if b.weight > a.weight { b } else { a }) else {
        return;
    };
    hits.iter_mut().filter(|hit| hit.signature.unless.contains(&best.code)).for_each(|hit| hit.role = Role::Cause);
}
