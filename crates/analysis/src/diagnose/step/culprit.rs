//! Which ranks failed first. Kinds of evidence count before times, since clocks differ between nodes and a rank that
//! announces its failure may die only together with its victims.

use mpi_check_model::observation::Role;
use mpi_check_model::rankset::RankSet;
use mpi_check_model::verdict::Confidence;
use mpi_check_model::{Micros, SECOND};

use super::ranks::{End, ParsedStep, RankGroup, heaviest};
use super::{outside, signal, slurm_messages, waiting};
use crate::diagnose::weight;

/// Ranks that fail alike within this time fail together.
const TOGETHER: Micros = SECOND;
/// What the clocks of two nodes may differ by. A rank with a reason of its own is given this much.
const SKEW: Micros = SECOND / 10;
/// Slurm kills a step's ranks within this time, so one that died longer before the others died of something else.
const KILL_SPREAD: Micros = SECOND / 2;

pub struct Culprit<'s, 'a> {
    /// The one to quote comes first.
    pub groups: Vec<&'s RankGroup<'a>>,
    pub ranks: RankSet,
    pub at: Option<Micros>,
    pub confidence: Confidence,
    /// It never exited by itself: after its error it waited in `MPI_Finalize`.
    pub is_finalizing: bool,
}

impl<'s, 'a> Culprit<'s, 'a> {
    fn of(groups: Vec<&'s RankGroup<'a>>, confidence: Confidence) -> Option<Culprit<'s, 'a>> {
        let at = groups.iter().filter_map(|group| group.first).min().map(|(at, _)| at);
        let ranks = RankSet::union(groups.iter().map(|group| &group.recorded.ranks));
        (!groups.is_empty()).then_some(Culprit { groups, ranks, at, confidence, is_finalizing: false })
    }

    /// One rank of a group whose other ranks ended alike, but later.
    fn first_of(group: &'s RankGroup<'a>, confidence: Confidence) -> Option<Culprit<'s, 'a>> {
        let (at, rank) = group.first?;
        Some(Culprit { groups: vec![group], ranks: RankSet::one(rank), at: Some(at), confidence, is_finalizing: false })
    }
}

pub fn find<'s, 'a>(parsed: &'s ParsedStep<'a>) -> Option<Culprit<'s, 'a>> {
    let order = outside::order_to_end(parsed)
        .into_iter()
        .chain(parsed.step.ending.as_ref().and_then(|ending| ending.stopped_at))
        .min();
    // What ranks do once they are told to stop is no failure of theirs. The order is noted a moment after it is given.
    let is_before_order =
        |group: &&RankGroup| order.is_none_or(|order| group.first.is_some_and(|(at, _)| at + SKEW < order));
    let candidates: Vec<&RankGroup> = parsed.groups.iter().filter(is_before_order).collect();
    let starved: Vec<&RankGroup> = candidates.iter().copied().filter(|group| group.end == End::OutOfMemory).collect();
    let own = own_failure(parsed, &candidates, order.is_some());
    let is_later = |culprit: &Culprit| {
        culprit.at.zip(own.as_ref().and_then(|own| own.at)).is_some_and(|(at, own)| at > own + TOGETHER)
    };
    let killed =
        killed_first(parsed, &candidates).filter(|killed| own.as_ref().is_none_or(|own| comes_before(killed, own)));
    let stuck_after_error = || {
        // A rank that printed its error and went on to `MPI_Finalize`, as Python does, never exits.
        let finalizing = waiting::finalizing_early(parsed.step);
        let groups = parsed.groups.iter().filter(|group| !group.recorded.ranks.common(&finalizing).is_empty());
        let launcher_has_error = parsed.launcher.iter().any(|seen| seen.role == Role::Cause);
        let groups = groups
            .filter(|group| launcher_has_error || group.reason().is_some() || !group.recorded.stderr.is_empty())
            .collect();
        let culprit = Culprit::of(groups, Confidence::Certain)?;
        Some(Culprit { ranks: finalizing.common(&culprit.ranks), is_finalizing: true, ..culprit })
    };
    Culprit::of(starved, Confidence::Certain)
        .filter(|starved| !is_later(starved))
        .or_else(stuck_after_error)
        .or(killed)
        .or(own)
        .or_else(|| quit_early(parsed, &candidates, order.is_some()))
}

