//! All ranks' stacks at one moment, grouped by call path.

use std::collections::BTreeMap;

use mpi_check_model::frame::Frame;
use mpi_check_model::rankset::RankSet;
use mpi_check_model::snapshot::{Snapshot, StackGroup, Unreadable};

use super::activity::{mpi_call, telling_thread};
use super::{Activity, Thread, activity, mpi_entry};

/// The innermost frames that a group keeps.
const MAX_FRAMES: usize = 48;

/// One rank's threads, the main one first, or why they could not be read.
pub struct RankStack {
    pub rank: u32,
    pub threads: Result<Vec<Thread>, String>,
}

/// A node's snapshot, of ranks from `first` on, with stacks as [`super::frame::frames`] takes them.
#[cfg(test)]
pub(super) fn sample(seconds: u64, first: u32, stacks: &[&str]) -> Snapshot {
    let stack = |(rank, text): (u32, &&str)| {
        let thread = Thread { frames: super::frame::frames(text), running: true, digest: 1 };
        RankStack { rank, threads: if text.is_empty() { Err("denied".into()) } else { Ok(vec![thread]) } }
    };
    Snapshot::of_node(seconds * 1_000_000, &format!("n{first}"), (first..).zip(stacks).map(stack))
}

/// What a group of ranks does.
pub trait StackGroupExt {
    fn activity(&self) -> Activity;
    /// What ranks must share to be one group. Where exactly they are in the innermost function is chance.
    fn path(&self) -> Vec<(Option<String>, u64)>;
    fn of(rank: u32, node: &str, thread: Thread) -> StackGroup;
}

impl StackGroupExt for StackGroup {
    fn activity(&self) -> Activity {
        activity(&self.frames)
    }

    fn path(&self) -> Vec<(Option<String>, u64)> {
        let step = |(depth, frame): (usize, &Frame)| {
            (frame.function.clone().or_else(|| frame.module.clone()), if depth == 0 { 0 } else { frame.offset })
        };
        self.frames.iter().enumerate().map(step).collect()
    }

    fn of(rank: u32, node: &str, thread: Thread) -> StackGroup {
        let Thread { mut frames, digest, .. } = thread;
        if let Some(entry) = mpi_entry(&frames).filter(|_| activity(&frames).is_waiting()) {
            frames[entry] =
                Frame { function: mpi_call(&frames), module: frames[entry].module.take(), ..Frame::default() };
            frames.drain(..entry);
        }
        frames.truncate(MAX_FRAMES);
        StackGroup { ranks: RankSet::one(rank), nodes: vec![node.to_owned()], frames, digest }
    }
}

/// Makes and reads snapshots.
pub trait SnapshotExt {
    fn of_node(taken: u64, node: &str, stacks: impl IntoIterator<Item = RankStack>) -> Snapshot;
    /// Joins the snapshots that different nodes took at about the same time.
    fn merge(parts: impl IntoIterator<Item = Snapshot>) -> Snapshot;
    fn working(&self) -> RankSet;
    fn ranks_where(&self, wanted: impl Fn(&StackGroup) -> bool) -> RankSet;
}

impl SnapshotExt for Snapshot {
    fn of_node(taken: u64, node: &str, stacks: impl IntoIterator<Item = RankStack>) -> Snapshot {
        let mut ungrouped = Snapshot { taken, ..Snapshot::default() };
        for RankStack { rank, threads } in stacks {
            match threads.and_then(|threads| telling_thread(threads).ok_or_else(|| "it has ended".to_owned())) {
                Ok(thread) => ungrouped.groups.push(StackGroup::of(rank, node, thread)),
                Err(why) => ungrouped.unreadable.push(Unreadable { ranks: RankSet::one(rank), why }),
            }
        }
        Snapshot::merge([ungrouped])
    }

    fn merge(parts: impl IntoIterator<Item = Snapshot>) -> Snapshot {
        let mut taken = 0;
        let mut paths: BTreeMap<_, (StackGroup, Vec<RankSet>)> = BTreeMap::new();
        let mut reasons: BTreeMap<String, Vec<RankSet>> = BTreeMap::new();
        for part in parts {
            taken = taken.max(part.taken);
            for group in part.groups {
                let (joined, ranks) = paths
                    .entry(group.path())
                    .or_insert_with(|| (StackGroup { frames: group.frames, ..StackGroup::default() }, Vec::new()));
                joined.nodes.extend(group.nodes);
                joined.digest = joined.digest.wrapping_add(group.digest);
                ranks.push(group.ranks);
            }
            part.unreadable
                .into_iter()
                .for_each(|Unreadable { ranks, why }| reasons.entry(why).or_default().push(ranks));
        }
        let finish = |(mut group, ranks): (StackGroup, Vec<RankSet>)| {
            group.nodes.sort_unstable();
            group.nodes.dedup();
            StackGroup { ranks: RankSet::union(&ranks), ..group }
        };
        let mut groups: Vec<StackGroup> = paths.into_values().map(finish).collect();
        groups.sort_by_cached_key(|group| (group.ranks.len(), group.activity().is_waiting(), group.ranks.first()));
        let unreadable = reasons.into_iter().map(|(why, ranks)| Unreadable { ranks: RankSet::union(&ranks), why });
        Snapshot { taken, groups, unreadable: unreadable.collect() }
    }

    fn working(&self) -> RankSet {
        self.ranks_where(|group| !group.activity().is_waiting())
    }

    fn ranks_where(&self, wanted: impl Fn(&StackGroup) -> bool) -> RankSet {
        RankSet::union(self.groups.iter().filter(|group| wanted(group)).map(|group| &group.ranks))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_in_one_call_are_one_group_and_the_odd_one_is_first() {
        let polling = "poll@libc.so.6 PMPI_Recv@libmpi.so.40 main@app";
        let spinning = "opal_progress@libopen-pal.so.40 ?@mca_pml_ob1.so MPI_Recv@libmpi.so.40 main@app";
        let all = Snapshot::merge([sample(1, 0, &[polling, spinning, ""]), sample(2, 3, &[spinning, "main@app"])]);
        let groups: Vec<_> = all.groups.iter().map(|g| (g.ranks.to_string(), g.nodes.len(), g.activity())).collect();
        let receiving = Activity::Waiting(Some("MPI_Recv".into()));
        assert_eq!(groups, [("4".into(), 1, Activity::Working), ("0-1,3".into(), 2, receiving)]);
        assert_eq!(all.unreadable, [Unreadable { ranks: RankSet::one(2), why: "denied".into() }]);
        assert_eq!(serde_json::from_str::<Snapshot>(&serde_json::to_string(&all).unwrap()).unwrap(), all);
    }
}
