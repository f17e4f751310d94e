//! A step's groups of ranks, each with how it ended and what its last output shows.

use std::collections::HashMap;
use std::rc::Rc;

use mpi_check_model::Micros;
use mpi_check_model::observation::{Observation, Role};
use mpi_check_model::program::MpiStack;
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::{Exit, Group, Node, Record};
use mpi_check_model::verdict::Confidence;

use super::{outside, signal};
use crate::diagnose::weight;
use crate::logs::Signatures;

/// Only so many different outputs are read: those of the ranks that failed by themselves, and first.
const MOST_READ: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Running,
    Clean,
    /// It is gone, and we were not told how.
    Vanished,
    Exited(i32),
    /// By a signal that a process brings on itself.
    Faulted(i32),
    /// By a signal from outside.
    Killed(i32),
    OutOfMemory,
}

pub struct Party<'a> {
    pub node: &'a Node,
    pub group: &'a Group,
    pub end: End,
    /// The time and rank of its first death.
    pub first: Option<(Micros, u32)>,
    pub seen: Rc<Vec<Observation>>,
    gave_up_on_peer: bool,
}

pub struct Scene<'a> {
    pub step: &'a Record,
    pub signatures: &'a Signatures,
    pub parties: Vec<Party<'a>>,
    /// What the launcher printed, which under `mpirun` includes all ranks' output, and the program's own log.
    pub launcher: Vec<Observation>,
    /// What slurmstepd said, with the time in `order`.
    pub slurm: Vec<Observation>,
}

impl<'a> Scene<'a> {
    pub fn new(step: &'a Record, signatures: &'a Signatures) -> Scene<'a> {
        let party = |(node, group): (&'a Node, &'a Group)| Party {
            node,
            group,
            end: end_of(step, group),
            first: group.deaths().min(),
            gave_up_on_peer: gave_up_on_peer(step, group),
            seen: Rc::default(),
        };
        let mut parties: Vec<Party> = step.groups().map(party).collect();
        parties.sort_by_key(|party| (matches!(party.end, End::Killed(_)), party.first.is_none(), party.first));
        let mut read: HashMap<(&str, &str), Rc<Vec<Observation>>> = HashMap::new();
        for party in &mut parties {
            let Group { stdout, stderr, ranks, .. } = party.group;
            if read.len() < MOST_READ || read.contains_key(&(stdout, stderr)) {
                let scan =
                    |name: &str, text: &str| signatures.scan_text(&format!("{name} of {}", ranks.phrase()), text);
                let seen = read
                    .entry((stdout, stderr))
                    .or_insert_with(|| Rc::new([scan("stderr", stderr), scan("stdout", stdout)].concat()));
                party.seen = Rc::clone(seen);
            }
        }
        let (ended_at, lost) = (outside::ended_for_a_failure(step), outside::lost_by_pmix(step));
        let others = parties.iter_mut().filter(|party| lost.is_none_or(|rank| !party.group.ranks.contains(rank)));
        others.for_each(|party| party.excuse_obedience(ended_at));
        let mut messages: Vec<_> = step
            .nodes
            .iter()
            .flat_map(|node| node.slurm_messages.iter().map(move |(at, line)| (*at, line, &node.name)))
            .collect();
        messages.sort_unstable();
        let timed = |(at, line, node): (Micros, &String, &String)| {
            signatures
                .scan_text(&format!("Slurm on {node}"), line)
                .into_iter()
                .map(move |seen| Observation { order: at, ..seen })
        };
        let slurm = messages.into_iter().take(MOST_READ).flat_map(timed).collect();
        // Read as a log, which joins a reason to the rank that the launcher names for it.
        let reading = signatures.read("the launcher's output", step.launcher_output.as_bytes());
        let mut launcher = signatures.conclude(reading.into_iter().collect());
        // The file may be another job's.
        let doubted = |seen: Observation| Observation { confidence: seen.confidence.min(Confidence::Likely), ..seen };
        launcher.extend(step.own_log.iter().flat_map(|(path, text)| signatures.scan_text(path, text)).map(doubted));
        Scene { step, signatures, parties, launcher, slurm }
    }

    pub fn printed(&self) -> impl Iterator<Item = &Observation> {
        self.parties.iter().flat_map(|party| party.seen.iter()).chain(&self.launcher)
    }

    /// Everything that the texts show, with the ranks that printed it.
    pub fn into_observations(self) -> Vec<Observation> {
        let mut by_text: Vec<(Rc<Vec<Observation>>, Vec<&Party>)> = Vec::new();
        let mut places: HashMap<*const Vec<Observation>, usize> = HashMap::new();
        for party in self.parties.iter().filter(|party| !party.seen.is_empty()) {
            let place = *places.entry(Rc::as_ptr(&party.seen)).or_insert(by_text.len());
            if place == by_text.len() {
                by_text.push((Rc::clone(&party.seen), Vec::new()));
            }
            by_text[place].1.push(party);
        }
        let mut observations = Vec::new();
        for (seen, parties) in by_text {
            let ranks = RankSet::union(parties.iter().map(|party| &party.group.ranks));
            let nodes = node_names(parties.iter().copied());
            let own = |seen: &Observation| Observation {
                ranks: ranks.clone(),
                nodes: nodes.clone(),
                lines: seen.lines * ranks.len(),
                ..seen.clone()
            };
            observations.extend(seen.iter().map(own));
        }
        // Under `run` the launcher's output repeats the ranks' own.
        let known: Vec<String> = observations.iter().map(|seen| seen.code.clone()).collect();
        observations.extend(self.launcher.into_iter().filter(|seen| !known.contains(&seen.code)));
        observations
    }
}

