//! Ranks that only wait inside MPI: when to look at their stacks, and what those show.

use mpi_check_model::hostlist;
use mpi_check_model::observation::{Observation, Role};
use mpi_check_model::program::Fit;
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::Record;
use mpi_check_model::snapshot::StackGroup;
use mpi_check_model::verdict::{Confidence, Evidence};

use super::ranks::{End, ParsedStep, RankGroup};
use crate::diagnose::weight;
use crate::logs::Signatures;
use crate::stacks;
use crate::stacks::{Activity, Assessment, StackGroupExt};

/// Why a running step deserves a look at its stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    /// Error-like text alone proves nothing.
    PrintedError,
    /// The network has given up, which no job survives.
    FabricError,
    RankGone,
    /// The only sign that is enough where stacks cannot be taken.
    RankDiedBySignal,
}

/// Whether a running rank's output is reason to look at it.
pub fn is_alarming(seen: &Observation) -> bool {
    seen.role == Role::Cause && seen.weight >= weight::TRANSPORT
}

fn is_fatal_to_fabric(seen: &Observation) -> bool {
    is_alarming(seen) && ["dapl-failed", "fabric-error", "ranks-unreachable"].contains(&seen.code.as_str())
}

pub fn has_stalled_on_error(parsed: &ParsedStep) -> bool {
    let is_stuck = is_stuck(parsed.step);
    parsed.printed().any(|seen| is_fatal_to_fabric(seen) || (is_stuck && is_alarming(seen)))
}

/// `None` too where the ranks are no one world, and so cannot wait for each other.
pub fn suspicion(step: &Record, signatures: &Signatures) -> Option<Suspicion> {
    let runs_alone = step
        .mpi()
        .zip(step.header.launch.pmi.as_deref())
        .is_some_and(|(mpi, pmi)| pmi == "none" || mpi.fit(pmi) == Fit::Alone);
    if !step.uses_mpi() || runs_alone || step.ranks_where(|group| group.status.real_exit().is_none()).is_empty() {
        return None;
    }
    let parsed = ParsedStep::new(step, signatures);
    let of_end = |group: &RankGroup| match group.end {
        // A script that outlives its failed program may yet start another.
        _ if group.recorded.status.exit.is_none() => None,
        End::Running => None,
        End::Faulted(_) | End::Killed(_) | End::OutOfMemory => Some(Suspicion::RankDiedBySignal),
        End::Clean | End::Exited(_) | End::Vanished => Some(Suspicion::RankGone),
    };
    let printed = parsed.printed().filter(|seen| is_alarming(seen));
    let of_text =
        printed.map(|seen| if is_fatal_to_fabric(seen) { Suspicion::FabricError } else { Suspicion::PrintedError });
    parsed.groups.iter().filter_map(of_end).chain(of_text).max()
}

/// Whether every rank that lived when the stacks were taken stayed in one and the same MPI call.
pub fn is_stuck(step: &Record) -> bool {
    let Some(last) = step.stacks.last() else { return false };
    // Intel MPI changes its callers' stack now and then while it waits. After a rank's failure, one pair of samples
    // in the same call is enough to tell that from a loop, which is in another call each time.
    let has_failure =
        step.groups().any(|(_, group)| group.status.is_failure() && group.deaths().any(|(at, _)| at < last.taken));
    let once_still = RankSet::union(&step.stacks.windows(2).map(stacks::stuck).collect::<Vec<_>>());
    let stuck =
        if has_failure { stacks::parked(&step.stacks).common(&once_still) } else { stacks::stuck(&step.stacks) };
    let ended_before = step.groups().flat_map(|(_, group)| group.deaths()).filter(|(at, _)| *at < last.taken);
    let living = RankSet::union([&step.ranks_where(|_| true), &step.unreported_ranks()])
        .without(&ended_before.map(|(_, rank)| rank).collect());
    !stuck.is_empty() && living.without(&stuck).is_empty()
}

