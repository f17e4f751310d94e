//! What the watchers have reported: on the channel, or else through the store.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use mpi_check_model::record::{Node, NodeReport, Record};
use mpi_check_model::sample::{Reason, Sample};

use crate::channel::{FromSession, Peer};
use crate::sampler::Progress;

/// How long a sample still says something of a step's end. Slurm ends a job up to a minute after its limit.
const FRESH: Duration = Duration::from_secs(10);
const FRESH_AT_THE_LIMIT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Nodes {
    watchers: BTreeMap<String, Watcher>,
    names: HashMap<u64, String>,
    /// The reports in the store of watchers without a connection.
    stored: Option<Record>,
}

struct Watcher {
    report: NodeReport,
    /// The ID of its latest connection. What still arrives on an earlier one is out of date.
    connection: u64,
    /// `None` once the connection has closed.
    peer: Option<Peer>,
    sample: Option<(Sample, Instant)>,
    is_stalled: bool,
    /// When a report of its was last known to be in the store.
    stored_at: Option<Instant>,
}

fn has_living_ranks(node: &Node) -> bool {
    node.groups.iter().any(|group| group.status.real_exit().is_none())
}

impl Nodes {
    /// Whether it is the first on its connection. A watcher that connects anew also sends its stall anew.
    pub fn take_report(&mut self, peer: Peer, report: NodeReport) -> bool {
        let id = peer.id;
        let Some(known) = self.watchers.get_mut(&report.node.writer) else {
            self.names.insert(id, report.node.writer.clone());
            let watcher =
                Watcher { report, connection: id, peer: Some(peer), sample: None, is_stalled: false, stored_at: None };
            self.watchers.insert(watcher.report.node.writer.clone(), watcher);
            return true;
        };
        let is_first = id > known.connection;
        if is_first {
            known.peer.replace(peer).iter().for_each(Peer::hang_up);
            self.names.remove(&known.connection);
            self.names.insert(id, report.node.writer.clone());
            (known.connection, known.is_stalled) = (id, false);
        }
        if id == known.connection {
            known.report = report;
        }
        is_first
    }

    fn watcher(&mut self, peer: u64) -> Option<&mut Watcher> {
        self.watchers.get_mut(self.names.get(&peer)?)
    }

    pub fn take_progress(&mut self, peer: u64, progress: Progress) {
        let Some(watcher) = self.watcher(peer) else { return };
        (watcher.is_stalled, watcher.sample) = match progress {
            Progress::Sampled(sample) => (watcher.is_stalled, Some((sample, Instant::now()))),
            Progress::Stalled(sample) => (true, Some((sample, Instant::now()))),
            Progress::Moving => (false, None),
        };
    }

    pub fn note_stored(&mut self, peer: u64) {
        self.watcher(peer).into_iter().for_each(|watcher| watcher.stored_at = Some(Instant::now()));
    }

    pub fn lose(&mut self, peer: u64) {
        self.watcher(peer).into_iter().for_each(|watcher| (watcher.peer, watcher.is_stalled) = (None, false));
    }

    /// Whether that is news.
    pub fn take_stored(&mut self, stored: Option<Record>) -> bool {
        std::mem::replace(&mut self.stored, stored) != self.stored
    }

    /// The watchers for whom the store can have nothing newer.
    pub fn current(&self, trusts_connections: bool) -> Vec<String> {
        let is_current =
            |watcher: &Watcher| watcher.report.node.complete || (trusts_connections && watcher.peer.is_some());
        self.watchers.iter().filter(|(_, watcher)| is_current(watcher)).map(|(name, _)| name.clone()).collect()
    }

    /// Whether some rank's news can only come through the store.
    pub fn misses_some(&self, tasks: Option<u32>) -> bool {
        let reports = || self.watchers.values().map(|watcher| &watcher.report);
        let tasks = reports().map(|report| report.header.launch.tasks).fold(tasks, Option::max);
        let ranks: u64 = reports().flat_map(|report| &report.node.groups).map(|group| group.ranks.len()).sum();
        self.current(true).len() < self.watchers.len() || ranks < tasks.unwrap_or(1).into()
    }

    pub fn is_empty(&self) -> bool {
        self.watchers.is_empty() && self.stored.is_none()
    }

