//! How the ranks ended, as a map and a timeline whose size does not grow with the job's.

use std::collections::{BTreeMap, HashSet};

use mpi_check_analysis::diagnose::silent_nodes;
use mpi_check_model::hostlist;
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::{Exit, RankStatus, Record};
use mpi_check_model::text::count;
use mpi_check_model::verdict::Verdict;
use mpi_check_protocol::Micros;

use super::{Block, Lane, Tone};
use crate::render::step::describe_status;

/// Up to so many nodes are drawn rank by rank. Of more, each is one square, and only the most telling are spelt out.
const ALL_NODES: usize = 16;
const TELLING_NODES: usize = 6;
/// Beyond these a square stands for several.
const NODE_SQUARES: usize = 2048;
const RANK_SQUARES: usize = 256;
const MOST_STATUSES: usize = 12;
const SLICES: usize = 120;
/// A shorter timeline would draw ranks that ended together far apart.
const LEAST_SPAN: Micros = 10_000;

struct Rank<'a> {
    number: u32,
    node: &'a str,
    tone: Tone,
    status: RankStatus,
    ended: Option<Micros>,
}

pub struct Ranks<'a> {
    step: &'a Record,
    /// Node by node.
    ranks: Vec<Rank<'a>>,
}

impl<'a> Ranks<'a> {
    pub fn of(step: &'a Record, verdict: &Verdict, is_running: bool) -> Ranks<'a> {
        let mut ranks = Vec::new();
        for node in &step.nodes {
            let start = ranks.len();
            for group in &node.groups {
                let tone = match group.status.real_exit() {
                    None if is_running => Tone::Running,
                    None | Some(Exit::Unknown) => Tone::Unknown,
                    Some(Exit::Code(0)) => Tone::Ok,
                    Some(Exit::Signal(libc::SIGKILL | libc::SIGTERM)) if !group.status.out_of_memory => Tone::Killed,
                    Some(_) => Tone::Failed,
                };
                ranks.extend(group.ranks.iter().enumerate().map(|(index, number)| {
                    let is_cause = verdict.cause.as_ref().is_some_and(|cause| cause.ranks.contains(number));
                    let ended = group.lives.get(index).and_then(|life| life.ended());
                    Rank {
                        number,
                        node: &node.name,
                        tone: if is_cause { Tone::Cause } else { tone },
                        status: group.status,
                        ended,
                    }
                }));
            }
            ranks[start..].sort_by_key(|rank| rank.number);
        }
        Ranks { step, ranks }
    }

    /// The ranks of each status, the most telling first.
    fn kinds(&self) -> Vec<(Tone, String, Vec<&Rank<'a>>)> {
        let mut kinds: BTreeMap<(Tone, String), Vec<&Rank>> = BTreeMap::new();
        for run in self.ranks.chunk_by(|a, b| (a.tone, a.status) == (b.tone, b.status)) {
            kinds.entry((run[0].tone, how(&run[0]))).or_default().extend(run);
        }
        kinds.into_iter().map(|((tone, how), ranks)| (tone, how, ranks)).collect()
    }

    fn after(&self, time: Micros) -> String {
        format!("{:.3} s", time.saturating_sub(self.step.header.started) as f64 / 1e6)
    }

    pub fn map(&self) -> Vec<Block> {
        if self.ranks.is_empty() {
            return Vec::new();
        }
        let by_node: Vec<&[Rank]> = self.ranks.chunk_by(|a, b| a.node == b.node).collect();
        let reported: HashSet<&str> = by_node.iter().map(|ranks| ranks[0].node).collect();
        let mut silent = silent_nodes(self.step);
        silent.retain(|node| !reported.contains(node.as_str()));
        let worst = |ranks: &[Rank]| ranks.iter().map(|rank| rank.tone).min().unwrap_or(Tone::Unknown);
        let row = |ranks: &&[Rank]| {
            let square = |ranks: &[Rank]| {
                let telling = ranks.iter().min_by_key(|rank| rank.tone).map(how).unwrap_or_default();
                (worst(ranks), format!("{}: {telling}", numbers(ranks).phrase()))
            };
            (ranks[0].node.to_owned(), ranks.chunks(ranks.len().div_ceil(RANK_SQUARES)).map(square).collect())
        };
        let mut blocks = vec![self.legend(&silent)];
        if by_node.len() <= ALL_NODES {
            blocks.push(Block::Map {
                caption: "Each row is a node, and each square a rank.".into(),
                rows: by_node.iter().map(row).collect(),
            });
            return blocks;
        }
        let mut nodes: Vec<(Tone, &str)> = by_node.iter().map(|ranks| (worst(ranks), ranks[0].node)).collect();
        nodes.extend(silent.iter().map(|node| (Tone::Unknown, node.as_str())));
        let each = nodes.len().div_ceil(NODE_SQUARES);
        let square = |nodes: &[(Tone, &str)]| {
            (
                nodes.iter().map(|node| node.0).min().unwrap_or(Tone::Unknown),
                hostlist::compress(nodes.iter().map(|node| node.1)),
            )
        };
        let mut telling = by_node.clone();
        telling.sort_by_cached_key(|ranks| (worst(ranks), ranks.iter().filter_map(|rank| rank.ended).min()));
        blocks.extend([
            Block::Map {
                caption: format!(
                    "All {} nodes. Each square is {}, in the colour of the most telling rank there.",
                    nodes.len(),
                    count(each as u64, "node")
                ),
                rows: vec![(String::new(), nodes.chunks(each).map(square).collect())],
            },
            Block::Map {
                caption: "The most telling nodes, rank by rank.".into(),
                rows: telling.iter().take(TELLING_NODES).map(row).collect(),
            },
        ]);
        blocks
    }

    fn legend(&self, silent: &[String]) -> Block {
        let row = |(tone, how, ranks): (Tone, String, Vec<&Rank>)| {
            let mut nodes: Vec<&str> = ranks.iter().map(|rank| rank.node).collect();
            nodes.dedup();
            let set = numbers(ranks.iter().copied());
            (tone, vec![how, set.len().to_string(), set.phrase(), hostlist::phrase(&nodes)])
        };
        let mut kinds = self.kinds();
        let rest = kinds.split_off(kinds.len().min(MOST_STATUSES));
        let other = rest
            .first()
            .map(|kind| (kind.0, "other ends".to_owned(), rest.iter().flat_map(|kind| kind.2.clone()).collect()));
        let mut rows: Vec<_> = kinds.into_iter().chain(other).map(row).collect();
        let missing = self.step.unreported_ranks();
        let cells = vec!["not reported".into(), missing.len().to_string(), missing.phrase(), hostlist::phrase(silent)];
        rows.extend((!missing.is_empty()).then_some((Tone::Unknown, cells)));
        Block::Table { headings: &["How they ended", "Count", "Ranks", "Nodes"], rows }
    }

    pub fn timeline(&self) -> Vec<Block> {
        let ends = || self.ranks.iter().filter_map(|rank| rank.ended);
        let Some((from, to)) = ends().min().zip(ends().max()) else { return Vec::new() };
        let to = to.max(from.saturating_add(LEAST_SPAN));
        let (mut lanes, mut rows) = (Vec::new(), Vec::new());
        for (tone, label, ranks) in self.kinds().into_iter().take(MOST_STATUSES) {
            let deaths = || ranks.iter().filter_map(|rank| Some((rank.ended?, rank.number, rank.node)));
            let Some(((first, rank, node), (last, ..))) = deaths().min().zip(deaths().max()) else { continue };
            let mut slices = vec![0; SLICES];
            deaths().for_each(|(at, ..)| {
                slices[((at - from) as f64 / (to - from).max(1) as f64 * (SLICES - 1) as f64) as usize] += 1
            });
            let cells = vec![label.clone(), self.after(first), format!("rank {rank} on {node}"), self.after(last)];
            rows.push((first, (tone, cells)));
            lanes.push((first, Lane { tone, label, slices }));
        }
        lanes.sort_by_key(|lane| lane.0);
        rows.sort_by_key(|row| row.0);
        vec![
            Block::Text("When the ranks ended, counted from the start of the step by each node's own clock.".into()),
            Block::Timeline {
                from: self.after(from),
                to: self.after(to),
                lanes: lanes.into_iter().map(|lane| lane.1).collect(),
            },
            Block::Table {
                headings: &["How they ended", "First", "Which", "Last"],
                rows: rows.into_iter().map(|row| row.1).collect(),
            },
        ]
    }
}

fn numbers<'r>(ranks: impl IntoIterator<Item = &'r Rank<'r>>) -> RankSet {
    ranks.into_iter().map(|rank| rank.number).collect()
}

fn how(rank: &Rank) -> String {
    match rank.tone {
        Tone::Cause => format!("{} (named in the verdict)", describe_status(rank.status)),
        Tone::Running => "still running".into(),
        _ => describe_status(rank.status),
    }
}
