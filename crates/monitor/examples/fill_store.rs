//! Makes large stores for `bench/cost`, through the writer that watchers and supervisors use.
//!
//! ```text
//! fill_store STORE TEMPLATE failed|ok NODES   one step of 128 ranks on each node, as job 1
//! fill_store STORE TEMPLATE hung NODES        the same, ended while each rank waits for the next
//! fill_store STORE TEMPLATE gather NODES      the last parts of such a step, sent at once to a supervisor
//! fill_store STORE TEMPLATE jobs COUNT        that many small jobs
//! fill_store STORE TEMPLATE array COUNT       the same, as the tasks of array 1
//! ```
//!
//! TEMPLATE is the record of a real step, which lends its program, libraries and variables.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use mpi_check_host::descriptors;
use mpi_check_host::slurm::Scheduler;
use mpi_check_model::SECOND;
use mpi_check_model::config::Config;
use mpi_check_model::frame::Frame;
use mpi_check_model::profile::{CallSite, Hotspots, Part, Split, Tally};
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::{
    Address, Ending, Exit, Header, Life, Node, NodeReport, RankReport, RankStatus, Record, StepKey, Stop,
};
use mpi_check_model::sample::{Envelope, RankGroup, Sample, Thread};
use mpi_check_model::usage::{RankUsage, Usage};
use mpi_check_monitor::channel::{self, FromSession, Hub, Reader, ToSession};
use mpi_check_monitor::session::{Plan, Session, Setting, Target};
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
    if kind != "jobs" && kind != "array" {
        return large_step(&store, &template, count, kind);
    }
    for job in 1..=count {
        let mut step = template.clone();
        step.header.key.job = job.to_string();
        step.header.key.aliases.extend((kind == "array").then(|| format!("1_{job}")));
        store.finish(&step.header.key, &step)?;
    }
    Ok(())
}