/// Whether `strict` may end the step: the ranks wait for one that is gone, or that has given up and is finalizing.
pub fn is_hopeless(step: &Record, suspicion: Suspicion) -> bool {
    let nothing_was_read = step.stacks.last().is_some_and(|last| last.groups.is_empty() && !last.unreadable.is_empty());
    match suspicion {
        Suspicion::RankDiedBySignal => is_stuck(step) || nothing_was_read,
        Suspicion::RankGone => is_stuck(step),
        Suspicion::PrintedError | Suspicion::FabricError => is_stuck(step) && !finalizing_early(step).is_empty(),
    }
}

/// The ranks in `MPI_Finalize` while others wait in another call.
pub fn finalizing_early(step: &Record) -> RankSet {
    let groups = step.stacks.last().map_or(&[][..], |last| &last.groups);
    let (finalizing, others): (Vec<&StackGroup>, Vec<_>) =
        groups.iter().partition(|group| group.activity() == Activity::Finalizing);
    RankSet::union(finalizing.iter().filter(|_| !others.is_empty()).map(|group| &group.ranks))
}

/// A rank that printed its error and went on to `MPI_Finalize`, as Python does, never exits.
pub fn is_stuck_after_error(step: &Record, group: &RankGroup) -> bool {
    let has_spoken = group.reason().is_some() || !group.recorded.stderr.is_empty() || !step.launcher_output.is_empty();
    let others_live = || {
        step.groups()
            .flat_map(|(_, group)| group.deaths())
            .all(|(at, _)| step.stacks.iter().all(|sample| sample.taken < at))
    };
    has_spoken
        && !step.stacks.is_empty()
        && !group.recorded.ranks.common(&finalizing_early(step)).is_empty()
        && is_stuck(step)
        && others_live()
}

/// The MPI call in which most ranks wait.
pub fn call(step: &Record) -> Option<String> {
    let waiting = step.stacks.last()?.groups.iter().filter(|group| group.activity().is_waiting());
    let most = waiting.max_by_key(|group| (group.activity() != Activity::Finalizing, group.ranks.len()))?;
    Some(match most.activity() {
        Activity::Waiting(Some(call)) => call,
        Activity::Initializing => "MPI_Init".into(),
        Activity::Finalizing => "MPI_Finalize".into(),
        _ => "MPI".into(),
    })
}

/// Where most of the working ranks were.
pub fn work(step: &Record) -> Option<String> {
    let working = step.stacks.last()?.groups.iter().filter(|group| !group.activity().is_waiting());
    stacks::place(&working.max_by_key(|group| group.ranks.len())?.frames)
}

/// A deadlock or a straggler, where no rank has failed.
pub fn cause(step: &Record) -> Option<Observation> {
    const SHOWN: usize = 4;
    let groups = &step.stacks.last()?.groups;
    let mut seen = match stacks::assess(&step.stacks) {
        Assessment::Deadlock(confidence) => {
            Observation::new("deadlock", Role::Cause, confidence, "all ranks wait inside MPI, and none of them moves")
        }
        Assessment::Straggler { ranks, groups } => {
            let nodes: Vec<String> = groups.into_iter().flat_map(|group| group.nodes).collect();
            let summary = format!(
                "the other ranks wait in {} for {} on {}",
                call(step)?,
                ranks.phrase(),
                hostlist::phrase(&nodes)
            );
            Observation { ranks, nodes, ..Observation::new("straggler", Role::Cause, Confidence::Possible, summary) }
        }
        Assessment::Computing | Assessment::Unknown => return None,
    };
    let place = |group: &StackGroup| Some((group.ranks.phrase(), stacks::place(&group.frames)?));
    for (ranks, place) in groups.iter().filter_map(place).take(SHOWN) {
        seen.details.push(format!("{ranks}: {place}"));
    }
    let span = step.stacks.last()?.taken.saturating_sub(step.stacks.first()?.taken) as f64 / 1e6;
    seen.evidence.push(Evidence {
        source: "the ranks' stacks".into(),
        text: format!("{} samples over {span:.1} s", step.stacks.len()),
    });
    Some(seen)
}
