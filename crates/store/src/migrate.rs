//! Opens records of format 1, which named a group's status "fate", and stored a series of snapshots and advice.

use mpi_check_model::Micros;
use mpi_check_model::frame::Frame;
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::{FORMAT, RankStatus, Record};
use mpi_check_model::sample::{RankGroup, Sample, Thread, Unreadable, call_path};
use serde::Deserialize;

/// The fields that format 2 no longer has.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Format1 {
    nodes: Vec<Node>,
    stacks: Vec<Snapshot>,
    crashes: Vec<Crash>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    groups: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    fate: RankStatus,
}

#[derive(Deserialize)]
struct Crash {
    no_core: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Snapshot {
    taken: Micros,
    groups: Vec<StackGroup>,
    unreadable: Vec<Unreadable>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StackGroup {
    ranks: RankSet,
    nodes: Vec<String>,
    frames: Vec<Frame>,
    digest: u32,
}

/// No release stored more snapshots than this.
const MOST_SNAPSHOTS: usize = 4;

/// Completes a record that was read from `bytes` as if they were of today's format.
pub fn from_format_1(record: &mut Record, bytes: &[u8]) -> serde_json::Result<()> {
    let old: Format1 = serde_json::from_slice(bytes)?;
    record.format = FORMAT;
    let groups = record.nodes.iter_mut().flat_map(|node| &mut node.groups);
    groups.zip(old.nodes.iter().flat_map(|node| &node.groups)).for_each(|(group, old)| group.status = old.fate);
    record.crashes.iter_mut().zip(old.crashes).for_each(|(crash, old)| crash.core_is_missing = old.no_core.is_some());
    record.samples = sample(&old.stacks[old.stacks.len().saturating_sub(MOST_SNAPSHOTS)..]).into_iter().collect();
    Ok(())
}

fn sample(series: &[Snapshot]) -> Option<Sample> {
    let last = series.last()?;
    let group = |old: &StackGroup| RankGroup {
        ranks: old.ranks.clone(),
        nodes: old.nodes.clone(),
        threads: vec![Thread { frames: old.frames.clone(), ..Thread::default() }],
        still_for: still_for(old, series).unwrap_or(0),
        digest: old.digest,
        ..RankGroup::default()
    };
    let groups = last.groups.iter().map(group).collect();
    Some(Sample { taken: last.taken, groups, unreadable: last.unreadable.clone(), ..Sample::default() })
}

/// The longest time for which the callers' variables stayed the same, if the ranks were at one place throughout.
fn still_for(group: &StackGroup, series: &[Snapshot]) -> Option<Micros> {
    let seen = |snapshot: &Snapshot| {
        let same = snapshot.groups.iter().find(|other| other.ranks == group.ranks)?;
        (call_path(&same.frames) == call_path(&group.frames)).then_some((snapshot.taken, same.digest))
    };
    let seen: Vec<(Micros, u32)> = series.iter().map(seen).collect::<Option<_>>()?;
    seen.chunk_by(|a, b| a.1 == b.1).map(|run| run[run.len() - 1].0.saturating_sub(run[0].0)).max()
}
