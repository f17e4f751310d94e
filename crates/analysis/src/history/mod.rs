//! What a user's earlier steps say about this one: what has changed since it last worked, and which node keeps failing.

mod compare;
mod difference;
mod libraries;
mod variables;

use std::collections::BTreeSet;

use mpi_check_model::SECOND;
use mpi_check_model::record::{Archive, Record, StepKey};
use mpi_check_model::text::file_name;
use mpi_check_model::verdict::{Class, Finding, Outcome, Verdict};

use crate::diagnose::explain_step;
use crate::logs::Signatures;
pub use compare::compare;
pub use difference::{Aspect, Difference};

/// The most records opened for a verdict, which a job waits for, and for `diff`, which was asked for.
pub const VERDICT_REACH: usize = 48;
pub const DIFF_REACH: usize = 2000;
/// A record counts once more for each this many ranks, since it takes that much longer to read.
const RANKS_PER_RECORD: u32 = 4096;
/// One job with thousands of steps must not hide the jobs before it: it gets this part of the reach.
const SHARE_OF_A_JOB: usize = 6;
/// In how many jobs a node must have been first.
const REPEATED: usize = 3;
/// And how likely that may be by chance: a node with most of the ranks is mostly first.
const MOST_CHANCE: f64 = 0.13;
const CHANGES_TOLD: usize = 3;
const SCRIPT_ENDINGS: [&str; 4] = [".py", ".jl", ".R", ".sh"];

/// The steps that started before `step` on its cluster, the latest first.
fn earlier<'a>(store: &'a dyn Archive, step: &'a Record, reach: usize) -> impl Iterator<Item = Record> + 'a {
    let order = |key: &StepKey| (key.restart, key.step.parse::<u32>().ok());
    let may_precede = |key: &StepKey| {
        let follows = key.is_same_job(&step.header.key)
            && order(&step.header.key).1.is_some()
            && order(key) > order(&step.header.key);
        *key != step.header.key
            && key.cluster == step.header.key.cluster
            && key.submitted <= step.header.started / SECOND
            && !follows
    };
    let mut keys: Vec<StepKey> = store.keys().into_iter().filter(may_precede).collect();
    // Many jobs share a second of submission; an array's all do.
    let is_younger = |key: &StepKey| {
        (key.submitted, key.job.len(), &key.job)
            > (step.header.key.submitted, step.header.key.job.len(), &step.header.key.job)
    };
    keys.sort_by_key(is_younger);
    let jobs = keys.chunk_by(StepKey::is_same_job);
    let keys: Vec<StepKey> =
        jobs.flat_map(|job| job.iter().take(reach / SHARE_OF_A_JOB)).take(reach).cloned().collect();
    let mut left = reach;
    let opened = keys.into_iter().map_while(move |key| {
        let found = (left > 0).then(|| store.record(&key))?;
        let ranks = found.as_ref().and_then(|found| found.header.launch.tasks).unwrap_or(0);
        let files = found.as_ref().map_or(0, |found| found.parts.len()).max(1);
        left = left.saturating_sub(files + (ranks / RANKS_PER_RECORD) as usize);
        Some(found)
    });
    opened.flatten().filter(|found| found.header.started < step.header.started)
}

/// A name alone does not tell: everyone has several `a.out`, and `python3` runs anything.
pub fn is_same_program(a: &Record, b: &Record) -> bool {
    let Some((one, other)) = a.main_setup().zip(b.main_setup()) else { return false };
    fn script(step: &Record) -> Option<&str> {
        let is_script = |word: &&String| SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending));
        step.header.launch.line.iter().rfind(is_script).map(|word| file_name(word))
    }
    let (p, q) = (&one.program, &other.program);
    let is_typed = |step: &Record| step.header.launch.line.contains(&p.name);
    let is_from_path = p.name == q.name && !p.name.contains('/') && is_typed(a) && is_typed(b);
    let is_namesake = file_name(&p.name) == file_name(&q.name) && (one.directory == other.directory || is_from_path);
    let is_same_file = (p.path.is_some() && p.path == q.path) || (p.build_id.is_some() && p.build_id == q.build_id);
    (is_same_file || is_namesake) && script(a) == script(b)
}

fn has_worked(step: &Record, signatures: &Signatures) -> bool {
    !step.groups().any(|(_, group)| group.status.is_failure())
        && explain_step(step, false, signatures).outcome == Outcome::Ok
}

/// The latest step before this one in which the same program ended well.
pub fn last_success(store: &dyn Archive, step: &Record, signatures: &Signatures) -> Option<Record> {
    earlier(store, step, DIFF_REACH).find(|old| is_same_program(old, step) && has_worked(old, signatures))
}

