//! Ends that no rank brought about: the time limit, a cancellation, a lost node.

use mpi_check_model::code::Code;
use mpi_check_model::observation::{Observation, Role};
use mpi_check_model::record::{Exit, Record, Stop};
use mpi_check_model::verdict::{Confidence, Evidence};
use mpi_check_model::{hostlist, text};

use super::group::{End, RankGroup, code_of_abort, heaviest};
use super::ranks::ParsedStep;
use super::time::{DYING, Lead, Phase, Time};
use super::timeline::KillRequest;
use super::{signal, silent_abort, waiting};
use crate::diagnose::weight;

/// For a step in which no rank failed first.
pub fn cause(parsed: &ParsedStep, is_running: bool) -> Option<Observation> {
    let step = parsed.step;
    let exit = step.ending.as_ref().and_then(|ending| ending.exit);
    let has_ended_well = exit == Some(Exit::Code(0))
        && !step.has_failed_rank()
        // A script may catch the signal and exit with 0, but Slurm has ended its job all the same.
        && !(step.is_batch() && parsed.timeline.teardown.is_some());
    if is_running || has_ended_well || step.stopped() == Some(Stop::Refused) {
        return None;
    }
    let seen = match (&parsed.timeline.request, exit) {
        (Some(request), _) => of_request(parsed, request),
        (None, Some(Exit::Code(code))) if step.is_bare_script() => {
            let summary = format!("the batch script exited with code {code}");
            return Some(Observation::new(Code::NonzeroExit, Role::Cause, Confidence::Certain, summary));
        }
        (None, _) if has_fatal_output(parsed) => return None,
        (None, _) => match silent_abort::cause(parsed) {
            None => all_were_killed(parsed)?,
            aborted => return aborted,
        },
    };
    Some(with_stacks(parsed, seen))
}

/// Slurm says on a step's first node why it ends the step, and the session runs there too. With that node lost, the
/// others show only that their ranks got SIGTERM.
pub fn lost_first_node(parsed: &ParsedStep) -> Option<Observation> {
    let step = parsed.step;
    let is_told = parsed
        .timeline
        .request
        .as_ref()
        .is_some_and(|request| request.evidence.is_some() || request.code != Code::Cancelled);
    let was_ended = |group: &RankGroup| group.end == End::Running || group.end.is_cut_short() || group.is_victim();
    let terminated = parsed.groups.iter().find(|group| group.end == End::Killed(signal::TERMINATE))?;
    if step.ending.is_some() || is_told || !parsed.groups.iter().all(was_ended) {
        return None;
    }
    let first = step.header.job.step_nodes.as_deref().and_then(hostlist::expand)?.into_iter().next()?;
    let nodes = Some(silent_nodes(step)).filter(|silent| *silent == [first.as_str()])?;
    let summary = format!("the node {first} was lost");
    let text = format!(
        "{first} never told how its ranks or the launch ended, and those on {} got SIGTERM",
        terminated.node.name
    );
    let evidence = vec![Evidence { source: "the record".into(), text }];
    Some(Observation {
        nodes,
        evidence,
        ..Observation::new(Code::NodeFailure, Role::Cause, Confidence::Likely, summary)
    })
}

fn of_request(parsed: &ParsedStep, request: &KillRequest) -> Observation {
    let step = parsed.step;
    let confidence = if is_beyond_doubt(parsed, request) { Confidence::Certain } else { Confidence::Likely };
    let view = step.ending.as_ref().and_then(|ending| ending.scheduler.as_ref());
    let down = view.map(|view| view.down_nodes.clone()).filter(|down| !down.is_empty());
    let nodes = if request.code == Code::NodeFailure { down.unwrap_or_else(|| silent_nodes(step)) } else { Vec::new() };
    let ran = text::duration(request.time.since_start(step));
    let summary = match (request.code, &request.message) {
        (Code::NodeFailure, _) if nodes.is_empty() => "one of its nodes failed".to_owned(),
        (Code::NodeFailure, _) => format!("the node {} failed", hostlist::phrase(&nodes)),
        (Code::TimeLimit, _) => format!("it reached its time limit after {ran}"),
        (Code::Cancelled, _) => format!("it was cancelled after {ran}"),
        (_, Some(message)) => format!("{} after {ran}", message.summary),
        (_, None) => format!("it was preempted after {ran}"),
    };
    let evidence = Vec::from_iter(request.evidence.clone());
    Observation { nodes, evidence, ..Observation::new(request.code, Role::Cause, confidence, summary) }
}

/// Whether no rank can have failed before the request.
fn is_beyond_doubt(parsed: &ParsedStep, request: &KillRequest) -> bool {
    let were_killed = parsed.groups.iter().any(|group| group.end.is_cut_short());
    let has_followed = |group: &RankGroup| {
        let order = group.order_to(request.time);
        let is_late = group.died().is_none_or(|died| request.time.leads(died, DYING) == Lead::Proven);
        match group.end {
            End::Running | End::Killed(signal::TERMINATE) => true,
            _ if request.is_inferred => false,
            End::Killed(_) | End::Vanished => order.is_proven && order.phase != Phase::Before,
            End::Clean if order.phase == Phase::Before => order.is_proven && !waiting::is_stuck(parsed),
            // Among ranks that were killed, one that ended by itself may have been dying by then.
            _ if were_killed => group.was_signalled() || is_late,
            _ => order.is_proven && order.phase != Phase::Before,
        }
    };
    let is_guess = request.is_inferred && request.evidence.is_none();
    request.code == Code::NodeFailure || (!is_guess && parsed.groups.iter().all(has_followed))
}

