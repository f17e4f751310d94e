//! Where the time goes, in figures and pictures.

use std::time::Duration;

use mpi_check_analysis::slowness;
use mpi_check_model::profile::{Hotspots, Part, Profile, Shares, Split};
use mpi_check_model::record::Record;
use mpi_check_model::text::{clipped, duration, percent};
use mpi_check_model::usage::{RankUsage, Usage};

use super::{Block, Stack, Tone};
use crate::render::profile::{call, facts, widest_uncertainty};

const MOST_COLUMNS: u64 = 30;
/// A column from fewer would be mostly chance.
const COLUMN_SAMPLES: u64 = 40;
const MOST_ROWS: usize = 8;
const BARS_AT_EACH_END: usize = 3;

pub fn blocks(step: &Record) -> Vec<Block> {
    let Some(profile) = slowness::profile(step) else { return Vec::new() };
    let bar = |label: String, shares: &Shares| {
        let stack = [shares.compute.unwrap_or(0.0), shares.mpi.unwrap_or(0.0), shares.io, shares.other];
        (format!("{} (±{})", clipped(&label, 32), percent(widest_uncertainty(shares))), stack)
    };
    let mut groups = Vec::from_iter(profile.ranks.iter().filter(|_| profile.ranks.len() > 1));
    let caption = (groups.len() > 2 * BARS_AT_EACH_END).then(|| {
        groups.drain(BARS_AT_EACH_END..groups.len() - BARS_AT_EACH_END);
        Block::Text("All ranks, and below them those with the least and the most time in MPI".into())
    });
    let groups = groups.into_iter().map(|it| bar(it.ranks.phrase(), &it.shares));
    let bars = Block::Bars([bar("all ranks".into(), &profile.shares)].into_iter().chain(groups).collect());
    let flame = Hotspots::pool(step.usage.iter().map(|usage| &usage.hotspots)).flame;
    let flame = (profile.shares.compute.is_some() && flame.weight > 0).then_some(Block::Flame(flame));
    let mut facts = facts(&profile);
    // The table has these.
    facts.retain(|(label, _)| !["Hottest", "In MPI"].contains(label));
    [Some(Block::Facts(facts)), caption, Some(bars), over_time(step, &profile), table(&profile), flame]
        .into_iter()
        .flatten()
        .collect()
}

fn table(profile: &Profile) -> Option<Block> {
    let functions = profile.functions.iter().map(|it| (Part::Compute, it.share, it.uncertainty, it.name.clone()));
    let calls = profile.calls.iter().map(|it| (Part::of_call(&it.call), it.share, it.uncertainty, call(it)));
    let files = profile.files.iter().map(|it| (Part::Io, it.share, it.uncertainty, it.path.clone()));
    let row = |(part, share, uncertainty, name)| {
        (Tone::Part(part), vec![percent(share), format!("±{}", percent(uncertainty)), name])
    };
    let rows = functions.take(MOST_ROWS).chain(calls.take(MOST_ROWS)).chain(files.take(MOST_ROWS)).map(row);
    let rows = Some(Vec::from_iter(rows)).filter(|rows| !rows.is_empty())?;
    Some(Block::Table { headings: &["Share", "Within", "Function, MPI call or file"], rows })
}

fn over_time(step: &Record, profile: &Profile) -> Option<Block> {
    let end = step.usage.iter().filter_map(|usage| usage.times.last().copied()).reduce(f32::max)?.clamp(0.1, 1e12);
    let count = Some((profile.shares.samples / COLUMN_SAMPLES).min(MOST_COLUMNS)).filter(|&count| count > 1)?;
    let until = |column: u64| {
        let time = end * column as f32 / count as f32;
        Split::sum(step.rank_usage().map(|(usage, group)| (split_at(usage, group, time), group.ranks.len() as f64)))
    };
    let edges = Vec::from_iter((0..=count).map(until));
    let column = |edges: &[Split]| -> Stack {
        let split = edges[1].since(&edges[0]);
        let other = [Part::OpenMp, Part::Asleep, Part::Unknown].map(|part| split.share(part)).iter().sum();
        [split.share(Part::Compute), split.share(Part::Mpi), split.share(Part::Io), other]
    };
    Some(Block::Columns {
        end: duration(Duration::from_secs_f32(end)),
        columns: edges.windows(2).map(column).collect(),
    })
}

/// Between two points of the series, time is taken to pass evenly.
fn split_at(usage: &Usage, group: &RankUsage, time: f32) -> Split {
    let mut before = (0.0, Split::default());
    for (&then, &split) in usage.times.iter().zip(&group.splits) {
        if then > time {
            let part = f64::from((time - before.0) / (then - before.0));
            return Split::sum([(before.1, 1.0 - part), (split, part)]);
        }
        before = (then, split);
    }
    before.1
}
