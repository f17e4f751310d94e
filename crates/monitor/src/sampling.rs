//! Samples the stacks of all living ranks of a step: through an overlapping `srun`, or through the watchers where
//! they take requests.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{env, thread};

use mpi_check_host::process::Pid;
use mpi_check_host::slurm::Slurm;
use mpi_check_model::hostlist;
use mpi_check_model::record::Record;
use mpi_check_model::sample::{Reason, Sample};
use mpi_check_model::workload::RankProcess;
use mpi_check_protocol::{Micros, now};
use mpi_check_store::Store;
use serde::{Deserialize, Serialize};

use crate::progress::{Progress, ProgressWatch};

const INTERVAL: Duration = Duration::from_millis(400);
const DEADLINE: Duration = Duration::from_secs(60);
const REPLY_DEADLINE: Duration = Duration::from_secs(20);

/// Notes in the store: this and a time ask for stacks, and a reply's name adds `.` and its writer.
pub const REQUEST_NOTE: &str = "stacks-";

/// srun keeps only short lines of different nodes apart.
const LINE_CHARACTERS: usize = 200;

/// A rank's number and its pid.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Target(pub u32, pub Pid);

pub type Targets = BTreeMap<String, Vec<Target>>;

/// On a node: one look at its ranks.
pub fn sample_here(node: &str, ranks: &[Target]) -> Vec<Sample> {
    let (tell, told) = std::sync::mpsc::channel();
    let watch = ProgressWatch::start(node.to_owned(), None, move |progress| drop(tell.send(progress)));
    watch.set_ranks(ranks.iter().map(|&Target(rank, pid)| RankProcess { rank, pid, root: "/".into() }).collect());
    watch.request(Reason::Suspicion);
    if let Ok(Progress::Sampled(sample)) = told.recv() { vec![sample] } else { Vec::new() }
}

/// A node's snapshots as lines that survive being mixed with those of other nodes.
pub fn as_lines(node: &str, snapshots: &[Sample]) -> serde_json::Result<String> {
    let characters: Vec<char> = serde_json::to_string(snapshots)?.chars().collect();
    Ok(characters.chunks(LINE_CHARACTERS).map(|chunk| format!("{node} {}\n", String::from_iter(chunk))).collect())
}

/// The snapshots of the whole step, oldest first. Empty if no node answered. Nobody is waited for once the step `has_ended`.
pub fn sample(step: &Record, store: &Store, slurm: Option<&Slurm>, has_ended: &dyn Fn() -> bool) -> Vec<Sample> {
    let by_node = match slurm {
        _ if step.takes_requests => through_watchers(step, store, has_ended),
        Some(slurm) => through_srun(step, slurm, has_ended),
        None => Vec::new(),
    };
    let mut sampled = Record { samples: Vec::from_iter(Sample::join(&by_node.concat())), ..Record::default() };
    crate::symbols::add_lines(&mut sampled);
    sampled.samples
}

fn through_srun(step: &Record, slurm: &Slurm, has_ended: &dyn Fn() -> bool) -> Vec<Vec<Sample>> {
    let mut by_component: BTreeMap<Option<u32>, Targets> = BTreeMap::new();
    for (node, group) in step.groups().filter(|(_, group)| group.status.real_exit().is_none()) {
        let targets = group.ranks.iter().zip(&group.lives).map(|(rank, life)| Target(rank, life.0));
        by_component.entry(node.component).or_default().entry(node.name.clone()).or_default().extend(targets);
    }
    let probe = |(component, targets): (Option<u32>, Targets)| {
        // The plugin starts us by our full path, which unlike /proc/self/exe survives an upgrade.
        let own = env::args().next().filter(|path| path.starts_with('/'));
        let own = own.or_else(|| env::current_exe().ok()?.into_os_string().into_string().ok())?;
        let (nodes, count) = (hostlist::compress(targets.keys()), targets.len().to_string());
        let place = [
            "--jobid",
            &step.header.key.job,
            "--nodelist",
            &nodes,
            "--nodes",
            &count,
            "--ntasks",
            &count,
            "--ntasks-per-node=1",
        ];
        let modest = [
            "--overlap",
            "--mem=0",
            "--gres=none",
            "--cpu-bind=none",
            "--mpi=none",
            "--kill-on-bad-exit=0",
            "--wait=0",
        ];
        let group = component.map(|component| format!("--het-group={component}"));
        let arguments =
            [&place[..], group.as_deref().as_slice(), &modest, &["--chdir=/", "--job-name=mpi-check", &own, "probe"]]
                .concat();
        let started = Instant::now();
        let gives_up = || started.elapsed() >= DEADLINE || has_ended();
        slurm.run("srun", &arguments, serde_json::to_vec(&targets).ok()?, gives_up).map(|(text, _)| text)
    };
    let outputs: Vec<String> = by_component.into_iter().filter_map(probe).collect();
    let mut texts: BTreeMap<(usize, &str), String> = BTreeMap::new();
    for (component, output) in outputs.iter().enumerate() {
        output
            .lines()
            .filter_map(|line| line.split_once(' '))
            .for_each(|(node, text)| texts.entry((component, node)).or_default().push_str(text));
    }
    texts.values().filter_map(|text| serde_json::from_str(text).ok()).collect()
}

fn through_watchers(step: &Record, store: &Store, has_ended: &dyn Fn() -> bool) -> Vec<Vec<Sample>> {
    let asked: Micros = now();
    let request = format!("{REQUEST_NOTE}{asked}");
    let expected =
        step.nodes.iter().filter(|node| node.groups.iter().any(|group| group.status.real_exit().is_none())).count();
    let (mut replies, deadline) = (Vec::new(), Instant::now() + REPLY_DEADLINE);
    let mut is_open = store.post(&step.header.key, &request, &()).is_ok();
    while is_open && replies.len() < expected && Instant::now() < deadline && !has_ended() {
        thread::sleep(INTERVAL / 2);
        let notes = store.notes(&step.header.key).ok().flatten();
        is_open = notes.is_some();
        let own = notes
            .into_iter()
            .flatten()
            .filter(|note| note.strip_prefix(&request).is_some_and(|rest| rest.starts_with('.')));
        replies.extend(own.filter_map(|note| store.take_note::<Vec<Sample>>(&step.header.key, &note)));
    }
    store.take_note::<()>(&step.header.key, &request);
    replies
}
