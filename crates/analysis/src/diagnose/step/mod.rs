//! The verdict on a recorded step.

mod culprit;
mod first_failure;
mod group;
mod hang;
mod kills;
mod node_fault;
mod outside;
mod overrule;
mod own_failure;
mod ranks;
mod remarks;
mod sampled;
mod signal;
mod silent_abort;
mod spent_pmi;
mod time;
mod timeline;
mod timeout;
mod wait_graph;
mod waiting;
mod witness;
mod wording;

use mpi_check_model::code::Code;
use mpi_check_model::observation::{Observation, Role};
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::{Exit, Record, Stop};
use mpi_check_model::verdict::{Class, Confidence, Outcome, Verdict};

use super::{Catalogue, JobTraits, weigh, weight};
use crate::causes::Property;
use crate::launch;
use crate::logs::Signatures;
use crate::slowness;
use group::{End, is_survivable};
pub use node_fault::awaited_file;
pub use outside::silent_nodes;
use ranks::ParsedStep;
pub use remarks::remarks;
pub use signal::{describe_exit, signal_name};
pub use waiting::{Standstill, Suspicion, is_alarming, standstill, suspicion};

/// `is_running` is what the caller knows: a record cannot tell a running step from one whose writers were killed.
pub fn explain_step(step: &Record, is_running: bool, signatures: &Signatures) -> Verdict {
    let catalogue = signatures.catalogue();
    let mut parsed = ParsedStep::new(step, signatures);
    let mut outcome = outcome(step, is_running);
    // Before Linux 6.15 even the launcher's exit can be unknown, and then only the output tells.
    if outcome == Outcome::Ok && parsed.groups.iter().any(|group| group.end == End::Vanished) {
        if shows_trouble(&parsed) {
            outcome = Outcome::Failed;
        } else {
            parsed.groups.iter_mut().filter(|it| it.end == End::Vanished).for_each(|group| group.end = End::Clean);
        }
    }
    let mut problems = launch::judge_step(step);
    let mut slow: Vec<Observation> = slowness::wastes(step).into_iter().map(|waste| waste.seen).collect();
    // What was measured overrules what a variable suggests.
    let predicted = problems.extract_if(.., |seen| seen.code == Code::TooManyThreads).collect::<Vec<_>>();
    slow.extend(predicted.into_iter().filter(|_| step.usage.is_empty()));
    slow.extend(slowness::memory_warning(step).filter(|_| is_running));
    problems.extend(spent_pmi::suspect(step).filter(|_| outcome == Outcome::Failed));
    if outcome == Outcome::Ok {
        problems.retain(|seen| seen.role != Role::Cause || catalogue.has(seen.code, Property::Silent));
    }
    let beyond_ranks = timeout::cause(&parsed).or_else(|| outside::lost_first_node(&parsed).filter(|_| !is_running));
    let culprit = beyond_ranks.is_none().then(|| first_failure::find(&parsed)).flatten();
    let found = beyond_ranks.or_else(|| culprit.as_ref().map(|culprit| wording::cause(&parsed, culprit)));
    // An error that left the ranks waiting explains more than the wait, or than whoever then ended it.
    let has_stalled = waiting::has_stalled_on_error(&parsed) && outside::has_error_before_kill(&parsed);
    let hang = || (is_running || step.stopped() == Some(Stop::Stuck)).then(|| waiting::cause(&parsed, is_running))?;
    let unexplained = || hang().or_else(|| outside::cause(&parsed, is_running));
    let mut found = found.or_else(|| (!has_stalled).then(unexplained).flatten());
    found.iter_mut().filter(|found| found.code == Code::OomKill).for_each(|kill| slowness::explain_kill(step, kill));
    confirm_meeting_problems(&mut problems, found.as_ref(), catalogue, outcome);
    rank_launch_problems(&mut problems, found.as_ref(), catalogue, outcome);

    let mut observations = problems;
    let second = culprit.as_ref().and_then(|culprit| first_failure::second(&parsed, culprit));
    let second = second.map(|second| Observation { role: Role::Warning, ..wording::cause(&parsed, &second) });
    let culprits =
        RankSet::union(culprit.iter().map(|first| &first.ranks).chain(second.iter().map(|seen| &seen.ranks)));
    observations.extend(culprit.and_then(|_| wording::fallout(&parsed, &culprits)));
    observations.extend(remarks(step));
    observations.extend(step.crashes.iter().filter_map(crate::causes::crash::sign_of));
    let mut printed = printed(parsed, found.as_ref(), outcome, has_stalled);
    printed.retain(|seen| second.as_ref().is_none_or(|second| second.code != seen.code));
    let mut failures: Vec<Observation> = second.into_iter().chain(printed).chain(found).collect();
    let is_foreseen = |code| observations.iter().any(|seen| seen.code == code && seen.weight > Observation::MEASURED);
    failures.retain(|seen| !is_foreseen(seen.code));
    // A rank of which we know nothing may have failed first.
    if !step.nodes.is_empty() && !step.unreported_ranks().is_empty() {
        let causes = failures.iter_mut().filter(|seen| seen.role == Role::Cause && seen.code != Code::NodeFailure);
        causes.for_each(|seen| seen.confidence = seen.confidence.min(Confidence::Likely));
    }
    observations.extend(failures);
    let traits = JobTraits::of_record(step);
    let mut verdict = weigh(catalogue, observations, outcome, &traits);
    // Slowness is never a cause. The figures of a step that hangs, or whose ranks ran alone, say nothing of its speed.
    let class = verdict.cause.as_ref().map(|cause| cause.class);
    if !matches!(class, Some(Class::Hang | Class::PmiMismatch | Class::LauncherMismatch)) {
        verdict.also.extend(weigh(catalogue, slow, Outcome::Ok, &traits).also);
    }
    verdict.efficiency = slowness::efficiency(step).filter(|_| class.is_none());
    crate::follow::amend(step, &mut verdict, signatures);
    verdict.complete = step.is_complete();
    crate::script::amend(step, &mut verdict, signatures);
    crate::hardware::amend(step, &mut verdict, catalogue, &traits);
    if let Some(cause) = &mut verdict.cause {
        cause.nodes_at_fault = node_fault::nodes_at_fault(step, cause, catalogue);
    }
    verdict
}

