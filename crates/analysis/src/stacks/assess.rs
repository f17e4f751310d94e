//! Tells a deadlock from a straggler and from computing, by comparing snapshots.

use mpi_check_model::rankset::RankSet;
use mpi_check_model::snapshot::{Snapshot, StackGroup};
use mpi_check_model::verdict::Confidence;

use crate::stacks::frame::FrameExt;
use crate::stacks::snapshot::{SnapshotExt, StackGroupExt};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assessment {
    /// Every rank stayed in the same MPI call. Never certain: a long transfer, or a loop of one call, looks the same.
    Deadlock(Confidence),
    /// These ranks worked throughout, while at least as many stayed in the same MPI call. The groups say where.
    Straggler { ranks: RankSet, groups: Vec<StackGroup> },
    /// Ranks work, or move from one MPI call to the next.
    Computing,
    /// There were too few snapshots, or the ranks that could not be read would decide it.
    Unknown,
}

/// The ranks that stayed in one and the same MPI call through all the snapshots, of which it takes two.
pub fn stuck(samples: &[Snapshot]) -> RankSet {
    staying(samples, |then, now| then.digest == now.digest)
}

/// The ranks that were at the same place inside MPI in every snapshot, though perhaps not in the same call of it.
pub fn parked(samples: &[Snapshot]) -> RankSet {
    staying(samples, |_, _| true)
}

fn staying(samples: &[Snapshot], is_same_call: impl Fn(&StackGroup, &StackGroup) -> bool) -> RankSet {
    let [earlier @ .., last] = samples else { return RankSet::default() };
    last.ranks_where(|group| {
        let same = |other: &StackGroup| {
            other.ranks == group.ranks && is_same_call(other, group) && other.path() == group.path()
        };
        !earlier.is_empty() && group.activity().is_waiting() && earlier.iter().all(|then| then.groups.iter().any(same))
    })
}

/// Judges snapshots of all of a job's ranks, oldest first. Three, over a second or more, are enough.
pub fn assess(samples: &[Snapshot]) -> Assessment {
    let [first, .., last] = samples else { return Assessment::Unknown };
    let stuck = stuck(samples);
    let seen = last.ranks_where(|_| true);
    let moving = seen.without(&stuck);
    let all_were_read =
        samples.iter().all(|sample| sample.unreadable.is_empty() && sample.ranks_where(|_| true) == seen);
    if moving.is_empty() {
        if seen.is_empty() || !all_were_read {
            return Assessment::Unknown;
        }
        // Ranks that are all in one collective call have no one to wait for, and are more likely moving data.
        let collective = |group: &StackGroup| {
            let call = group.frames[0].mpi_name().unwrap_or_default();
            !["send", "recv", "probe", "wait", "test"].iter().any(|part| call.contains(part))
        };
        let together = last.groups.len() == 1 && collective(&last.groups[0]);
        let watched = samples.len() >= 3 && last.taken.saturating_sub(first.taken) >= 1_000_000;
        return Assessment::Deadlock(if watched && !together { Confidence::Likely } else { Confidence::Possible });
    }
    if moving.len() <= stuck.len() && samples.iter().all(|sample| sample.working() == moving) {
        let groups = last.groups.iter().filter(|group| !group.activity().is_waiting()).cloned().collect();
        return Assessment::Straggler { ranks: moving, groups };
    }
    // A node that missed a sample changes the groups, although nothing moved.
    if all_were_read || !last.working().is_empty() { Assessment::Computing } else { Assessment::Unknown }
}

#[cfg(test)]
mod tests {
    use super::super::snapshot::sample;
    use super::*;

    const RECV: &str = "PMPI_Recv@libmpi.so.12 main@app";
    const REDUCE: &str = "PMPI_Allreduce@libmpi.so.12 main@app";
    const WORK: &str = "solve@app main@app";

    fn steady(stacks: &[&str]) -> [Snapshot; 3] {
        [0, 1, 2].map(|seconds| sample(seconds, 0, stacks))
    }

    #[test]
    fn ranks_that_stay_in_their_calls_are_a_deadlock() {
        assert_eq!(assess(&steady(&[RECV, REDUCE])), Assessment::Deadlock(Confidence::Likely));
        assert_eq!(assess(&steady(&[RECV, RECV])[..2]), Assessment::Deadlock(Confidence::Possible));
        assert_eq!(assess(&steady(&[REDUCE, REDUCE])), Assessment::Deadlock(Confidence::Possible));
    }

    #[test]
    fn any_movement_is_no_deadlock() {
        let mut looping = steady(&[REDUCE, REDUCE]);
        looping[1].groups[0].digest += 1;
        assert_eq!(assess(&looping), Assessment::Computing);
        assert_eq!(assess(&[sample(0, 0, &[RECV, REDUCE]), sample(1, 0, &[REDUCE, RECV])]), Assessment::Computing);
        assert_eq!(assess(&steady(&[RECV, WORK, WORK])), Assessment::Computing);
    }

    #[test]
    fn the_few_that_work_while_the_rest_wait_are_stragglers() {
        let samples = steady(&[REDUCE, WORK, REDUCE]);
        let groups = samples[2].groups[..1].to_vec();
        assert_eq!(assess(&samples), Assessment::Straggler { ranks: RankSet::one(1), groups });
    }

    #[test]
    fn missing_evidence_is_unknown() {
        assert_eq!(assess(&steady(&[RECV, ""])), Assessment::Unknown);
        assert_eq!(assess(&steady(&[RECV, RECV])[..1]), Assessment::Unknown);
        assert_eq!(assess(&[sample(0, 0, &[RECV]), sample(1, 0, &[RECV, RECV])]), Assessment::Unknown);
    }
}
