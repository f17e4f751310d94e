//! Makes large stores for `bench/cost`, through the writer that watchers and supervisors use.
//!
//! ```text
//! fill_store STORE TEMPLATE failed|ok NODES   one step of 128 ranks on each node, as job 1
//! fill_store STORE TEMPLATE jobs COUNT        that many small jobs
//! ```
//!
//! TEMPLATE is the record of a real step, which lends its program, libraries and variables.

use std::error::Error;
use std::path::Path;

use mpi_check_core::record::{Ending, Exit, Fate, Life, Node, RankReport, Step, StepKey, Store};
use mpi_check_protocol::SECOND;

const RANKS_PER_NODE: u32 = 128;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, template, kind, count] = arguments.as_slice() else {
        return Err("see the top of fill_store.rs".into());
    };
    let store = Store::new(Some(Path::new(folder)), Path::new(""), rustix::process::getuid().as_raw());
    let template = Step::parse(Path::new(template), &std::fs::read(template)?)?;
    let count: u32 = count.parse()?;
    if kind != "jobs" {
        return large_step(&store, &template, count, kind == "failed");
    }
    for job in 1..=count {
        let key = StepKey { job: job.to_string(), ..template.key.clone() };
        store.finish(&key, &Step { key: key.clone(), ..template.clone() })?;
    }
    Ok(())
}

fn large_step(store: &Store, template: &Step, nodes: u32, fails: bool) -> Result<(), Box<dyn Error>> {
    let key = StepKey { job: "1".into(), ..template.key.clone() };
    let mut header = Step { key: key.clone(), nodes: Vec::new(), ending: None, ..template.clone() };
    (header.launch.tasks, header.launch.nodes) = (Some(nodes * RANKS_PER_NODE), Some(nodes));
    header.job.step_nodes = Some(format!("n[1-{nodes}]"));
    let (setup, culprit) = (template.nodes[0].groups[0].setup, nodes * RANKS_PER_NODE / 2 + 5);
    let report = |rank: u32| {
        let (exit, lived, stderr) = match fails {
            true if rank == culprit => (Exit::Signal(11), 40 * SECOND, String::new()),
            true => (
                Exit::Signal(9),
                41 * SECOND + u64::from(rank),
                format!("[{rank}] readv failed: Connection reset by peer (104)\n"),
            ),
            false => (Exit::Code(0), 41 * SECOND, String::new()),
        };
        let life = Life(1_000_000 + rank, template.started, template.started + lived);
        RankReport {
            rank,
            setup,
            fate: Fate { exit: Some(exit), ..Fate::default() },
            life,
            stdout: format!("rank {rank} is ready\n"),
            stderr,
        }
    };
    for index in 0..nodes {
        let ranks: Vec<RankReport> = (index * RANKS_PER_NODE..(index + 1) * RANKS_PER_NODE).map(report).collect();
        let node = Node {
            name: format!("n{}", index + 1),
            complete: true,
            groups: Node::group(nodes, &ranks),
            ..Node::default()
        };
        store.write_part(&Step { supervised: false, nodes: vec![node], ..header.clone() }, &format!("n{index}"), 1)?;
    }
    let mut step = store.merge_parts(&key, Some(header))?.ok_or("no parts were written")?;
    step.ending = Some(Ending {
        at: template.started + 42 * SECOND,
        exit: Some(Exit::Code(if fails { 137 } else { 0 })),
        ..Ending::default()
    });
    step.condense();
    Ok(store.finish(&key, &step)?)
}