/// `scancel` of a step kills its ranks just as Slurm does for a failure, so only the lack of one tells them apart.
fn all_were_killed(parsed: &ParsedStep) -> Option<Observation> {
    let step = parsed.step;
    let lost_peer_first = |group: &RankGroup| {
        group.is_victim() && matches!(group.end, End::Exited(_)) && parsed.phase(group) != Some(Phase::After)
    };
    if !parsed.groups.iter().any(|group| matches!(group.end, End::Killed(_)))
        || step.stopped().is_some()
        || silent_abort::has_launcher_left_in_silence(parsed)
        || (parsed.groups.iter().any(lost_peer_first) && !parsed.timeline.began_with_slurms_kill)
    {
        return None;
    }
    let ended = Time::of_session(step.ending.as_ref().map_or(step.header.started, |ending| ending.at));
    let ran = text::duration(parsed.timeline.teardown.unwrap_or(ended).since_start(step));
    let mut seen =
        Observation::new(Code::Cancelled, Role::Cause, Confidence::Likely, format!("it was cancelled after {ran}"));
    let told = parsed.slurm.iter().find(|seen| seen.code == Code::Cancelled);
    seen.evidence.extend(told.and_then(|seen| seen.evidence.first().cloned()));
    if silent_abort::aborted_for_lost_peer(parsed) || parsed.has_victims {
        seen.details.push("if nobody cancelled it, a rank ended it after losing the connection to another".into());
    }
    Some(seen)
}

/// Whether a rank printed what explains a teardown better than a cancellation does. A program's own message does not,
/// as it may have outlived that.
fn has_fatal_output(parsed: &ParsedStep) -> bool {
    let was_aborted = silent_abort::was_aborted_in_silence(parsed);
    let came_before = has_error_before_kill(parsed);
    // A launcher kills the ranks by itself when one aborts, and its word of that can be lost.
    let has_launcher_given_up = parsed.has_launcher()
        && parsed.timeline.teardown.is_none()
        && matches!(parsed.step.ending.as_ref().and_then(|ending| ending.exit), Some(Exit::Code(1..)));
    let is_fatal = |seen: &&Observation| match seen.weight {
        weight::TRANSPORT => came_before,
        weight::MESSAGE if has_launcher_given_up && !seen.is_general => true,
        weight::MESSAGE => was_aborted && seen.code != Code::ProgramError,
        _ => true,
    };
    heaviest(parsed.printed().filter(is_fatal), weight::ABORT).is_some()
}

/// Whether an error in the output was there before the ranks were killed. Output has no time, but a launcher's is in
/// order with Slurm's lines, and a watcher notes when a living rank's first alarms it.
pub fn has_error_before_kill(parsed: &ParsedStep) -> bool {
    let Some(kill) = parsed.timeline.first_request().or(parsed.timeline.teardown) else { return true };
    let mut alarms = parsed.step.nodes.iter().filter_map(|node| Some(Time::on(node, node.first_alarm?)));
    let gave_up = |group: &RankGroup| !group.end.is_cut_short() || group.has_aborted || group.mpi_error().is_some();
    let has_ended_step = || {
        let mut complainers = parsed.groups.iter().filter(|group| group.seen.iter().any(waiting::is_alarming));
        code_of_abort(parsed.step).is_some() || complainers.any(gave_up)
    };
    parsed.launcher.iter().any(waiting::is_alarming)
        || alarms.any(|alarm| !kill.probably_leads(alarm, 0))
        || (!parsed.timeline.was_requested() && has_ended_step())
}

/// The stacks tell whether more time would have helped.
fn with_stacks(parsed: &ParsedStep, mut seen: Observation) -> Observation {
    match waiting::cause(parsed, false).filter(|_| seen.code != Code::NodeFailure) {
        Some(mut hang)
            if hang.confidence > Confidence::Possible
                && (seen.code != Code::TimeLimit || waiting::outlasts_a_pause(parsed, &hang)) =>
        {
            hang.details.push(format!("in the end {}", seen.summary));
            return hang;
        }
        Some(hang) => {
            seen.details.extend([format!("shortly before, {}", hang.summary)].into_iter().chain(hang.details))
        }
        None => seen
            .details
            .extend(waiting::work(parsed).map(|place| format!("shortly before, it was still at work {place}"))),
    }
    seen
}

/// The nodes that never told how their ranks ended.
pub fn silent_nodes(step: &Record) -> Vec<String> {
    let mut silent: std::collections::BTreeSet<String> =
        step.header.job.step_nodes.as_deref().and_then(hostlist::expand).into_iter().flatten().collect();
    step.nodes.iter().for_each(|node| _ = silent.remove(&node.name));
    silent.extend(step.nodes.iter().filter(|node| !node.complete).map(|node| node.name.clone()));
    silent.into_iter().collect()
}
