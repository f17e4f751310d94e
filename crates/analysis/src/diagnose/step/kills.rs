//! Tells a rank that was killed, or vanished, from the ranks that Slurm or the launcher killed afterwards.

use mpi_check_model::rankset::RankSet;
use mpi_check_model::verdict::Confidence;

use super::culprit::Culprit;
use super::group::{End, RankGroup};
use super::ranks::ParsedStep;
use super::time::{self, DYING, Lead, NOTICE, Phase, TOGETHER};
use super::{signal, silent_abort, witness};

/// `candidates` are in the order of their deaths.
pub fn first<'s, 'a>(parsed: &'s ParsedStep<'a>, candidates: &[&'s RankGroup<'a>]) -> Option<Culprit<'s, 'a>> {
    // A rank that cannot be loaded is gone before it is seen, and its launcher then kills all that are.
    if parsed.launcher.iter().any(|seen| witness::is_of_unloaded_rank(parsed.step, seen)) {
        return None;
    }
    let mut silent = candidates.to_vec();
    silent.retain(|group| group.end.is_cut_short() && !group.is_victim() && group.death.is_some());
    // Whatever a victim reacted to, it was no kill that came later.
    let first_victim = parsed.groups.iter().filter(|group| group.is_victim()).find_map(RankGroup::died);
    let is_late = |group: &RankGroup| {
        // A launcher answers the victim's own exit with SIGTERM at once, as does Slurm under `srun -K`.
        let may_be_answered = parsed.has_launcher() || parsed.phase(group) > Some(Phase::Before);
        let margin = if may_be_answered && group.end == End::Killed(signal::TERMINATE) { 0 } else { TOGETHER };
        first_victim.zip(group.died()).is_some_and(|(a, b)| a.probably_leads(b, margin))
    };
    silent.retain(|group| parsed.is_named(&group.recorded.ranks) || !is_late(group));
    let named = parsed.witness.as_ref().and_then(|witness| {
        let group = *silent.iter().find(|group| group.recorded.ranks.contains(witness.rank))?;
        if witness.tells_own_failure(group.end) {
            return None;
        }
        let neighbours: Vec<_> = parsed.groups.iter().filter(|it| it.node.name == group.node.name).collect();
        let leads_its_node = || one_of(&neighbours, 0, Confidence::Likely).and_then(|it| it.ranks.only());
        (witness.is_sure() || leads_its_node() == Some(witness.rank))
            .then(|| Culprit::of_rank(group, witness.rank, Confidence::Likely))
    });
    // A launcher kills the others for the rank that it names, and they may die sooner than that one.
    let another = parsed.groups.iter().find(|group| parsed.is_named(&group.recorded.ranks));
    let is_no_answer = |killed: &Culprit| {
        another.is_none_or(|it| killed.died.zip(it.died()).is_some_and(|(own, its)| own.probably_leads(its, DYING)))
    };
    let culprit = singled_out(parsed, &silent).or(named).or_else(|| by_order(parsed, &silent).filter(is_no_answer))?;
    Some(Culprit { was_killed: true, ..culprit })
}

/// A kill that cannot have been Slurm's. A launcher's own kills have no time on record, so there nothing shows that.
fn singled_out<'s, 'a>(parsed: &'s ParsedStep<'a>, silent: &[&'s RankGroup<'a>]) -> Option<Culprit<'s, 'a>> {
    let timeline = &parsed.timeline;
    let was_terminated = parsed.groups.iter().any(|group| match group.end {
        End::Killed(signal::TERMINATE) => true,
        End::Clean | End::Exited(_) => !group.is_victim() && !group.has_aborted && group.was_signalled(),
        _ => false,
    });
    let mut others = parsed.groups.iter().filter(|group| group.end.is_cut_short());
    let is_only_kill = others.next().is_some_and(|only| only.recorded.ranks.len() == 1) && others.next().is_none();
    let proof = |group: &RankGroup| match timeline.order_to_teardown(group) {
        _ if parsed.has_launcher() => Lead::No,
        Some(order) if order.phase == Phase::Before && (order.is_proven || parsed.was_outlived(group)) => Lead::Proven,
        // Slurm's teardown starts with SIGTERM and sends SIGKILL only seconds later.
        Some(_) if was_terminated && matches!(group.end, End::Killed(number) if number != signal::TERMINATE) => {
            match timeline.outlived_sigterm(group) {
                Lead::No if !group.was_signalled() => Lead::Proven,
                Lead::No | Lead::Improbable => Lead::Probable,
                _ => Lead::No,
            }
        }
        None if parsed.was_outlived(group) || (is_only_kill && parsed.step.nodes_have_finished()) => Lead::Proven,
        _ => Lead::No,
    };
    let best = silent.iter().map(|group| proof(group)).max().filter(|&best| best >= Lead::Probable)?;
    let suspects: Vec<&RankGroup> = silent.iter().copied().filter(|group| proof(group) == best).collect();
    let is_certain = best == Lead::Proven && suspects.len() == 1 && suspects[0].end != End::Vanished;
    one_of(&suspects, 0, if is_certain { Confidence::Certain } else { Confidence::Likely })
}

