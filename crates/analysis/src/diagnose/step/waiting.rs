//! Ranks that only wait inside MPI: when to sample their stacks, and what those show.

use mpi_check_model::code::Code;
use mpi_check_model::observation::{Observation, Role};
use mpi_check_model::program::Fit;
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::Record;
use mpi_check_model::verdict::Confidence;
use mpi_check_model::{Micros, SECOND};

use super::group::{End, RankGroup, is_survivable};
use super::hang;
use super::ranks::ParsedStep;
use super::sampled::{all_are_stuck, dead_when_sampled, unseen_ranks};
use crate::causes::{Property, weight};
use crate::logs::Signatures;
use crate::stacks::{Activity, Assessment, Doubt, Missing, Snapshot, StackGroup};
use crate::{launch, stacks};

/// A rank of PyTorch that came before the first one sleeps for up to 90 s until it tries again to connect.
const LONG_RENDEZVOUS: Micros = 100 * SECOND;

/// Why a running step deserves a sample of its stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    /// Error-like text alone proves nothing.
    PrintedError,
    /// The network has given up, which no job survives.
    FabricError,
    RankGone,
    /// The only sign that is worth a warning where stacks cannot be taken.
    RankDiedBySignal,
}

/// Whether a running rank's output is reason to sample it.
pub fn is_alarming(seen: &Observation) -> bool {
    seen.role == Role::Cause && seen.weight >= weight::TRANSPORT
}

fn is_fatal_to_fabric(parsed: &ParsedStep, seen: &Observation) -> bool {
    is_alarming(seen) && parsed.signatures.catalogue().has(seen.code, Property::BreaksFabric)
}

pub fn has_stalled_on_error(parsed: &ParsedStep) -> bool {
    let is_stuck = is_stuck(parsed);
    parsed
        .printed()
        .any(|seen| is_fatal_to_fabric(parsed, seen) || (is_stuck && is_alarming(seen) && !is_survivable(seen)))
}

/// `None` too where the ranks are no one world, and so cannot wait for each other.
pub fn suspicion(step: &Record, signatures: &Signatures) -> Option<Suspicion> {
    let runs_alone = step
        .mpi()
        .filter(|_| !step.is_training())
        .zip(step.header.launch.pmi.as_deref())
        .is_some_and(|(mpi, pmi)| pmi == "none" || mpi.fit(pmi) == Fit::Alone);
    if step.workload().is_none()
        || runs_alone
        || step.ranks_where(|group| group.status.real_exit().is_none()).is_empty()
    {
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
    let of_text = printed
        .map(|seen| if is_fatal_to_fabric(&parsed, seen) { Suspicion::FabricError } else { Suspicion::PrintedError });
    parsed.groups.iter().filter_map(of_end).chain(of_text).max()
}

/// Whether a running step stands still.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standstill {
    Moving,
    /// Some living rank was not seen.
    Unknown,
    /// Worth telling, but it may yet go on.
    Waiting,
    /// Every thread waits in MPI, and nothing can wake it: in a deadlock, or for a rank that is gone.
    Hopeless,
}

/// Judges the record's samples, which must be fresh.
pub fn standstill(step: &Record, signatures: &Signatures) -> Standstill {
    let is_at_rest = || Snapshot::of(&step.samples).is_some_and(|snapshot| snapshot.still_for() > 0);
    match judge_samples(step, signatures) {
        found if !step.is_training() => found,
        // Its collectives have timeouts of their own, and its launcher may start it anew.
        Standstill::Hopeless => Standstill::Waiting,
        Standstill::Moving if step.has_failed_rank() && is_at_rest() => Standstill::Waiting,
        Standstill::Moving if step.has_failed_rank() => Standstill::Unknown,
        found => found,
    }
}