fn large_step(store: &Store, template: &Record, nodes: u32, kind: &str) -> Result<(), Box<dyn Error>> {
    let (hangs, fails) = (kind == "hung", kind == "failed" || kind == "hung");
    let key = StepKey { job: "1".into(), ..template.header.key.clone() };
    let mut header = Record { nodes: Vec::new(), ending: None, ..template.clone() };
    header.header.key = key.clone();
    (header.header.launch.tasks, header.header.launch.nodes) = (Some(nodes * RANKS_PER_NODE), Some(nodes));
    header.header.job.step_nodes = Some(format!("n[1-{nodes}]"));
    let (setup, culprit) = (template.nodes[0].groups[0].setup, nodes * RANKS_PER_NODE / 2 + 5);
    let report = |rank: u32| {
        let (exit, lived, stderr) = match fails {
            true if hangs => (Exit::Signal(9), 41 * SECOND, String::new()),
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
        let (name, groups) = (format!("n{}", index + 1), Node::group(nodes, &ranks));
        let sample = hangs.then(|| ring_of_receives(&name, &ranks, nodes * RANKS_PER_NODE));
        let usage = Some(usage_of(&name, &ranks));
        let node = Node { writer: name.clone(), name, complete: true, groups, ..Node::default() };
        NodeReport {
            header: header.header.clone(),
            setups: header.setups.clone(),
            node,
            sample,
            usage,
            ..NodeReport::default()
        }
    };
    let at = template.header.started + 42 * SECOND;
    let ending = Ending {
        at,
        exit: Some(Exit::Code(if fails { 137 } else { 0 })),
        stopped: hangs.then_some(Stop::Stuck),
        ..Ending::default()
    };
    if kind == "gather" {
        return gather(store, header.header.clone(), (0..nodes).map(part).collect(), ending);
    }
    (0..nodes).map(part).try_for_each(|report| store.write_report(report, 1))?;
    let mut step = Record { ending: Some(ending), ..store.load(&key)? };
    step.condense();
    Ok(store.finish(&key, &step)?)
}

/// Ranks that differ as real ones do, by a few percent, with series of full length.
fn usage_of(node: &str, ranks: &[RankReport]) -> Usage {
    let split = |point: f64, scatter: f64| {
        let parts = [
            (Part::Compute, 90.0 - scatter),
            (Part::Mpi, 26.0 + scatter),
            (Part::Io, point.min(14.0)),
            (Part::Asleep, 2.0),
        ];
        Split::sum([(Split::of(&parts), point)])
    };
    let figures = |own: &RankReport| {
        let scatter = own.rank.wrapping_mul(2_654_435_761) >> 28;
        RankUsage {
            ranks: RankSet::one(own.rank),
            seconds: 41.0,
            cpu_seconds: 40.0 - scatter as f32 / 8.0,
            busy_threads: 1.0,
            most_busy_threads: 1,
            peak_memory: u64::from(700 + scatter * 2) << 20,
            memory: (0..32).map(|point| 600 + scatter + point).collect(),
            splits: (0..32).map(|point| split(f64::from(point), f64::from(scatter))).collect(),
            samples: Some(300.0),
            functions: Tally((0..6).map(|index| (function(index), 1200 >> index)).collect()),
            ..RankUsage::default()
        }
    };
    Usage {
        nodes: vec![node.to_owned()],
        cpus: Some(RANKS_PER_NODE),
        threads_per_core: 1,
        allowed: RankSet::world(RANKS_PER_NODE),
        binding: ranks.iter().map(|own| (own.rank, RankSet::one(own.rank % RANKS_PER_NODE))).collect(),
        times: (0..32).map(|point| point as f32 * 1.3).collect(),
        groups: RankUsage::group(ranks.iter().map(figures).collect()),
        hotspots: hotspots_of(ranks[0].rank / RANKS_PER_NODE),
        ..Usage::default()
    }
}

fn function(index: u32) -> String {
    format!("solver::Multigrid<double>::stage_{index}")
}

/// As much as a report holds. Nodes agree on the hot calls, and each has rare ones of its own.
fn hotspots_of(node: u32) -> Hotspots {
    let mut hotspots = Hotspots::default();
    for index in 0..100 {
        let (name, weight) =
            (function(if index < 12 { index } else { index + node % 500 }), 40_000 / u64::from(index + 1));
        let mut path = ["main".into(), function(1000 + index % 3), name.clone()].map(|it| (it, Part::Compute)).to_vec();
        if index % 3 == 1 {
            let call =
                CallSite { call: "MPI_Allreduce".into(), at: Some(Frame { function: Some(name), ..Frame::default() }) };
            hotspots.calls.add(&call, weight);
            path.push((call.call, Part::Mpi));
        } else {
            hotspots.functions.add(&name, weight);
        }
        hotspots.flame.add(&path, weight);
    }
    hotspots.trim(Hotspots::OF_NODE);
    hotspots
}

fn ring_of_receives(node: &str, ranks: &[RankReport], world: u32) -> Sample {
    let frame = |(function, module): (&str, &str)| Frame {
        function: Some(function.into()),
        module: Some(module.into()),
        ..Frame::default()
    };
    let frames =
        [("opal_progress", "libopen-pal.so"), ("MPI_Recv", "libmpi.so"), ("fetch_halo", "app"), ("main", "app")]
            .map(frame)
            .into();
    let envelope = |own: &RankReport| Envelope { rank: own.rank, peer: Some((own.rank + 1) % world), tag: Some(77) };
    let group = RankGroup {
        ranks: ranks.iter().map(|own| own.rank).collect(),
        nodes: vec![node.to_owned()],
        threads: vec![Thread { frames, varying: 1, has_breakpoint: true, ..Thread::default() }],
        still_for: 30 * SECOND,
        envelopes: ranks.iter().map(envelope).collect(),
        ..RankGroup::default()
    };
    Sample {
        taken: ranks[0].life.1 + 40 * SECOND,
        hang_after: Some(30 * SECOND),
        groups: vec![group],
        ..Sample::default()
    }
}

/// Every node connects to a real session over the loopback device and stays, as its watcher would.
fn gather(store: &Store, header: Header, reports: Vec<NodeReport>, ending: Ending) -> Result<(), Box<dyn Error>> {
    const SENDERS: usize = 400;
    const TIMEOUT: Duration = Duration::from_secs(60);
    descriptors::raise_limit()?;
    let (hub, key) = (Arc::new(Hub::open(None)?), header.key.clone());
    let address = Address { host: "127.0.0.1".into(), ..hub.address.clone().ok_or("no port")? };
    let config = Config { store: store.folder().parent().map(Path::to_owned), ..Config::default() };
    let scheduler = Scheduler::on_path(&Default::default());
    let setting = Setting {
        config,
        scheduler,
        hub,
        may_use_store: true,
        process: None,
        requeuer: None,
        trace_back: None,
        say: Box::new(|_| {}),
    };
    let session = Session::start(Plan::new(header, Target::Step(key.step.clone())), setting, drop)?;
    let deliver = |report: &NodeReport| {
        let (stream, sent) = (channel::connect(&address, &key, TIMEOUT).expect("a connection"), Instant::now());
        channel::send(&stream, &ToSession::Report { report: report.clone().into(), gather: true }, TIMEOUT)
            .expect("room");
        assert!(matches!(Reader::new(&stream).receive(sent + TIMEOUT), Ok(Some(FromSession::Stored))));
        (sent.elapsed(), stream)
    };
    let started = Instant::now();
    let delivered: Vec<_> = thread::scope(|scope| {
        let shares = reports.chunks(reports.len().div_ceil(SENDERS));
        let senders: Vec<_> =
            shares.map(|share| scope.spawn(|| share.iter().map(deliver).collect::<Vec<_>>())).collect();
        senders.into_iter().flat_map(|sender| sender.join().expect("no panic")).collect()
    });
    let files = fs::read_dir(store.folder().join("live").join(key.file_stem()))?.count();
    session.end(ending, Instant::now() + TIMEOUT);
    session.wait(Instant::now() + TIMEOUT).ok_or("no verdict")?;
    let (took, longest) = (started.elapsed(), delivered.iter().map(|(wait, _)| *wait).max().unwrap_or_default());
    let nodes = store.load(&key)?.nodes.len();
    println!("{nodes} nodes in {files} files, stored and merged in {took:.1?}; none waited over {longest:.1?}");
    Ok(())
}
