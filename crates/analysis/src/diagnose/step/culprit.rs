//! Which ranks failed first. Kinds of evidence count before times, since clocks differ between nodes and a rank that
//! announces its failure may die only together with its victims.

use mpi_check_model::rankset::RankSet;
use mpi_check_model::verdict::Confidence;
use mpi_check_model::{Micros, SECOND};

use super::party::{End, Party, Scene, heaviest};
use super::{outside, signal, waiting};
use crate::diagnose::weight;

/// Ranks that fail alike within this time fail together.
const TOGETHER: Micros = SECOND;
/// What the clocks of two nodes may differ by. A rank with a reason of its own is given this much.
const SKEW: Micros = SECOND / 10;
/// Slurm kills a step's ranks within this time, so one that died longer before the others died of something else.
const KILL_SPREAD: Micros = SECOND / 2;

pub struct Culprit<'s, 'a> {
    /// The one to quote comes first.
    pub parties: Vec<&'s Party<'a>>,
    pub ranks: RankSet,
    pub at: Option<Micros>,
    pub confidence: Confidence,
    /// It never exited by itself: after its error it waited in `MPI_Finalize`.
    pub is_finalizing: bool,
}

impl<'s, 'a> Culprit<'s, 'a> {
    fn of(parties: Vec<&'s Party<'a>>, confidence: Confidence) -> Option<Culprit<'s, 'a>> {
        let at = parties.iter().filter_map(|party| party.first).min().map(|(at, _)| at);
        let ranks = RankSet::union(parties.iter().map(|party| &party.group.ranks));
        (!parties.is_empty()).then_some(Culprit { parties, ranks, at, confidence, is_finalizing: false })
    }

    /// One rank of a group whose other ranks ended alike, but later.
    fn first_of(party: &'s Party<'a>, confidence: Confidence) -> Option<Culprit<'s, 'a>> {
        let (at, rank) = party.first?;
        Some(Culprit {
            parties: vec![party],
            ranks: RankSet::one(rank),
            at: Some(at),
            confidence,
            is_finalizing: false,
        })
    }
}

pub fn find<'s, 'a>(scene: &'s Scene<'a>) -> Option<Culprit<'s, 'a>> {
    let order = outside::order_to_end(scene)
        .into_iter()
        .chain(scene.step.ending.as_ref().and_then(|ending| ending.stopped_at))
        .min();
    // What ranks do once they are told to stop is no failure of theirs. The order is noted a moment after it is given.
    let is_before_order =
        |party: &&Party| order.is_none_or(|order| party.first.is_some_and(|(at, _)| at + SKEW < order));
    let candidates: Vec<&Party> = scene.parties.iter().filter(is_before_order).collect();
    let starved: Vec<&Party> = candidates.iter().copied().filter(|party| party.end == End::OutOfMemory).collect();
    let own = own_failure(scene, &candidates, order.is_some());
    let is_later = |culprit: &Culprit| {
        culprit.at.zip(own.as_ref().and_then(|own| own.at)).is_some_and(|(at, own)| at > own + TOGETHER)
    };
    let killed =
        killed_first(scene, &candidates).filter(|killed| own.as_ref().is_none_or(|own| comes_before(killed, own)));
    let stuck_after_error = || {
        let parties = scene.parties.iter().filter(|party| waiting::is_stuck_after_error(scene.step, party)).collect();
        let culprit = Culprit::of(parties, Confidence::Certain)?;
        Some(Culprit {
            ranks: waiting::finalizing_early(scene.step).common(&culprit.ranks),
            is_finalizing: true,
            ..culprit
        })
    };
    Culprit::of(starved, Confidence::Certain)
        .filter(|starved| !is_later(starved))
        .or_else(stuck_after_error)
        .or(killed)
        .or(own)
        .or_else(|| quit_early(scene, &candidates, order.is_some()))
}

fn has_spoken(party: &Party) -> bool {
    party.reason().is_some() || party.called_abort().is_some()
}

/// Ranks that crashed, gave up with an exit code, or said why before they were killed with the rest.
fn own_failure<'s, 'a>(
    scene: &'s Scene<'a>,
    candidates: &[&'s Party<'a>],
    was_ordered: bool,
) -> Option<Culprit<'s, 'a>> {
    let is_crash = |party: &Party| matches!(party.end, End::Faulted(number) if number != signal::ABORT);
    let is_own = |party: &&Party| match party.end {
        _ if is_crash(party) => true,
        End::Faulted(_) | End::Exited(_) => !party.is_victim(),
        End::Killed(_) | End::Vanished => has_spoken(party) && !party.is_victim() && !was_ordered,
        End::Running | End::Clean | End::OutOfMemory => false,
    };
    let mut own: Vec<&Party> = candidates.iter().copied().filter(is_own).collect();
    let head_start = |party: &Party| if is_crash(party) || has_spoken(party) { SKEW } else { 0 };
    own.sort_by_key(|party| party.first.map(|(at, _)| at.saturating_sub(head_start(party))));
    let first = *own.first()?;
    let code = |party: &Party| party.reason().or(party.called_abort()).map(|seen| seen.code.clone());
    let all_ended_alike =
        scene.parties.iter().all(|party| party.end == first.end) && !matches!(first.end, End::Killed(_));
    // Programs report a failure of all ranks through rank 0. Where another is the only one to speak, it is its own.
    let speaks_for_all = !has_spoken(first) || first.group.ranks.contains(0);
    let is_alike = |party: &&Party| {
        let is_soon = party.first.zip(first.first).is_none_or(|((at, _), (start, _))| at <= start + TOGETHER);
        let same_words = code(party) == code(first);
        (is_soon || all_ended_alike)
            && ((same_words && has_spoken(party)) || (party.end == first.end && (same_words || speaks_for_all)))
    };
    let mut culprit = Culprit::of(own.into_iter().filter(is_alike).collect(), Confidence::Certain)?;
    // Within one group, too, a rank may have failed long before the others.
    let deaths = culprit.parties.iter().flat_map(|party| party.group.deaths());
    let together: RankSet =
        deaths.filter(|(at, _)| culprit.at.is_none_or(|start| *at <= start + TOGETHER)).map(|(_, rank)| rank).collect();
    if !all_ended_alike && !together.is_empty() && !has_spoken(first) {
        culprit.ranks = together;
    }
    Some(culprit)
}