fn outcome(step: &Record, is_running: bool) -> Outcome {
    let launcher_failed = step.ending.as_ref().and_then(|ending| ending.exit).is_some_and(Exit::is_failure);
    if is_running {
        Outcome::Running
    } else if launcher_failed || step.stopped().is_some() || step.has_failed_rank() {
        Outcome::Failed
    } else if step.nodes_have_finished()
        || step.ending.as_ref().is_some_and(|ending| ending.exit == Some(Exit::Code(0)))
    {
        Outcome::Ok
    } else {
        Outcome::Unknown
    }
}

fn shows_trouble(parsed: &ParsedStep) -> bool {
    let is_fatal = |seen: &Observation| {
        seen.role == Role::Fallout
            || (seen.role == Role::Cause && seen.confidence > Confidence::Possible && !is_survivable(seen))
    };
    parsed.printed().chain(&parsed.slurm).any(is_fatal)
        || parsed.timeline.request.is_some()
        || parsed.groups.iter().any(|group| group.was_signalled())
}

/// What may keep the processes of a training job from meeting is the cause once they have failed to, and nothing otherwise.
fn confirm_meeting_problems(
    problems: &mut Vec<Observation>,
    found: Option<&Observation>,
    catalogue: &Catalogue,
    outcome: Outcome,
) {
    let class = found.and_then(|found| catalogue.get(found.code)).map(|cause| cause.class);
    let never_met = matches!(class, Some(Class::Hang | Class::LauncherMismatch | Class::Fabric));
    let was_given_up = matches!(class, Some(Class::Cancelled | Class::TimeLimit));
    problems.retain_mut(|seen| {
        let is_likely = seen.confidence > Confidence::Possible;
        if !catalogue.has(seen.code, Property::PreventsMeeting) || (seen.role == Role::Cause && is_likely) {
            return true;
        }
        if never_met || (was_given_up && is_likely) {
            (seen.role, seen.confidence) = (Role::Cause, Confidence::Likely);
        }
        seen.confidence > Confidence::Possible && outcome != Outcome::Ok
    });
}