fn judge_samples(step: &Record, signatures: &Signatures) -> Standstill {
    let suspicion = suspicion(step, signatures);
    let at_least_told = |found| if suspicion == Some(Suspicion::FabricError) { Standstill::Waiting } else { found };
    let Some(snapshot) = Snapshot::of(&step.samples).filter(|snapshot| unseen_ranks(step, snapshot).is_empty()) else {
        return at_least_told(Standstill::Unknown);
    };
    if snapshot.groups.is_empty() && suspicion == Some(Suspicion::RankDiedBySignal) {
        return Standstill::Waiting;
    }
    let missing = match suspicion {
        Some(Suspicion::RankDiedBySignal | Suspicion::RankGone) if step.has_failed_rank() => Missing::Failed,
        // Ranks leave MPI_Finalize one by one.
        _ if snapshot.groups.iter().all(StackGroup::is_finalizing) => Missing::Nobody,
        Some(Suspicion::RankDiedBySignal | Suspicion::RankGone) => Missing::Finished,
        // An error that a rank has outlived proves nothing. It is only why the stacks were sampled before `hang_after`.
        Some(_) if !early_in_finalize(&snapshot).is_empty() => Missing::Finished,
        _ => Missing::Nobody,
    };
    let doubt = snapshot.doubt(missing);
    let may_be_meant = doubt.is_some_and(Doubt::is_programs_own);
    match (missing, doubt) {
        (Missing::Failed | Missing::Finished, None) => return Standstill::Hopeless,
        (Missing::Failed, _) if all_are_stuck(step, &snapshot) => return Standstill::Waiting,
        (Missing::Finished, _) if all_are_stuck(step, &snapshot) && !may_be_meant => return Standstill::Waiting,
        _ => {}
    }
    // After an error, a standstill is told at once.
    let is_due = snapshot.is_overdue() || (suspicion == Some(Suspicion::PrintedError) && !may_be_meant);
    match assess(step, &snapshot, signatures) {
        Assessment::Deadlock(Confidence::Certain) => Standstill::Hopeless,
        Assessment::Deadlock(Confidence::Likely) if is_due => Standstill::Waiting,
        Assessment::Straggler { confidence: Confidence::Likely, .. }
        | Assessment::FileSystem
        | Assessment::NoProgress
            if snapshot.is_overdue() =>
        {
            Standstill::Waiting
        }
        Assessment::Unknown => at_least_told(Standstill::Unknown),
        _ => at_least_told(Standstill::Moving),
    }
}

/// What the stacks show, given that the ranks of a sound training launch may take a while to meet.
fn assess(step: &Record, snapshot: &Snapshot, signatures: &Signatures) -> Assessment {
    let may_yet_meet = || {
        let prevents_meeting = |seen: &Observation| signatures.catalogue().has(seen.code, Property::PreventsMeeting);
        snapshot.still_for() < LONG_RENDEZVOUS
            && snapshot.groups.iter().any(|group| stacks::waits_to_meet(&group.frames))
            && !launch::judge_step(step).iter().any(prevents_meeting)
    };
    match stacks::assess(snapshot) {
        Assessment::Deadlock(_) if may_yet_meet() => Assessment::Deadlock(Confidence::Possible),
        found => found,
    }
}

/// Whether every rank that lived when the samples were taken stayed inside MPI.
pub fn is_stuck(parsed: &ParsedStep) -> bool {
    parsed.snapshot.as_ref().is_some_and(|snapshot| all_are_stuck(parsed.step, snapshot))
}

/// The ranks in `MPI_Finalize` while others wait in another call.
fn early_in_finalize(snapshot: &Snapshot) -> RankSet {
    let others_wait = !snapshot.groups.iter().all(StackGroup::is_finalizing);
    snapshot.ranks_where(|group| others_wait && group.is_finalizing())
}

/// The ranks that went on to `MPI_Finalize` while all others wait for them, as Python's do after an error.
pub fn finalizing_early(parsed: &ParsedStep) -> RankSet {
    let step = parsed.step;
    let all_lived = |snapshot: &Snapshot| dead_when_sampled(step, snapshot).is_empty();
    let snapshot = parsed.snapshot.as_ref().filter(|snapshot| snapshot.groups.iter().any(StackGroup::is_finalizing));
    snapshot.filter(|it| all_are_stuck(step, it) && all_lived(it)).map(early_in_finalize).unwrap_or_default()
}

/// Where most of the working ranks were.
pub fn work(parsed: &ParsedStep) -> Option<String> {
    let working = parsed.snapshot.as_ref()?.groups.iter().filter(|group| {
        group.activity == Activity::Computing
            || (group.still_for == 0 && matches!(group.activity, Activity::Sleeping | Activity::InFileSystem))
    });
    stacks::place(&working.max_by_key(|group| group.ranks.len())?.frames)
}

/// Any job may reach its time limit while one rank pauses for a moment, and does then need more time.
pub fn outlasts_a_pause(parsed: &ParsedStep, hang: &Observation) -> bool {
    const PAUSE_SECONDS: u64 = 10;
    [Code::Deadlock, Code::RankStopped].contains(&hang.code)
        || hang.still_seconds >= Some(PAUSE_SECONDS)
        || parsed.snapshot.as_ref().is_some_and(Snapshot::is_overdue)
}

/// Why the ranks stand still, where none has failed.
pub fn cause(parsed: &ParsedStep, is_running: bool) -> Option<Observation> {
    let snapshot = parsed.snapshot.as_ref().filter(|snapshot| unseen_ranks(parsed.step, snapshot).is_empty())?;
    hang::observe(parsed.step, snapshot, assess(parsed.step, snapshot, parsed.signatures), is_running)
}
