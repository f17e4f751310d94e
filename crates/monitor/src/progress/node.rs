//! The ranks of one node: the one that is watched while any moves, and looks at them all.

use std::time::{Duration, Instant};

use mpi_check_host::process::threads;
use mpi_check_host::unwind::{ArgumentReader, Unwinder};
use mpi_check_model::now;
use mpi_check_model::sample::{Reason, Sample};
use mpi_check_model::workload::RankProcess;

use super::rank::{Depth, RankWatch};
use super::spawned::has_spawned_process;
use super::traffic::Traffic;

/// When a step is cancelled, its ranks go within this time of each other.
const TEARDOWN: Duration = Duration::from_secs(3);

pub struct NodeWatch {
    name: String,
    hang_after: Option<Duration>,
    unwinder: Unwinder,
    arguments: ArgumentReader,
    /// The first is the sentinel: the one that was last seen to move.
    ranks: Vec<RankWatch>,
    /// Whether the last cheap look took its stacks.
    is_sentinel_fresh: bool,
    /// `Some` while all ranks are followed.
    traffic: Option<Traffic>,
    last_loss: Option<Instant>,
}

impl NodeWatch {
    pub fn new(name: String, hang_after: Option<Duration>, unwinder: Unwinder) -> NodeWatch {
        NodeWatch {
            name,
            hang_after,
            unwinder,
            arguments: ArgumentReader::default(),
            ranks: Vec::new(),
            is_sentinel_fresh: false,
            traffic: None,
            last_loss: None,
        }
    }

    pub fn has_ranks(&self) -> bool {
        !self.ranks.is_empty()
    }

    /// Whether a rank has just ended, which is no sign that the others have moved.
    pub fn is_ending(&self) -> bool {
        let has_ended =
            |rank: &RankWatch| threads::list(rank.rank.pid).into_iter().all(|id| threads::status(id).is_none());
        self.last_loss.is_some_and(|at| at.elapsed() < TEARDOWN)
            || self.ranks.is_empty()
            || self.ranks.iter().any(has_ended)
    }

    pub fn set_ranks(&mut self, living: Vec<RankProcess>) {
        let before = self.ranks.len();
        self.ranks.retain(|known| living.contains(&known.rank));
        let kept = self.ranks.len();
        for rank in living {
            if self.ranks[..kept].iter().all(|known| known.rank != rank) {
                self.ranks.push(RankWatch::new(rank, &self.unwinder));
            }
        }
        self.traffic.take_if(|_| kept != before || kept != self.ranks.len());
        if kept != before {
            self.last_loss = Some(Instant::now());
        }
    }

    /// The cheap look. Gives how long the sentinel has stood still, unless any rank is known to have moved.
    pub fn look_at_sentinel(&mut self) -> Option<Duration> {
        if let Some(moved) = self.ranks.iter().position(RankWatch::has_returned).filter(|&index| index > 0) {
            self.follow_only(moved);
        }
        let sentinel = self.ranks.first_mut()?;
        self.is_sentinel_fresh = !sentinel.is_held();
        if self.is_sentinel_fresh {
            sentinel.look(Depth::Motion);
        }
        let since = self.ranks[0].still_since();
        if since.is_none() {
            self.follow_only(0);
        }
        since.map(|since| since.elapsed())
    }

    pub fn sentinel_has_returned(&self) -> bool {
        self.ranks.first().is_some_and(RankWatch::has_returned)
    }

    pub fn sentinel_begins_to_wait(&self) -> bool {
        self.ranks.first().is_some_and(|sentinel| !sentinel.works() && sentinel.still_since().is_none())
    }

    /// Looks at every rank, unless one turns out to move.
    pub fn look_for_motion(&mut self) {
        let first = usize::from(self.is_sentinel_fresh);
        for index in first..self.ranks.len() {
            let (rank, is_followed) = (&mut self.ranks[index], self.traffic.is_some());
            let is_comparable = is_followed && rank.was_seen();
            rank.look(Depth::Motion);
            if rank.works() || (is_comparable && rank.still_since().is_none()) {
                log::debug!("rank {} {}", rank.rank.rank, if rank.works() { "works" } else { "has moved" });
                return self.follow_only(index);
            }
        }
        self.read_traffic();
    }

    pub fn look_at_all(&mut self, depth: Depth) {
        self.ranks.iter_mut().for_each(|rank| rank.look(depth));
        self.read_traffic();
    }

    fn read_traffic(&mut self) {
        let mut pids: Vec<u32> =
            self.ranks.iter().filter(|rank| !rank.waits_to_meet()).map(|rank| rank.rank.pid).collect();
        pids.sort_unstable();
        self.traffic = Some(Traffic::read(&pids, self.traffic.as_ref(), self.ranks.iter().any(RankWatch::polls)));
    }

    fn follow_only(&mut self, sentinel: usize) {
        self.ranks.swap(0, sentinel);
        self.ranks[1..].iter_mut().for_each(RankWatch::forget);
        self.traffic = None;
    }

    pub fn forget(&mut self) {
        self.ranks.iter_mut().for_each(RankWatch::forget);
        self.traffic = None;
    }

    pub fn follows_all(&self) -> bool {
        self.traffic.is_some()
    }

    /// Since when no rank has moved, by the last look at them all.
    pub fn still_since(&self) -> Option<Instant> {
        self.ranks
            .iter()
            .try_fold(self.traffic.as_ref()?.quiet_since?, |latest, rank| Some(latest.max(rank.still_since()?)))
    }

    /// What the last look at all ranks saw.
    pub fn sample(&mut self, reason: Reason) -> Sample {
        self.ranks.iter_mut().for_each(|rank| rank.read_details(&mut self.arguments));
        let mut sample = Sample {
            taken: now(),
            reason,
            hang_after: self.hang_after.map(|time| time.as_micros() as u64),
            fabric_rate: self.traffic.as_ref().map_or(0, |traffic| traffic.fabric_rate),
            has_outside_peers: self.ranks.iter().any(RankWatch::reaches_outside)
                || self.ranks.first().is_some_and(|rank| has_spawned_process(rank.rank.pid)),
            ..Sample::default()
        };
        for rank in &self.ranks {
            match rank.report(&self.name, self.traffic.as_ref().and_then(|traffic| traffic.quiet_since)) {
                Ok(group) => sample.groups.push(group),
                Err(unreadable) => sample.unreadable.push(unreadable),
            }
        }
        Sample::join(&[sample]).unwrap_or_default()
    }
}