fn has_spoken(group: &RankGroup) -> bool {
    group.reason().is_some() || group.called_abort().is_some()
}

/// Ranks that crashed, gave up with an exit code, or said why before they were killed with the rest.
fn own_failure<'s, 'a>(
    parsed: &'s ParsedStep<'a>,
    candidates: &[&'s RankGroup<'a>],
    was_ordered: bool,
) -> Option<Culprit<'s, 'a>> {
    let is_crash = |group: &RankGroup| matches!(group.end, End::Faulted(number) if number != signal::ABORT);
    let is_own = |group: &&RankGroup| match group.end {
        _ if is_crash(group) => true,
        End::Faulted(_) | End::Exited(_) => !group.is_victim(),
        End::Killed(_) | End::Vanished => has_spoken(group) && !group.is_victim() && !was_ordered,
        End::Running | End::Clean | End::OutOfMemory => false,
    };
    let mut own: Vec<&RankGroup> = candidates.iter().copied().filter(is_own).collect();
    let head_start = |group: &RankGroup| if is_crash(group) || has_spoken(group) { SKEW } else { 0 };
    own.sort_by_key(|group| group.first.map(|(at, _)| at.saturating_sub(head_start(group))));
    let first = *own.first()?;
    let code = |group: &RankGroup| group.reason().or(group.called_abort()).map(|seen| seen.code.clone());
    let all_ended_alike =
        parsed.groups.iter().all(|group| group.end == first.end) && !matches!(first.end, End::Killed(_));
    // Programs report a failure of all ranks through rank 0. Where another is the only one to speak, it is its own.
    let speaks_for_all = !has_spoken(first) || first.recorded.ranks.contains(0);
    let is_alike = |group: &&RankGroup| {
        let is_soon = group.first.zip(first.first).is_none_or(|((at, _), (start, _))| at <= start + TOGETHER);
        let same_words = code(group) == code(first);
        (is_soon || all_ended_alike)
            && ((same_words && has_spoken(group)) || (group.end == first.end && (same_words || speaks_for_all)))
    };
    let mut culprit = Culprit::of(own.into_iter().filter(is_alike).collect(), Confidence::Certain)?;
    // Within one group, too, a rank may have failed long before the others.
    let deaths = culprit.groups.iter().flat_map(|group| group.recorded.deaths());
    let together: RankSet =
        deaths.filter(|(at, _)| culprit.at.is_none_or(|start| *at <= start + TOGETHER)).map(|(_, rank)| rank).collect();
    if !all_ended_alike && !together.is_empty() && !has_spoken(first) {
        culprit.ranks = together;
    }
    Some(culprit)
}

