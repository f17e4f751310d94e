//! Completes a node's report with its ranks' output, and gives each worker its own lines of its launcher's.

use mpi_check_analysis::inspect::training::rank_of_line;
use mpi_check_host::process::Pid;
use mpi_check_host::process::output::file_tail;
use mpi_check_model::record::{Node, NodeReport, RankReport, last_lines, output_share};
use mpi_check_model::text::is_our_line;
use mpi_check_protocol::TAIL_BYTES;

use super::hardware::Evidence;
use super::rank::{RankDraft, Role};

pub struct Draft {
    pub report: NodeReport,
    pub ranks: Vec<RankDraft>,
    pub evidence: Evidence,
    /// If not, it only completes a record that another node has begun.
    pub is_wanted: bool,
}

impl Draft {
    pub fn complete(self) -> NodeReport {
        let Draft { mut report, mut ranks, evidence, .. } = self;
        evidence.add_to(&mut report.node);
        for RankDraft { report, files, bytes, replaced, .. } in &mut ranks {
            // Both streams go to that file, and it is a launcher's errors that are shared out.
            if replaced.is_some() && files[1].is_none() && report.stderr.is_empty() {
                files.swap(0, 1);
            }
            for (text, file) in [&mut report.stdout, &mut report.stderr].into_iter().zip(files) {
                text.extend(file.as_ref().map(|file| file_tail(file, *bytes)));
            }
        }
        (0..ranks.len()).for_each(|index| share_out(&mut ranks, index));
        let (nodes, has_failed) =
            (report.header.launch.nodes.unwrap_or(1), ranks.iter().any(|rank| rank.report.status.is_failure()));
        let launchers = ranks.iter().filter(|rank| rank.role == Role::Launcher && has_failed);
        let output: String = launchers.map(|launcher| launcher.report.stderr.as_str()).collect();
        report.launcher_output = last_lines(&output, output_share(nodes) / 4).to_owned();
        ranks.retain(|rank| !matches!(rank.role, Role::Launcher | Role::Worker { is_replaced: true, .. }));
        report.node.groups =
            Node::group(nodes, &ranks.into_iter().map(|rank| rank.report).collect::<Vec<RankReport>>());
        report
    }
}

fn share_out(ranks: &mut [RankDraft], index: usize) {
    let Some(replaced) = ranks[index].replaced.take() else { return };
    let (text, mut rest) = (std::mem::take(&mut ranks[index].report.stderr), String::new());
    for line in last_attempt(&text, &replaced).split_inclusive('\n').filter(|line| !is_our_line(line)) {
        let is_its = |rank: &&mut RankDraft, named: u32| matches!(rank.role, Role::Worker { launcher, label, is_replaced: false, .. } if (launcher, label) == (index, named));
        let worker = rank_of_line(line).and_then(|named| ranks.iter_mut().find(|rank| is_its(rank, named)));
        worker.map_or(&mut rest, |worker| &mut worker.report.stderr).push_str(line);
    }
    for worker in ranks.iter_mut().filter(|rank| matches!(rank.role, Role::Worker { .. })) {
        worker.report.stderr = last_lines(&worker.report.stderr, TAIL_BYTES).to_owned();
    }
    ranks[index].report.stderr = rest;
}

/// A launcher names the pids of the workers that it ends, and that is the last of their attempt.
fn last_attempt<'t>(text: &'t str, replaced: &[Pid]) -> &'t str {
    let mentions = replaced.iter().flat_map(|pid| [format!("(pid: {pid})"), format!("process {pid} ")]);
    let last = mentions.filter_map(|mention| text.rfind(&mention)).max();
    last.map_or(text, |at| text[at..].split_once('\n').map_or("", |(_, rest)| rest))
}
