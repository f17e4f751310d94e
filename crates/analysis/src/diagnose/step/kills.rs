//! Tells a rank that was killed from the ranks that Slurm or the launcher killed afterwards.
//!
//! A death is timed when its watcher notices it, which on a busy node is late, and by that node's clock. So the times
//! order the deaths of one node, but between nodes only a long lead counts.

use mpi_check_model::rankset::RankSet;
use mpi_check_model::verdict::Confidence;
use mpi_check_model::{Micros, SECOND};

use super::ranks::{End, LAG, ParsedStep, RankGroup, heaviest};
use super::{launcher_messages, outside, signal, slurm_messages};
use crate::diagnose::weight;
use crate::launch::srun::SrunLine;

/// Slurm kills all ranks of a step within this time, even on busy nodes.
pub const TEARDOWN: Micros = 2 * SECOND;

pub struct FirstKill<'s, 'a> {
    pub groups: Vec<&'s RankGroup<'a>>,
    /// Several mean that the record cannot tell which of them it was.
    pub ranks: RankSet,
    pub confidence: Confidence,
}

impl<'s, 'a> FirstKill<'s, 'a> {
    /// Each group stands for its first death.
    fn among(groups: Vec<&'s RankGroup<'a>>, confidence: Confidence) -> FirstKill<'s, 'a> {
        let ranks = groups.iter().filter_map(|group| group.first).map(|(_, rank)| rank).collect();
        FirstKill { groups, ranks, confidence }
    }
}

/// A rank that was killed, or vanished, before whatever then ended the others.
pub fn first<'s, 'a>(parsed: &'s ParsedStep<'a>, candidates: &[&'s RankGroup<'a>]) -> Option<FirstKill<'s, 'a>> {
    let step = parsed.step;
    let mut silent = candidates.to_vec();
    silent.retain(|group| group.end.is_cut_short() && !group.is_victim() && group.first.is_some());
    silent.sort_by_key(|group| group.first);
    let lost = slurm_messages::lost_by_pmix(step);
    let named = silent.iter().find(|group| group.first.map(|(_, rank)| rank) == lost);
    let terminated = termination(parsed);
    let singled_out = silent.iter().find(|group| terminated.is_some_and(|at| precedes_termination(group, at)));
    let group = *singled_out.or(named).or(silent.first())?;
    let (at, rank) = group.first?;
    let next = |wanted: &dyn Fn(&RankGroup) -> bool| {
        let deaths = parsed.groups.iter().filter(|group| wanted(group)).flat_map(|group| group.recorded.deaths());
        deaths.filter(|death| death.1 != rank).map(|death| death.0).min()
    };
    let announced = parsed.announcement.map(|(at, _)| at);
    let teardown = next(&|group| group.end.is_cut_short()).into_iter().chain(announced).min();
    let lead = if kills_after_first_exit(parsed) { LAG } else { TEARDOWN };
    let stands_alone = singled_out.is_some() || teardown.is_none_or(|teardown| at + lead < teardown);
    let follows_quitter =
        next(&|group| group.end == End::Clean).is_some_and(|quit| quit < at) && parsed.is_minority_clean();
    let has_launcher = step.header.launch.launcher.is_some();
    let was_missed =
        parsed.groups.iter().any(RankGroup::is_victim) || lost.is_some() || outside::aborted_for_lost_peer(parsed);
    // `scancel` of a step kills every rank, and `--kill-on-bad-exit` lets those that catch SIGTERM exit.
    let was_outlived = parsed.groups.iter().any(|other| {
        matches!(other.end, End::Clean | End::Exited(_))
            && other.first.is_some_and(|(exited, _)| announced.unwrap_or(at).max(at) < exited)
            && !other.is_victim()
    });
    let accused = heaviest(parsed.launcher.iter().filter(|seen| !seen.ranks.is_empty()), weight::ABORT);
    let failures = || parsed.launcher.iter().filter(|seen| launcher_messages::reports_own_failure(seen));
    let another_failed = failures().any(|seen| !seen.ranks.is_empty() && !seen.ranks.contains(rank));
    let overtaken = launcher_messages::lost_by_hydra(step)
        .filter(|&lost| lost != rank && !stands_alone && failures().next().is_none())
        .and_then(|lost| Some((lost, *silent.iter().find(|group| group.recorded.ranks.contains(lost))?)));
    let confidence = match group.end {
        // It may have ended well, and the launcher knows of a rank that did not.
        End::Vanished if accused.is_some_and(|seen| !seen.ranks.contains(rank)) => return None,
        // A launcher answers a crash or `MPI_Abort` by killing all ranks, which may die sooner than that one.
        _ if !stands_alone && (another_failed || outside::has_launcher_left_in_silence(parsed)) => return None,
        // Whatever that rank reacted to, it was not this kill.
        _ if next(&|group| group.is_victim()).is_some_and(|reacted| reacted + TEARDOWN < at) => return None,
        // The kills are the answer to an early exit.
        _ if follows_quitter && (has_launcher || !stands_alone) => return None,
        End::Killed(_) if stands_alone => Confidence::Certain,
        _ if stands_alone || lost == Some(rank) => Confidence::Likely,
        End::Killed(signal::TERMINATE) => return None,
        _ if has_launcher || was_outlived => Confidence::Likely,
        _ if was_missed => return contenders(parsed, &silent),
        _ => return None,
    };
    let of_overtaken = |(lost, group)| FirstKill { groups: vec![group], ranks: RankSet::one(lost), confidence };
    Some(overtaken.map_or_else(|| FirstKill::among(vec![group], confidence), of_overtaken))
}

