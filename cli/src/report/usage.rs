//! What the ranks used, in figures and pictures.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use mpi_check_model::profile::{Part, Split};
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::Record;
use mpi_check_model::text::{duration, size};
use mpi_check_model::usage::{RankUsage, Usage};

use super::{Block, Line, Tone};
use crate::render::usage;

const MOST_LINES: usize = 6;
const MOST_CPUS: usize = 1024;
const MOST_NODES: usize = 8;
/// A share from fewer samples than this would be mostly chance.
const LEAST_SAMPLES: f64 = 16.0;

pub fn blocks(step: &Record) -> Vec<Block> {
    if step.usage.is_empty() {
        return Vec::new();
    }
    let rows = usage::rows(step).into_iter().map(|cells| (Tone::Plain, cells)).collect();
    let groups = extremes(usage::groups(step));
    let memory = plot("Each rank's own memory", &groups, memory, |top| size((top as u64) << 20));
    let waiting = plot("Each rank's time in MPI", &groups, waiting, |_| "100%".into());
    [Some(Block::Table { headings: usage::HEADINGS, rows }), memory, waiting, Some(cores(step))]
        .into_iter()
        .flatten()
        .collect()
}

/// Both plots show the same ranks in the same order, so that each keeps its colour: those with the most and the least
/// memory and waiting.
fn extremes<'a>(mut groups: Vec<(&'a Usage, &'a RankUsage)>) -> Vec<(&'a Usage, &'a RankUsage)> {
    let figures: [fn(&RankUsage) -> f32; 4] = [
        |it| it.peak_memory as f32,
        |it| -it.waiting().map_or(1.0, |(_, share)| share),
        |it| it.waiting().map_or(0.0, |(_, share)| share),
        |it| -(it.peak_memory as f32),
    ];
    let mut shown = Vec::new();
    for figure in figures.iter().cycle().take(MOST_LINES) {
        let most = (0..groups.len()).max_by(|&a, &b| figure(groups[a].1).total_cmp(&figure(groups[b].1)));
        shown.extend(most.map(|at| groups.swap_remove(at)));
    }
    shown.sort_by_key(|(_, group)| group.ranks.first());
    shown
}

type Points = Vec<(f32, f32)>;

/// With the value at the top of the plot.
fn memory(usage: &Usage, group: &RankUsage) -> (Points, f32) {
    let points = usage.times.iter().zip(&group.memory).filter(|(_, used)| **used > 0);
    (points.map(|(&time, &used)| (time, used as f32)).collect(), group.memory.iter().copied().max().unwrap_or(0) as f32)
}

fn waiting(usage: &Usage, group: &RankUsage) -> (Points, f32) {
    let Some((samples, _)) = group.waiting() else { return (Vec::new(), 1.0) };
    let least = group.split().total() * LEAST_SAMPLES / (f64::from(samples) * group.ranks.len() as f64);
    let (mut points, mut from) = (Vec::new(), (0.0, Split::default()));
    for (&time, &split) in usage.times.iter().zip(&group.splits) {
        let since = split.since(&from.1);
        if since.total() >= least {
            points.extend([from.0, time].map(|time| (time, since.share(Part::Mpi))));
            from = (time, split);
        }
    }
    (points, 1.0)
}

fn plot(
    caption: &str,
    groups: &[(&Usage, &RankUsage)],
    series: fn(&Usage, &RankUsage) -> (Points, f32),
    label: fn(f32) -> String,
) -> Option<Block> {
    let all = Vec::from_iter(groups.iter().map(|(usage, group)| (group.ranks.phrase(), series(usage, group))));
    let top =
        all.iter().filter(|(_, (points, _))| points.len() > 1).map(|(_, (_, top))| *top).reduce(f32::max)?.max(1.0);
    let end = groups.iter().filter_map(|(usage, _)| usage.times.last().copied()).reduce(f32::max)?.clamp(0.1, 1e12);
    let line = |(label, (points, _)): (String, (Points, f32))| Line {
        label,
        points: points.into_iter().map(|(time, value)| (time / end, value / top)).collect(),
    };
    let (top, end) = (label(top), duration(Duration::from_secs_f32(end)));
    Some(Block::Plot { caption: caption.into(), top, end, lines: all.into_iter().map(line).collect() })
}

fn cores(step: &Record) -> Block {
    let row = |usage: &Usage| {
        let crowded = crowded_cpus(usage);
        let square = |cpu: u32| {
            let bound = usage.binding.iter().filter(|(_, cpus)| cpus.contains(cpu));
            let ranks: RankSet = bound.map(|(rank, _)| *rank).collect();
            match ranks.is_empty() {
                true => (Tone::Killed, format!("CPU {cpu}: no rank")),
                false => (
                    if crowded.contains(&cpu) { Tone::Cause } else { Tone::Ok },
                    format!("CPU {cpu}: {}", ranks.phrase()),
                ),
            }
        };
        (usage.nodes.first().cloned().unwrap_or_default(), usage.allowed.iter().take(MOST_CPUS).map(square).collect())
    };
    let mut nodes = Vec::from_iter(&step.usage);
    nodes.sort_by_cached_key(|usage| {
        (crowded_cpus(usage).is_empty(), usage.groups.first().map(|group| group.ranks.first()))
    });
    let which = if nodes.len() > MOST_NODES {
        format!(", on {MOST_NODES} of its nodes, crowded ones first")
    } else {
        String::new()
    };
    let caption = format!(
        "The CPUs that the step may use{which}: green has a rank to itself or less, red has more, and grey has none."
    );
    Block::Map { caption, rows: nodes.into_iter().take(MOST_NODES).map(row).collect() }
}

/// Each rank's load is spread evenly over its CPUs.
fn crowded_cpus(usage: &Usage) -> HashSet<u32> {
    let mut loads: HashMap<u32, f32> = HashMap::new();
    for (_, cpus) in &usage.binding {
        cpus.iter().take(MOST_CPUS).for_each(|cpu| *loads.entry(cpu).or_default() += 1.0 / cpus.len() as f32);
    }
    loads.into_iter().filter(|(_, load)| *load > 1.01).map(|(cpu, _)| cpu).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_whose_ranks_share_a_cpu_is_drawn_however_many_come_before_it() {
        let node = |number: u32| Usage {
            nodes: vec![format!("n{number}")],
            allowed: [0, 1].into_iter().collect(),
            binding: vec![(2 * number, RankSet::one(0)), (2 * number + 1, RankSet::one(u32::from(number != 30)))],
            ..Usage::default()
        };
        let step = Record { usage: (0..40).map(node).collect(), ..Record::default() };
        let Block::Map { rows, .. } = cores(&step) else { panic!("no map") };
        let tones = Vec::from_iter(rows[0].1.iter().map(|(tone, _)| *tone));
        assert!(rows[0].0 == "n30" && tones == [Tone::Cause, Tone::Killed]);
    }
}