/// A launch that cannot work explains whatever its ranks then did. One that only may not work explains a failure that
/// has no better reason: a crash or an error inside MPI, but not the program's own complaint or a limit.
fn rank_launch_problems(
    problems: &mut [Observation],
    found: Option<&Observation>,
    catalogue: &Catalogue,
    outcome: Outcome,
) {
    let class = |seen: &Observation| catalogue.get(seen.code).map_or(Class::Unknown, |cause| cause.class);
    let is_wordless = |seen: &Observation| catalogue.has(seen.code, Property::Deliberate);
    let lacks_reason = found.is_none_or(|found| {
        is_wordless(found)
            || matches!(class(found), Class::RankCrash | Class::MpiUsage | Class::Fabric | Class::Hang | Class::Unknown)
    });
    for problem in problems {
        let is_same_kind = found.is_some_and(|found| class(found) == class(problem));
        let is_misfit = matches!(class(problem), Class::AbiMismatch | Class::PmiMismatch | Class::LauncherMismatch)
            && !catalogue.has(problem.code, Property::Misplaces);
        let has_failed = outcome == Outcome::Failed || found.is_some();
        let is_suspect = problem.role == Role::Warning && problem.confidence > Confidence::Possible;
        if is_suspect && has_failed && (is_same_kind || (is_misfit && lacks_reason)) {
            problem.role = Role::Cause;
        }
        if problem.role == Role::Cause && problem.confidence > Confidence::Possible {
            problem.weight = Observation::MEASURED + 1;
        }
    }
}

/// What the ranks and the launcher printed. Where the exits name a cause, or show none, the text only adds to that.
fn printed(parsed: ParsedStep, found: Option<&Observation>, outcome: Outcome, has_stalled: bool) -> Vec<Observation> {
    let step = parsed.step;
    // A wrapper may hide a failure that was over too soon for us to see its process.
    let may_be_hidden = step.groups().all(|(_, group)| group.status.inner_exit.is_none())
        && step.setups.iter().all(|setup| setup.program.mpi.is_none());
    let was_refused = step.stopped() == Some(Stop::Refused);
    let had_not_failed = parsed.groups.iter().filter(|group| group.end.is_cut_short() || group.end == End::Running);
    let had_not_failed = RankSet::union(had_not_failed.map(|group| &group.recorded.ranks));
    let crashed = RankSet::union(parsed.groups.iter().filter(|it| it.end.is_crash()).map(|it| &it.recorded.ranks));
    let mut observations = parsed.into_observations();
    observations.retain(|seen| match (seen.role, found) {
        _ if was_refused => false,
        (Role::Harmless, _) => seen.code != Code::Finished,
        (Role::Cause, Some(found)) => seen.code != found.code && seen.weight >= weight::MESSAGE,
        (Role::Fallout, Some(_)) => seen.code != Code::KilledAfterwards,
        (Role::Cause, None) if outcome == Outcome::Ok => may_be_hidden && seen.weight >= weight::SIGNAL,
        (Role::Cause, None) if outcome == Outcome::Running => has_stalled && waiting::is_alarming(seen),
        _ => matches!(outcome, Outcome::Failed | Outcome::Unknown),
    });
    // They come after the cause, whatever their place in their own texts.
    for seen in &mut observations {
        seen.order += 1;
        // Where the kernel tells no exits, only the text names the rank.
        if let Some(rank) = seen.ranks.first().filter(|_| seen.ranks.len() == 1 && seen.nodes.is_empty()) {
            seen.nodes
                .extend(step.groups().find(|(_, group)| group.ranks.contains(rank)).map(|(node, _)| node.name.clone()));
        }
        let is_of =
            |ranks: &RankSet| seen.role == Role::Cause && !ranks.is_empty() && seen.ranks.without(ranks).is_empty();
        // A program may handle an exception and crash hours later, or crash as it exits for one. Neither is fallout.
        let is_before_crash = seen.code == Code::UncaughtException && is_of(&crashed);
        if !is_before_crash && !is_of(&had_not_failed) {
            continue;
        }
        // Its ranks have outlived it. It is told, since nothing proves that it is unrelated.
        seen.confidence = seen.confidence.min(Confidence::Likely);
        let is_apart = |found: &Observation| is_before_crash || found.ranks.common(&seen.ranks).is_empty();
        if seen.weight == weight::MESSAGE && found.is_some_and(is_apart) {
            let quote = seen.evidence.first().map(|quote| wording::key_line(&quote.text)).unwrap_or_default();
            let who = if seen.ranks.is_empty() { "the program".into() } else { seen.ranks.phrase() };
            let summary = match is_before_crash {
                true => format!("before the crash, {}", wording::with_subject(&who, &seen.summary)),
                false => format!("{who} had printed {quote}"),
            };
            (seen.role, seen.summary) = (Role::Warning, summary);
        }
    }
    observations
}