/// Where only the order of the deaths is left to go by.
fn by_order<'s, 'a>(parsed: &'s ParsedStep<'a>, silent: &[&'s RankGroup<'a>]) -> Option<Culprit<'s, 'a>> {
    let phase = |group: &RankGroup| parsed.phase(group);
    let was_missed = parsed.has_victims || silent_abort::aborted_for_lost_peer(parsed);
    let mut leaders = silent.to_vec();
    leaders.retain(|group| group.death.is_some_and(|death| death.leads_its_node));
    let in_phase = |wanted| Vec::from_iter(leaders.iter().copied().filter(|group| phase(group) == wanted));
    let first = *silent.first()?;
    // That a rank is gone, and no more, does not show that it failed.
    let confidence = if first.end == End::Vanished && !was_missed { Confidence::Possible } else { Confidence::Likely };
    let is_far_ahead = || {
        let deaths = parsed.groups.iter().filter(|group| group.end.is_cut_short()).flat_map(RankGroup::deaths);
        let mut others = deaths.filter(|(_, rank)| first.death.is_some_and(|death| death.rank != *rank));
        others.all(|(time, _)| first.died().is_some_and(|died| died.probably_leads(time, NOTICE)))
    };
    if parsed.has_launcher() {
        let is_launchers =
            first.end == End::Killed(signal::TERMINATE) || silent_abort::has_launcher_left_in_silence(parsed);
        return one_of(silent, 0, confidence).filter(|_| !is_launchers || is_far_ahead());
    }
    if phase(first).is_none() {
        return one_of(silent, 0, confidence).filter(|_| was_missed || is_far_ahead());
    }
    let before = one_of(&in_phase(Some(Phase::Before)), 0, confidence);
    if before.is_some() || !was_missed || parsed.timeline.began_with_slurms_kill {
        return before;
    }
    // Peers on a node that `scancel` reaches later also notice a loss, but not before the teardown has begun.
    let has_reacted = parsed.groups.iter().any(|group| group.is_victim() && phase(group) < Some(Phase::After));
    one_of(&in_phase(Some(Phase::During)), NOTICE, confidence).or_else(|| {
        // A rank closes its sockets before it is dead, and on a busy node Slurm's kills can overtake it.
        let all = Culprit::of(silent.to_vec(), confidence)?;
        (has_reacted || silent_abort::has_ended_for_lost_peer(parsed))
            .then(|| Culprit { is_one_of: all.ranks.len() > 1, ..all })
    })
}

/// The ranks among these groups that may have died first.
fn one_of<'s, 'a>(groups: &[&'s RankGroup<'a>], margin: u64, confidence: Confidence) -> Option<Culprit<'s, 'a>> {
    // One node's deaths are in order even where the nodes' are not.
    let leaders = || groups.iter().flat_map(|&group| time::earliest(move || group.deaths(), 0));
    let ranks: RankSet = time::earliest(leaders, margin).map(|(_, rank)| rank).collect();
    let groups =
        groups.iter().copied().filter(|group| group.death.is_some_and(|death| ranks.contains(death.rank))).collect();
    Some(Culprit { is_one_of: ranks.len() > 1, ranks, ..Culprit::of(groups, confidence)? })
}
