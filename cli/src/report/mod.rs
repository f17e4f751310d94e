//! A report for support staff. It is plain data first, so that redaction and escaping each happen in one place.

mod content;
pub mod html;
pub mod markdown;
mod profile;
mod profile_html;
mod ranks;
mod usage;
mod wait_graph;

use mpi_check_model::profile::{Flame, Part};
use mpi_check_model::verdict::Outcome;

pub use content::compose;

pub struct Report {
    pub title: String,
    pub headline: String,
    pub outcome: Outcome,
    pub sections: Vec<Section>,
}

pub struct Section {
    pub heading: &'static str,
    pub blocks: Vec<Block>,
}

pub enum Block {
    Text(String),
    /// A label, and what it says.
    Facts(Vec<(&'static str, String)>),
    /// Each row stands for a status, and shows its colour.
    Table {
        headings: &'static [&'static str],
        rows: Vec<(Tone, Vec<String>)>,
    },
    /// Output, a stack or a command. A long one that few will want starts folded.
    Quote {
        caption: String,
        text: String,
        is_folded: bool,
    },
    /// Rows of coloured squares, each row with a label and each square with its own description.
    Map {
        caption: String,
        rows: Vec<(String, Vec<(Tone, String)>)>,
    },
    /// Who waits for whom.
    Graph(Vec<Waiter>),
    Timeline {
        from: String,
        to: String,
        lanes: Vec<Lane>,
    },
    /// Lines over time. `top` and `end` label the ends of the axes.
    Plot {
        caption: String,
        top: String,
        end: String,
        lines: Vec<Line>,
    },
    /// Each with its label.
    Bars(Vec<(String, Stack)>),
    /// One for each slice of the time until `end`.
    Columns {
        end: String,
        columns: Vec<Stack>,
    },
    Flame(Flame),
}

/// The shares of computing, MPI, file I/O and the rest.
pub type Stack = [f32; 4];

pub struct Waiter {
    pub title: String,
    pub place: String,
    pub is_odd: bool,
    /// Others of the same graph.
    pub waits_for: Vec<usize>,
}

pub struct Line {
    pub label: String,
    /// From 0 to 1 on both axes.
    pub points: Vec<(f32, f32)>,
}

/// How many ranks of one status ended in each slice of time.
pub struct Lane {
    pub tone: Tone,
    pub label: String,
    pub slices: Vec<u32>,
}

/// The kinds of status, the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Cause,
    Failed,
    Unknown,
    Killed,
    Running,
    Ok,
    /// No status, but a part of the time.
    Part(Part),
    /// A row without a colour.
    Plain,
}

impl Report {
    /// Passes every text that is not our own through `change`.
    pub fn rewrite(&mut self, mut change: impl FnMut(&str) -> String) {
        let mut texts = vec![&mut self.title, &mut self.headline];
        for block in self.sections.iter_mut().flat_map(|section| &mut section.blocks) {
            match block {
                Block::Text(text) => texts.push(text),
                Block::Facts(facts) => texts.extend(facts.iter_mut().map(|(_, text)| text)),
                Block::Table { rows, .. } => texts.extend(rows.iter_mut().flat_map(|(_, cells)| cells)),
                Block::Quote { caption, text, .. } => texts.extend([caption, text]),
                Block::Graph(waiters) => texts.extend(waiters.iter_mut().map(|waiter| &mut waiter.place)),
                Block::Map { rows, .. } => {
                    for (label, squares) in rows {
                        texts.extend(squares.iter_mut().map(|(_, text)| text).chain([label]));
                    }
                }
                Block::Flame(root) => {
                    let mut waiting = vec![root];
                    while let Some(Flame { name, callees, .. }) = waiting.pop() {
                        texts.push(name);
                        waiting.extend(callees);
                    }
                }
                Block::Timeline { .. } | Block::Plot { .. } | Block::Bars(_) | Block::Columns { .. } => {}
            }
        }
        texts.into_iter().for_each(|text| *text = change(text));
    }
}