    /// The record so far. Of the samples that came on the channel it has those that `keeps` wants.
    fn record_with(&self, begun: &Record, keeps: impl Fn(&Sample, Instant) -> bool) -> Record {
        let mut record = begun.clone();
        let stored = self.stored.iter().flat_map(|stored| &stored.nodes);
        // What was read from the store is older than what a connection has brought since.
        let mut stored: HashMap<&str, &Node> = stored.map(|node| (node.writer.as_str(), node)).collect();
        for (name, watcher) in &self.watchers {
            let is_behind = |node: &&Node| !watcher.report.node.complete && (node.complete || watcher.peer.is_none());
            if stored.get(name.as_str()).is_some_and(is_behind) {
                continue;
            }
            stored.remove(name.as_str());
            let mut part = Record::from(watcher.report.clone());
            let sample = watcher.sample.iter().filter(|(sample, came)| keeps(sample, *came));
            if part.samples.is_empty() {
                part.samples.extend(sample.map(|(sample, _)| sample.clone()));
            }
            record.merge(part);
        }
        if let Some(part) = self.stored.as_ref().filter(|_| !stored.is_empty()) {
            let mut part = part.clone();
            part.nodes.retain(|node| stored.contains_key(node.writer.as_str()));
            record.merge(part);
        }
        record.order_nodes();
        record
    }

    pub fn record(&self, begun: &Record) -> Record {
        self.record_with(begun, |_, _| false)
    }

    pub fn record_sampled_since(&self, begun: &Record, asked: Instant) -> Record {
        self.record_with(begun, |_, came| came >= asked)
    }

    pub fn last_record(&self, begun: &Record) -> Record {
        let fresh = |sample: &Sample| if sample.reason == Reason::TimeLimit { FRESH_AT_THE_LIMIT } else { FRESH };
        self.record_with(begun, |sample, came| came.elapsed() < fresh(sample))
    }

    /// Whether no living rank of `record` has moved for `hang_after`. A watcher without a connection stores its sample.
    pub fn are_stalled(&self, record: &Record) -> bool {
        let is_stalled = |node: &Node| {
            let has_stored = || {
                let mut groups = record.samples.iter().flat_map(|sample| &sample.groups);
                groups.any(|group| node.groups.iter().any(|own| !own.ranks.common(&group.ranks).is_empty()))
            };
            self.watchers
                .get(&node.writer)
                .filter(|known| known.peer.is_some())
                .map_or_else(has_stored, |known| known.is_stalled)
        };
        let mut living = record.nodes.iter().filter(|node| has_living_ranks(node)).peekable();
        living.peek().is_some() && living.all(is_stalled)
    }

    fn reachable_and_living(&self) -> impl Iterator<Item = &Watcher> {
        self.watchers.values().filter(|watcher| watcher.peer.is_some() && has_living_ranks(&watcher.report.node))
    }

    pub fn have_sampled_since(&self, asked: Instant) -> bool {
        self.reachable_and_living().all(|watcher| watcher.sample.as_ref().is_some_and(|(_, came)| *came >= asked))
    }

    pub fn have_stored_since(&self, asked: Instant) -> bool {
        self.reachable_and_living().all(|watcher| watcher.stored_at >= Some(asked))
    }

    pub fn ask_for_samples(&self, reason: Reason) {
        let peers = self.reachable_and_living().flat_map(|watcher| &watcher.peer);
        peers.for_each(|peer| peer.send(&FromSession::Sample(reason), Duration::ZERO));
    }

    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.watchers.values().flat_map(|watcher| &watcher.peer)
    }

    /// Those of the watchers on other nodes than these.
    pub fn peers_outside(&self, nodes: &[String]) -> impl Iterator<Item = &Peer> {
        let others = self.watchers.values().filter(|watcher| !nodes.contains(&watcher.report.node.name));
        others.flat_map(|watcher| &watcher.peer)
    }

    pub fn send_to_all(&self, message: &FromSession) {
        self.peers().for_each(|peer| peer.send(message, Duration::ZERO));
    }

    pub fn send(&mut self, peer: u64, message: &FromSession) {
        self.watcher(peer).iter().flat_map(|watcher| &watcher.peer).for_each(|peer| peer.send(message, Duration::ZERO));
    }
}
