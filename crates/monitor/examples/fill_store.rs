//! Makes large stores for `bench/cost`, through the writer that watchers and supervisors use.
//!
//! ```text
//! fill_store STORE TEMPLATE failed|ok NODES   one step of 128 ranks on each node, as job 1
//! fill_store STORE TEMPLATE gather NODES      the last parts of such a step, sent at once to a supervisor
//! fill_store STORE TEMPLATE jobs COUNT        that many small jobs
//! ```
//!
//! TEMPLATE is the record of a real step, which lends its program, libraries and variables.

use std::error::Error;
use std::net::Ipv4Addr;
use std::path::Path;
use std::thread;
use std::time::Instant;

use mpi_check_model::SECOND;
use mpi_check_model::record::{Ending, Exit, Life, Node, RankReport, RankStatus, Record, StepKey};
use mpi_check_monitor::gather::Gatherer;
use mpi_check_store::Store;

const RANKS_PER_NODE: u32 = 128;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, template, kind, count] = arguments.as_slice() else {
        return Err("see the top of fill_store.rs".into());
    };
    let store = Store::new(Some(Path::new(folder)), Path::new(""), rustix::process::getuid().as_raw());
    let template = mpi_check_store::parse(Path::new(template), &std::fs::read(template)?)?;
    let count: u32 = count.parse()?;
    if kind != "jobs" {
        return large_step(&store, &template, count, kind);
    }
    for job in 1..=count {
        let mut step = template.clone();
        step.header.key.job = job.to_string();
        store.finish(&step.header.key, &step)?;
    }
    Ok(())
}

fn large_step(store: &Store, template: &Record, nodes: u32, kind: &str) -> Result<(), Box<dyn Error>> {
    let fails = kind == "failed";
    let key = StepKey { job: "1".into(), ..template.header.key.clone() };
    let mut header = Record { nodes: Vec::new(), ending: None, ..template.clone() };
    header.header.key = key.clone();
    (header.header.launch.tasks, header.header.launch.nodes) = (Some(nodes * RANKS_PER_NODE), Some(nodes));
    header.header.job.step_nodes = Some(format!("n[1-{nodes}]"));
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
        let life = Life(1_000_000 + rank, template.header.started, template.header.started + lived);
        RankReport {
            rank,
            setup,
            status: RankStatus { exit: Some(exit), ..RankStatus::default() },
            life,
            stdout: format!("rank {rank} is ready\n"),
            stderr,
        }
    };
    let part = |index: u32| {
        let ranks: Vec<RankReport> = (index * RANKS_PER_NODE..(index + 1) * RANKS_PER_NODE).map(report).collect();
        let node = Node {
            name: format!("n{}", index + 1),
            complete: true,
            groups: Node::group(nodes, &ranks),
            ..Node::default()
        };
        (format!("n{index}"), Record { nodes: vec![node], ..header.clone() })
    };
    if kind == "gather" {
        return gather(store, &key, &(0..nodes).map(part).collect::<Vec<_>>());
    }
    (0..nodes).map(part).try_for_each(|(writer, part)| store.write_part(&part, &writer, 1))?;
    let mut step = store.merge_parts(&key, Some(header))?.ok_or("no parts were written")?;
    step.ending = Some(Ending {
        at: template.header.started + 42 * SECOND,
        exit: Some(Exit::Code(if fails { 137 } else { 0 })),
        ..Ending::default()
    });
    step.condense();
    Ok(store.finish(&key, &step)?)
}

/// Over the loopback device, from as many senders at a time as a default limit on descriptors allows.
fn gather(store: &Store, key: &StepKey, parts: &[(String, Record)]) -> Result<(), Box<dyn Error>> {
    const SENDERS: usize = 400;
    let gatherer = Gatherer::open(0..=0)?;
    let (point, own, started) = (gatherer.point.clone(), store.clone(), Instant::now());
    thread::spawn(move || gatherer.serve(|parts, batch| own.write_gathered(parts, "0", batch).is_ok()));
    let deliver = |(writer, part): &(String, Record)| _ = point.deliver(Ipv4Addr::LOCALHOST.into(), writer, part);
    thread::scope(|scope| {
        parts
            .chunks(parts.len().div_ceil(SENDERS))
            .for_each(|share| _ = scope.spawn(|| share.iter().for_each(deliver)));
    });
    let step = store.load(key)?;
    println!(
        "{} nodes in {} files, stored and merged in {:.1?}",
        step.nodes.len(),
        step.parts.len(),
        started.elapsed()
    );
    Ok(())
}