/// A rank that was killed, or vanished, before whatever then ended the others.
fn killed_first<'s, 'a>(parsed: &'s ParsedStep<'a>, candidates: &[&'s RankGroup<'a>]) -> Option<Culprit<'s, 'a>> {
    let is_cut_short = |group: &RankGroup| matches!(group.end, End::Killed(_) | End::Vanished);
    let silent = candidates.iter().copied().filter(|group| is_cut_short(group) && !group.is_victim());
    let group = silent.min_by_key(|group| group.first)?;
    let (at, rank) = group.first?;
    let next = |wanted: &dyn Fn(&RankGroup) -> bool| {
        let deaths = parsed.groups.iter().filter(|group| wanted(group)).flat_map(|group| group.recorded.deaths());
        deaths.filter(|death| death.1 != rank).map(|death| death.0).min()
    };
    let next_kill = next(&is_cut_short);
    let stands_alone = next_kill.is_none_or(|next| next > at + KILL_SPREAD);
    // The node that announces the kill of a step does so before it kills; the others at about the same time.
    let is_unannounced = slurm_messages::announcement(parsed.step).is_some_and(|(announced, node)| {
        let margin = if node == group.node.name { 0 } else { SKEW };
        at + margin < announced && next_kill.is_none_or(|next| next + margin > announced)
    });
    let follows_quitter =
        next(&|group| group.end == End::Clean).is_some_and(|quit| quit < at) && is_minority_clean(parsed);
    let has_launcher = parsed.step.header.launch.launcher.is_some();
    let was_missed = parsed.groups.iter().any(RankGroup::is_victim)
        || slurm_messages::lost_by_pmix(parsed.step).is_some()
        || outside::aborted_for_lost_peer(parsed);
    let accused = heaviest(parsed.launcher.iter().filter(|seen| !seen.ranks.is_empty()), weight::ABORT);
    let confidence = match group.end {
        // It may have ended well, and the launcher knows of a rank that did not.
        End::Vanished if accused.is_some_and(|seen| !seen.ranks.contains(rank)) => return None,
        // The kills are the launcher's answer to an early exit.
        _ if follows_quitter && (has_launcher || !(stands_alone || is_unannounced)) => return None,
        // With a single rank, or none left, a person may have killed the step.
        _ if next_kill.is_none()
            && slurm_messages::announcement(parsed.step).is_some()
            && !is_unannounced
            && !was_missed =>
        {
            return None;
        }
        End::Killed(_) if stands_alone => Confidence::Certain,
        _ if stands_alone || is_unannounced || slurm_messages::lost_by_pmix(parsed.step) == Some(rank) => {
            Confidence::Likely
        }
        // Somebody had to be first.
        End::Killed(signal::KILL) | End::Vanished if was_missed || has_launcher => Confidence::Likely,
        _ => return None,
    };
    Culprit::first_of(group, confidence)
}

/// Whether a kill came before another rank's own failure, and was not just the way in which that ended the step.
fn comes_before(killed: &Culprit, own: &Culprit) -> bool {
    let (Some(killed_at), Some(own_at)) = (killed.at, own.at) else { return false };
    let speaker = own.groups[0];
    let lead = match speaker.end {
        _ if killed.ranks.without(&own.ranks).is_empty() => return false,
        // It asked for the step to be ended, or was slow to die while it dumped its core.
        _ if has_spoken(speaker) => KILL_SPREAD,
        End::Faulted(_) => KILL_SPREAD,
        // Launchers kill at the first closed socket, which comes before the death.
        _ => SKEW,
    };
    killed_at + lead < own_at
}

fn is_minority_clean(parsed: &ParsedStep) -> bool {
    let count = |clean: bool| {
        parsed
            .groups
            .iter()
            .filter(|group| (group.end == End::Clean) == clean)
            .map(|group| group.recorded.ranks.len())
            .sum::<u64>()
    };
    count(true) <= count(false)
}

/// Ranks that exited with 0 while the others still needed them. Ranks that have finalized look the same, so it takes
/// a sign from the others: they wait in MPI, they lost a peer, or they were killed for no other reason.
fn quit_early<'s, 'a>(
    parsed: &'s ParsedStep<'a>,
    candidates: &[&'s RankGroup<'a>],
    was_ordered: bool,
) -> Option<Culprit<'s, 'a>> {
    let others = || parsed.groups.iter().filter(|group| group.end != End::Clean);
    let next = others().filter_map(|group| group.first).min().map(|(at, _)| at);
    let is_early = |group: &&RankGroup| {
        group.end == End::Clean && group.first.is_some_and(|(at, _)| next.is_none_or(|next| at < next + SKEW))
    };
    let mut quitters: Vec<&RankGroup> = candidates.iter().copied().filter(is_early).collect();
    quitters.sort_by_key(|group| !has_spoken(group));
    let was_missed = waiting::is_stuck(parsed.step) || (!was_ordered && others().any(|group| group.is_victim()));
    let were_killed = !was_ordered && next.is_some() && is_minority_clean(parsed);
    let confidence = if was_missed || slurm_messages::lost_by_pmix(parsed.step).is_some() {
        Confidence::Certain
    } else {
        Confidence::Likely
    };
    Culprit::of(quitters, confidence)
        .filter(|_| parsed.step.uses_mpi() && others().next().is_some() && (was_missed || were_killed))
}