/// The node that failed first, where that could be the node's doing. Rank 0 is the one that reports bad input.
pub fn first_node<'a>(step: &Record, cause: &'a Finding) -> Option<&'a str> {
    use Class::{AppError, Cancelled, LauncherMismatch, MpiUsage, Orphans, PmiMismatch, Slots, TimeLimit};
    let is_no_nodes =
        matches!(cause.class, Cancelled | LauncherMismatch | MpiUsage | Orphans | PmiMismatch | Slots | TimeLimit)
            || (cause.class == AppError && cause.ranks.contains(0));
    let has_others = step.header.launch.nodes > Some(1) || step.nodes.len() > 1;
    cause.node.as_deref().filter(|_| has_others && !is_no_nodes)
}

/// Fills in `verdict.history`, for a step that failed.
pub fn recall(store: &dyn Archive, step: &Record, signatures: &Signatures, verdict: &mut Verdict) {
    let Some(cause) = verdict.cause.as_ref().filter(|cause| cause.class != Class::Cancelled) else { return };
    let node = first_node(step, cause);
    let (mut success, mut failures) = (None, Vec::new());
    for old in earlier(store, step, VERDICT_REACH) {
        let is_same = is_same_program(&old, step);
        if success.is_none() && is_same && has_worked(&old, signatures) {
            success = Some(old);
        } else if node.is_some() && (!old.is_complete() || old.groups().any(|(_, group)| group.status.is_failure())) {
            let found = explain_step(&old, false, signatures).cause;
            failures.extend(found.and_then(|found| {
                let (job, node) = (old.header.key.job_name().to_owned(), first_node(&old, &found)?.to_owned());
                Some(Failure {
                    share: share(&old, &node),
                    job,
                    node,
                    rank: found.rank,
                    is_alike: is_same && found.code == cause.code,
                })
            }));
        }
        if success.is_some() && node.is_none() {
            break;
        }
    }
    let changes = success.and_then(|success| changes_since(&success, step));
    let repeats = node.and_then(|node| repeats(node, step, cause, &failures));
    verdict.history = changes.into_iter().chain(repeats).collect();
}

fn changes_since(success: &Record, step: &Record) -> Option<String> {
    let changes: Vec<String> =
        compare(success, step).into_iter().filter(|change| change.relevant).map(|change| change.summary).collect();
    let told = changes.chunks(CHANGES_TOLD).next()?.join("; ");
    let more = if changes.len() > CHANGES_TOLD {
        format!("; more in `mpi-check diff {}`", step.name())
    } else {
        String::new()
    };
    let job = if success.header.key.is_same_job(&step.header.key) {
        success.name()
    } else {
        success.header.key.job_name().to_owned()
    };
    Some(format!("since it last worked (job {job}): {told}{more}"))
}

struct Failure {
    job: String,
    node: String,
    share: f64,
    rank: Option<u32>,
    /// The same program, with the same code.
    is_alike: bool,
}

/// The part of a step's ranks that a node has.
fn share(step: &Record, node: &str) -> f64 {
    let ranks: u64 = step.groups().filter(|(own, _)| own.name == node).map(|(_, group)| group.ranks.len()).sum();
    let by_ranks = step.header.launch.tasks.filter(|_| ranks > 0).map(|tasks| ranks as f64 / f64::from(tasks));
    by_ranks.unwrap_or(1.0 / f64::from(step.header.launch.nodes.unwrap_or(2)))
}

fn repeats(node: &str, step: &Record, cause: &Finding, failures: &[Failure]) -> Option<String> {
    let job = step.header.key.job_name();
    let (here, elsewhere): (Vec<_>, Vec<_>) = failures.iter().partition(|failure| failure.node == node);
    let jobs: BTreeSet<&str> = here.iter().map(|failure| failure.job.as_str()).filter(|&other| other != job).collect();
    // One bug in one rank strikes the same node whenever the layout is the same.
    let follows_rank = here.iter().all(|failure| failure.is_alike && failure.rank == cause.rank);
    let is_programs =
        follows_rank && (cause.class == Class::AppError || elsewhere.iter().any(|failure| failure.is_alike));
    let chance = here.iter().map(|failure| failure.share).product::<f64>() * share(step, node);
    if jobs.len() + 1 < REPEATED || chance > MOST_CHANCE || here.len() < elsewhere.len() || is_programs {
        return None;
    }
    let latest: Vec<&str> = jobs.iter().rev().take(REPEATED).copied().collect();
    let next = match here.iter().all(|failure| failure.is_alike) {
        true => format!("a run with --exclude={node} tells whether the node or the program is at fault"),
        false => format!("try --exclude={node}, and tell the cluster's support"),
    };
    Some(format!("{node} also failed first in {} of your earlier jobs ({}); {next}", jobs.len(), latest.join(", ")))
}

#[cfg(test)]
mod tests;