/// When the first rank died of Slurm's SIGTERM.
fn termination(parsed: &ParsedStep) -> Option<Micros> {
    let terminated = parsed.groups.iter().filter(|group| group.end == End::Killed(signal::TERMINATE));
    let (at, _) = terminated.filter_map(|group| group.first).min()?;
    parsed.step.header.launch.launcher.is_none().then_some(at)
}

/// Slurm's teardown starts with SIGTERM and sends SIGKILL only seconds later, so any other signal before that is not Slurm's.
fn precedes_termination(group: &RankGroup, terminated: Micros) -> bool {
    matches!(group.end, End::Killed(number) if number != signal::TERMINATE)
        && group.first.is_some_and(|(at, _)| at < terminated + LAG)
}

/// `srun --wait=1` answers the first exit with SIGKILL, a second later.
fn kills_after_first_exit(parsed: &ParsedStep) -> bool {
    let launch = &parsed.step.header.launch;
    SrunLine::parse(&launch.line, launch.command_index).is_ok_and(|line| line.value("wait").is_some())
}

/// The ranks that may have been killed first, where peers noticed a loss and the step was over within moments.
/// `None` if Slurm killed them all: peers on a node that `scancel` reaches later notice that too. `silent` is in order.
fn contenders<'s, 'a>(parsed: &ParsedStep, silent: &[&'s RankGroup<'a>]) -> Option<FirstKill<'s, 'a>> {
    let leaders: Vec<&RankGroup> = silent.iter().copied().filter(|group| group.leads_its_node()).collect();
    let unsignalled: Vec<&RankGroup> =
        leaders.iter().copied().filter(|group| group.node.signalled_first == Some(false)).collect();
    if !unsignalled.is_empty() {
        return Some(FirstKill::among(unsignalled, Confidence::Likely));
    }
    let announcement = parsed.announcement;
    let is_unannounced = |group: &RankGroup| announcement.zip(group.first).is_none_or(|((told, _), (at, _))| at < told);
    let was_teardown = leaders.iter().all(|group| group.node.signalled_first == Some(true) || !is_unannounced(group));
    let has_reacted = parsed.groups.iter().any(|group| group.is_victim() && is_unannounced(group));
    if was_teardown && !has_reacted && !outside::has_ended_for_lost_peer(parsed) {
        return None;
    }
    // A rank closes its sockets before it is dead, and on a busy node Slurm's kills can overtake it.
    if !leaders.is_empty() && leaders.iter().all(|group| group.node.signalled_first == Some(true)) {
        let ranks = RankSet::union(silent.iter().map(|group| &group.recorded.ranks));
        return Some(FirstKill { groups: silent.to_vec(), ranks, confidence: Confidence::Likely });
    }
    // The node that announces the teardown does so before it kills.
    let earliest = *leaders.first().or(silent.first())?;
    let announces = |group: &RankGroup| announcement.is_some_and(|(_, node)| node == group.node.name);
    let rivals = leaders.iter().copied().skip(1).filter(|group| announces(group) && is_unannounced(group));
    Some(FirstKill::among([earliest].into_iter().chain(rivals).collect(), Confidence::Likely))
}