/// A rank that was killed, or vanished, before whatever then ended the others.
fn killed_first<'s, 'a>(scene: &'s Scene<'a>, candidates: &[&'s Party<'a>]) -> Option<Culprit<'s, 'a>> {
    let is_cut_short = |party: &Party| matches!(party.end, End::Killed(_) | End::Vanished);
    let silent = candidates.iter().copied().filter(|party| is_cut_short(party) && !party.is_victim());
    let party = silent.min_by_key(|party| party.first)?;
    let (at, rank) = party.first?;
    let next = |wanted: &dyn Fn(&Party) -> bool| {
        let deaths = scene.parties.iter().filter(|party| wanted(party)).flat_map(|party| party.group.deaths());
        deaths.filter(|death| death.1 != rank).map(|death| death.0).min()
    };
    let next_kill = next(&is_cut_short);
    let stands_alone = next_kill.is_none_or(|next| next > at + KILL_SPREAD);
    // The node that announces the kill of a step does so before it kills; the others at about the same time.
    let is_unannounced = outside::announcement(scene.step).is_some_and(|(announced, node)| {
        let margin = if node == party.node.name { 0 } else { SKEW };
        at + margin < announced && next_kill.is_none_or(|next| next + margin > announced)
    });
    let follows_quitter =
        next(&|party| party.end == End::Clean).is_some_and(|quit| quit < at) && is_minority_clean(scene);
    let has_launcher = scene.step.header.launch.launcher.is_some();
    let was_missed = scene.parties.iter().any(Party::is_victim)
        || outside::lost_by_pmix(scene.step).is_some()
        || outside::aborted_for_lost_peer(scene);
    let accused = heaviest(scene.launcher.iter().filter(|seen| !seen.ranks.is_empty()), weight::ABORT);
    let confidence = match party.end {
        // It may have ended well, and the launcher knows of a rank that did not.
        End::Vanished if accused.is_some_and(|seen| !seen.ranks.contains(rank)) => return None,
        // The kills are the launcher's answer to an early exit.
        _ if follows_quitter && (has_launcher || !(stands_alone || is_unannounced)) => return None,
        // With a single rank, or none left, a person may have killed the step.
        _ if next_kill.is_none() && outside::announcement(scene.step).is_some() && !is_unannounced && !was_missed => {
            return None;
        }
        End::Killed(_) if stands_alone => Confidence::Certain,
        _ if stands_alone || is_unannounced || outside::lost_by_pmix(scene.step) == Some(rank) => Confidence::Likely,
        // Somebody had to be first.
        End::Killed(signal::KILL) | End::Vanished if was_missed || has_launcher => Confidence::Likely,
        _ => return None,
    };
    Culprit::first_of(party, confidence)
}

/// Whether a kill came before another rank's own failure, and was not just the way in which that ended the step.
fn comes_before(killed: &Culprit, own: &Culprit) -> bool {
    let (Some(killed_at), Some(own_at)) = (killed.at, own.at) else { return false };
    let speaker = own.parties[0];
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

fn is_minority_clean(scene: &Scene) -> bool {
    let count = |clean: bool| {
        scene
            .parties
            .iter()
            .filter(|party| (party.end == End::Clean) == clean)
            .map(|party| party.group.ranks.len())
            .sum::<u64>()
    };
    count(true) <= count(false)
}

/// Ranks that exited with 0 while the others still needed them. Ranks that have finalized look the same, so it takes
/// a sign from the others: they wait in MPI, they lost a peer, or they were killed for no other reason.
fn quit_early<'s, 'a>(
    scene: &'s Scene<'a>,
    candidates: &[&'s Party<'a>],
    was_ordered: bool,
) -> Option<Culprit<'s, 'a>> {
    let others = || scene.parties.iter().filter(|party| party.end != End::Clean);
    let next = others().filter_map(|party| party.first).min().map(|(at, _)| at);
    let is_early = |party: &&Party| {
        party.end == End::Clean && party.first.is_some_and(|(at, _)| next.is_none_or(|next| at < next + SKEW))
    };
    let mut quitters: Vec<&Party> = candidates.iter().copied().filter(is_early).collect();
    quitters.sort_by_key(|party| !has_spoken(party));
    let was_missed = waiting::is_stuck(scene.step) || (!was_ordered && others().any(|party| party.is_victim()));
    let were_killed = !was_ordered && next.is_some() && is_minority_clean(scene);
    let confidence = if was_missed || outside::lost_by_pmix(scene.step).is_some() {
        Confidence::Certain
    } else {
        Confidence::Likely
    };
    Culprit::of(quitters, confidence)
        .filter(|_| scene.step.uses_mpi() && others().next().is_some() && (was_missed || were_killed))
}
