//! Tells a deadlock from a straggler and from computing.

use mpi_check_model::rankset::RankSet;
use mpi_check_model::verdict::Confidence;
use mpi_check_model::{Micros, SECOND};

use super::activity::Activity;
use super::call::{is_collective, reaches_outside};
use super::snapshot::{Snapshot, StackGroup};
use super::training::waits_for_device;

/// Bytes a second. A node's file system client and daemons chatter less than this.
const BUSY_FABRIC: u64 = 1 << 20;
/// Healthy ranks are often in one call, or asleep, for less than these.
const LONG_CALL: Micros = SECOND;
const LONG_SLEEP: Micros = 2 * SECOND;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assessment {
    /// Every rank stayed inside MPI. It is certain once that has lasted `hang_after`, and nothing can wake them.
    Deadlock(Confidence),
    /// The other ranks stayed inside MPI. It is likely where these sleep or are stuck in the file system, and only
    /// possible where they compute.
    Straggler { ranks: RankSet, confidence: Confidence },
    /// Ranks work, move from one MPI call to the next, or are suspended; or all sleep, and nobody waits.
    Computing,
    /// The ranks that could not be read would decide it.
    Unknown,
}

/// Judges a snapshot of all of a step's living ranks.
pub fn assess(snapshot: &Snapshot) -> Assessment {
    let groups = &snapshot.groups;
    let (stuck, others) = (snapshot.ranks_where(StackGroup::is_stuck), snapshot.ranks_where(|group| !group.is_stuck()));
    let is_at_rest = |group: &StackGroup| group.still_for > 0 && group.activity > Activity::Computing;
    if groups.iter().all(is_at_rest) && (groups.is_empty() || !snapshot.unreadable.is_empty()) {
        return Assessment::Unknown;
    }
    let is_passing = |group: &StackGroup| group.activity.waits_in_mpi() && !group.is_stuck();
    if stuck.is_empty() || groups.iter().any(|group| is_passing(group) || group.activity == Activity::Suspended) {
        return Assessment::Computing;
    }
    if others.is_empty() {
        return Assessment::Deadlock(deadlock_confidence(snapshot));
    }
    if groups.iter().all(is_at_rest) {
        let has_lasted = snapshot.still_for() >= LONG_SLEEP || snapshot.is_overdue();
        let confidence =
            if has_lasted && !snapshot.has_outside_peers { Confidence::Likely } else { Confidence::Possible };
        return Assessment::Straggler { ranks: others, confidence };
    }
    match others.len() <= stuck.len() {
        true => Assessment::Straggler { ranks: others, confidence: Confidence::Possible },
        false => Assessment::Computing,
    }
}

fn deadlock_confidence(snapshot: &Snapshot) -> Confidence {
    let groups = &snapshot.groups;
    let any = |wanted: &dyn Fn(&StackGroup) -> bool| groups.iter().any(wanted);
    let does_io = any(&|group| group.call.as_ref().is_some_and(|call| call.starts_with("MPI_File_")));
    // Ranks that are all in one collective call have no one to wait for, and may be moving data where we cannot see.
    let is_one_collective =
        groups[0].call.as_deref().is_some_and(is_collective) && !any(&|group| group.call != groups[0].call);
    let may_move_data = does_io || is_one_collective || any(&|group| group.activity == Activity::Polling);
    let is_fabric_busy = snapshot.fabric_rate >= BUSY_FABRIC;
    let is_brief = !snapshot.is_overdue() && snapshot.still_for() < if may_move_data { LONG_SLEEP } else { LONG_CALL };
    let awaits_outsider =
        snapshot.has_outside_peers || any(&|group| group.call.as_deref().is_some_and(reaches_outside));
    // The GPU may be at work.
    let awaits_device = any(&|group| waits_for_device(&group.frames));
    if is_brief || awaits_outsider || awaits_device || (may_move_data && is_fabric_busy) {
        return Confidence::Possible;
    }
    let may_end = any(&|group| !group.is_proven || group.may_wake || group.call.is_none() || group.is_initializing());
    if may_end || may_move_data || is_fabric_busy || !snapshot.is_overdue() {
        return Confidence::Likely;
    }
    Confidence::Certain
}

#[cfg(test)]
mod tests {
    use mpi_check_model::sample::Sample;
    use mpi_check_model::verdict::Confidence::*;

    use super::super::testing::sample;
    use super::Assessment::*;
    use super::*;

    const RECV: &str = "PMPI_Recv@libmpi.so.12 main@app";
    const REDUCE: &str = "PMPI_Allreduce@libmpi.so.12 main@app";
    const WORK: &str = "solve@app main@app";
    const NAP: &str = "S pause@libc.so.6 main@app";

    fn assessed(sample: Sample) -> Assessment {
        assess(&Snapshot::of(&[sample]).unwrap())
    }

    #[test]
    fn a_deadlock_is_certain_only_when_nothing_can_end_it() {
        let deadlock = sample(120, &[RECV, REDUCE]);
        assert_eq!(assessed(deadlock.clone()), Deadlock(Certain));
        let mut unproven = deadlock.clone();
        unproven.groups[0].threads[0].has_breakpoint = false;
        for doubtful in [
            unproven,
            Sample { hang_after: None, ..deadlock.clone() },
            Sample { fabric_rate: 1 << 30, ..deadlock.clone() },
            sample(119, &[RECV, REDUCE]),
            sample(120, &[REDUCE, REDUCE]),
            sample(120, &[RECV, "PMPI_Test@libmpi.so.12 main@app"]),
            sample(120, &[RECV, "PMPI_Init@libmpi.so.12 main@app"]),
            sample(120, &[RECV, "PMPI_File_open@libmpi.so.12 main@app"]),
            sample(120, &[RECV, "?@libmpi.so.12 main@app"]),
            sample(120, &[RECV, &format!("{RECV} | S sleep@libc.so.6 timer@app")]),
        ] {
            assert_eq!(assessed(doubtful.clone()), Deadlock(Likely), "{doubtful:?}");
        }
        assert_eq!(assessed(Sample { has_outside_peers: true, ..deadlock }), Deadlock(Possible));
        assert_eq!(assessed(Sample { fabric_rate: 1 << 30, ..sample(120, &[REDUCE, REDUCE]) }), Deadlock(Possible));
        assert_eq!(assessed(sample(1, &[REDUCE, REDUCE])), Deadlock(Possible));
    }

    #[test]
    fn any_movement_is_no_hang() {
        let suspended = format!("T {RECV}");
        for moving in [
            sample(0, &[RECV, REDUCE]),
            sample(120, &[RECV, WORK, WORK]),
            sample(120, &[NAP, NAP]),
            sample(120, &[RECV, &suspended]),
        ] {
            assert_eq!(assessed(moving), Computing);
        }
    }

    #[test]
    fn a_straggler_that_computes_is_only_possibly_one() {
        let straggler = |confidence| Straggler { ranks: RankSet::one(1), confidence };
        assert_eq!(assessed(sample(120, &[REDUCE, WORK, REDUCE])), straggler(Possible));
        assert_eq!(assessed(sample(120, &[REDUCE, NAP, REDUCE])), straggler(Likely));
        assert_eq!(assessed(sample(120, &[REDUCE, "D read@libc.so.6 main@app"])), straggler(Likely));
    }

    #[test]
    fn missing_evidence_is_unknown() {
        assert_eq!([sample(120, &[RECV, ""]), sample(120, &[""])].map(assessed), [Unknown, Unknown]);
    }
}
