//! What the end of a job's output says of a step that is over.

use mpi_check_model::code::Code;
use mpi_check_model::record::{Exit, Record};
use mpi_check_model::verdict::{Class, Finding, Verdict};

use super::step::explain_step;
use crate::follow::has_suspect_results;
use crate::launch;
use crate::logs::Signatures;

#[derive(Default)]
pub struct Closing {
    /// Why the step failed.
    pub cause: Option<Finding>,
    /// `None` where the user has nothing to learn from us.
    pub verdict: Option<Verdict>,
}

/// `said` holds the codes of the warnings that were given already. Loading the signatures is the largest cost, and a
/// step that went well does without.
pub fn closing<'s>(record: &Record, said: &[Code], signatures: impl Fn() -> &'s Signatures) -> Closing {
    let problems = launch::judge_step(record);
    let mut leftovers = record.nodes.iter().flat_map(|node| &node.leftovers);
    let is_spotless = record.ending.as_ref().is_some_and(|ending| ending.exit == Some(Exit::Code(0)))
        && problems.iter().all(|seen| seen.code == Code::TooManyThreads)
        && record.script.is_none()
        && !has_suspect_results(record)
        && record.header.job.unused_tasks.is_none()
        && leftovers.clone().next().is_none()
        && record.groups().all(|(_, group)| !group.status.is_failure());
    let lacks_its_mpi = problems.iter().any(|seen| seen.code == Code::LibraryNotFound);
    // Any other step is followed only because its user asked for that.
    let is_parallel = record.workload().is_some() || lacks_its_mpi || !said.is_empty() || has_suspect_results(record);
    if is_spotless || !(is_parallel || record.is_batch() && (!record.is_bare_script() || record.script.is_some())) {
        return Closing::default();
    }
    let mut verdict = explain_step(record, false, signatures());
    // A launch with a step of its own has told of its failure.
    verdict.cause.take_if(|cause| cause.command.as_ref().map_or(record.is_bare_script(), |it| it.is_recorded_launch));
    if !is_parallel {
        let cause = verdict.cause.clone();
        let has_led_to_more = verdict.fallout.iter().any(|finding| finding.command.is_some());
        verdict.cause.take_if(|cause| !has_led_to_more && !is_news_of_a_script(cause));
        return Closing {
            verdict: (verdict.cause.is_some() || verdict.suspect_results().is_some()).then_some(verdict),
            cause,
        };
    }
    // A batch script fails for many reasons, which its launches have told; only a parallel program of its own counts.
    let ran_well = |exit: Option<Exit>| exit.is_some_and(|exit| !exit.is_failure());
    verdict.cause.take_if(|cause| {
        record.is_batch()
            && cause.command.is_none()
            && record.groups().any(|(_, group)| ran_well(group.status.inner_exit))
    });
    // That processes were left was said when the ranks ended. That they have been ended since is news.
    let has_ended_some = leftovers.any(|leftover| leftover.ended);
    let is_news = |code: Code| !said.contains(&code) || (code == Code::ProcessesLeft && has_ended_some);
    verdict.also.retain(|finding| verdict.cause.is_some() || is_news(finding.code));
    Closing { cause: verdict.cause.clone(), verdict: Some(verdict) }
}

/// Slurm itself tells of a cancellation and the time limit, and a script's last line need not be its reason.
fn is_news_of_a_script(cause: &Finding) -> bool {
    !matches!(cause.class, Class::Cancelled | Class::TimeLimit | Class::Unknown)
        && cause.code != Code::NonzeroExit
        && (cause.code != Code::ProgramError || cause.lines > 0)
}