pub fn node_names<'a, 'b: 'a>(parties: impl IntoIterator<Item = &'a Party<'b>>) -> Vec<String> {
    let mut names: Vec<&str> = parties.into_iter().map(|party| party.node.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter().map(str::to_owned).collect()
}

fn end_of(step: &Record, group: &Group) -> End {
    // Before Linux 6.15 the exits of a launcher's ranks are mostly unknown. Its own success then speaks for them.
    let has_succeeded = step.ending.as_ref().is_some_and(|ending| ending.exit == Some(Exit::Code(0)));
    // Shells and `time` report a child's death by signal N as the exit code 128 + N.
    let exit = group.status.real_exit().map(|exit| match exit {
        Exit::Code(code)
            if group.status.inner_exit.is_none_or(|inner| inner == Exit::Unknown)
                && signal::is_commonly_fatal(code - 128) =>
        {
            Exit::Signal(code - 128)
        }
        other => other,
    });
    match exit {
        Some(_) if group.status.out_of_memory => End::OutOfMemory,
        None => End::Running,
        Some(Exit::Code(0)) => End::Clean,
        Some(Exit::Unknown) if has_succeeded => End::Clean,
        Some(Exit::Unknown) => End::Vanished,
        Some(Exit::Code(code)) => End::Exited(code),
        Some(Exit::Signal(number)) if signal::is_own_fault(number) => End::Faulted(number),
        Some(Exit::Signal(number)) => End::Killed(number),
    }
}

/// The heaviest cause of at least this weight, and of those the first.
pub fn heaviest<'o>(seen: impl IntoIterator<Item = &'o Observation>, least: u8) -> Option<&'o Observation> {
    let causes = seen.into_iter().filter(|seen| seen.role == Role::Cause && seen.weight >= least);
    causes.min_by_key(|seen| (std::cmp::Reverse(seen.weight), seen.order))
}

impl Party<'_> {
    /// From 26.05 on, Slurm answers a rank's failure with SIGTERM, which some MPIs catch and turn into an exit code.
    fn excuse_obedience(&mut self, step_ended_at: Option<Micros>) {
        let is_later = step_ended_at.zip(self.first).is_some_and(|(ended, (at, _))| at > ended);
        let is_silent = self.group.stderr.is_empty() && heaviest(self.seen.iter(), weight::LAST_WORDS).is_none();
        if self.end == End::Exited(1) && is_silent && is_later {
            self.end = End::Killed(signal::TERMINATE);
        }
    }

    /// Its own account of why it failed.
    pub fn reason(&self) -> Option<&Observation> {
        heaviest(self.seen.iter(), weight::MESSAGE)
    }

    pub fn called_abort(&self) -> Option<&Observation> {
        self.seen.iter().find(|seen| seen.code == "mpi-abort")
    }

    /// It only noticed that another rank was gone, or that it was being shut down.
    pub fn is_victim(&self) -> bool {
        let lost_peer = |seen: &Observation| {
            [weight::LOST_PEER, weight::TRANSPORT].contains(&seen.weight) && seen.role == Role::Cause
        };
        let has_reacted =
            self.seen.iter().any(|seen| seen.role == Role::Fallout || seen.code == "mpi-error") || self.gave_up_on_peer;
        let is_precise = self.reason().is_some_and(|reason| reason.weight >= weight::PRECISE);
        !is_precise
            && (self.seen.iter().any(lost_peer)
                || (has_reacted && self.reason().is_none() && self.called_abort().is_none()))
    }
}

/// Under `srun` Open MPI 5 cannot print that a peer is gone. It exits with the error's number: `MPI_ERR_UNKNOWN`,
/// `MPI_ERR_PROC_ABORTED` or `MPI_ERR_PROC_FAILED`.
pub fn means_lost_peer(mpi: Option<&MpiStack>, code: i32) -> bool {
    matches!(code, 14 | 74 | 75) && mpi.is_some_and(|mpi| mpi.family == "openmpi")
}

fn gave_up_on_peer(step: &Record, group: &Group) -> bool {
    let mpi = step.setups.get(group.setup).and_then(|setup| setup.program.mpi.as_ref());
    matches!(group.status.real_exit(), Some(Exit::Code(code)) if means_lost_peer(mpi, code))
}
