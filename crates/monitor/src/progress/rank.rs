//! Follows one rank from look to look: it stands still while all its threads and children do.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use mpi_check_analysis::stacks::{Activity, activities, waits_to_meet};
use mpi_check_host::process::threads::{self, Work};
use mpi_check_host::unwind::{ArgumentReader, LiveProcess, Unwinder};
use mpi_check_model::rankset::RankSet;
use mpi_check_model::sample::{RankGroup, Thread, ThreadState, Unreadable};
use mpi_check_model::workload::RankProcess;

use super::details::Details;
use super::thread::{Look, ThreadWatch};

/// A second's worth of what a library's timers and the kernel's housekeeping cause in a rank that only waits.
const IDLE_BYTES: f64 = 1024.0;
const IDLE_PAGE_FAULTS: f64 = 256.0;
const IDLE_CPU_SECONDS: f64 = 0.03;
/// How late it may be noticed that another thread of a waiting rank has begun to work.
const LONGEST_TRUST: Duration = Duration::from_secs(10);

/// How much a look must find out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// No more than whether the rank moves.
    Motion,
    AllThreads,
    /// As the user has asked, a thread may be stopped if there is no other way.
    MayStop,
}

pub struct RankWatch {
    pub rank: RankProcess,
    process: LiveProcess,
    threads: Vec<ThreadWatch>,
    details: Details,
    work: Work,
    looked: Instant,
    /// The first of the looks between which it has not moved. `None` unless there were two.
    still_since: Option<Instant>,
}

impl RankWatch {
    pub fn new(rank: RankProcess, unwinder: &Unwinder) -> RankWatch {
        let process = LiveProcess::new(unwinder, rank.pid);
        RankWatch {
            rank,
            process,
            threads: Vec::new(),
            details: Details::default(),
            work: Work::default(),
            looked: Instant::now(),
            still_since: None,
        }
    }

    pub fn still_since(&self) -> Option<Instant> {
        self.still_since
    }

    pub fn was_seen(&self) -> bool {
        !self.threads.is_empty()
    }

    /// Whether it was last seen at work, as opposed to waiting.
    pub fn works(&self) -> bool {
        self.threads.iter().any(|thread| thread.activity <= Activity::Computing)
    }

    pub fn polls(&self) -> bool {
        self.threads.iter().any(|thread| thread.activity == Activity::Polling)
    }

    pub fn waits_to_meet(&self) -> bool {
        self.threads.first().is_some_and(|main| waits_to_meet(&main.seen.frames))
    }

    pub fn reaches_outside(&self) -> bool {
        self.threads.iter().filter_map(|thread| thread.call.as_ref()).any(|call| call.reaches_outside)
    }

    /// Whether a call has returned since the last look, as far as breakpoints tell.
    pub fn has_returned(&self) -> bool {
        self.threads.iter().any(ThreadWatch::has_returned)
    }

    /// Whether it needs no look for now: it has waited for long, and a breakpoint shows that its call has not returned.
    pub fn is_held(&self) -> bool {
        let trusted = self.still_since.map(|since| (since.elapsed() / 8).min(LONGEST_TRUST));
        Some(self.looked.elapsed()) < trusted
            && self.threads.first().is_some_and(|main| main.seen.has_breakpoint)
            && !self.has_returned()
    }

    /// Drops what was seen, and with it the breakpoints.
    pub fn forget(&mut self) {
        (self.threads, self.still_since) = (Vec::new(), None);
    }

    pub fn look(&mut self, depth: Depth) {
        let (pid, interval) = (self.rank.pid, self.looked.elapsed());
        let (mut earlier, is_frozen) = (std::mem::take(&mut self.threads), threads::is_frozen(pid));
        let mut is_still = !earlier.is_empty();
        for id in threads::list(pid) {
            let Some(mut status) = threads::status(id) else { continue };
            if is_frozen {
                status.state = ThreadState::Stopped;
            }
            let known = earlier.iter().position(|thread| thread.id == id);
            let mut thread = known.map_or_else(|| ThreadWatch::new(id), |index| earlier.swap_remove(index));
            let may_stop = depth == Depth::MayStop;
            is_still &= thread.is_still(&mut Look { process: &mut self.process, status, interval, may_stop });
            self.threads.push(thread);
            if depth == Depth::Motion && self.works() {
                break;
            }
        }
        // No counters are needed to tell that a rank which computes has moved.
        if !self.works() {
            let before = std::mem::replace(&mut self.work, Work::of(pid));
            is_still &= self.waits_to_meet() || !has_worked(before, self.work, interval);
        }
        let has_a_task = self.threads.iter().any(|thread| thread.activity != Activity::Idle);
        self.still_since =
            (is_still && earlier.is_empty() && has_a_task).then(|| self.still_since.unwrap_or(self.looked));
        self.looked = Instant::now();
    }

    /// Adds to the last look what only a sample needs.
    pub fn read_details(&mut self, reader: &mut ArgumentReader) {
        self.details.read_python(self.rank.pid, &self.threads);
        self.details.read_envelope(reader, (&self.rank, &mut self.process), &self.threads, self.still_since);
    }

    /// What the last look saw. Data has been seen to move on the node until `quiet_since`.
    pub fn report(&self, node: &str, quiet_since: Option<Instant>) -> Result<RankGroup, Unreadable> {
        let ranks = RankSet::one(self.rank.rank);
        let all: Vec<Thread> = self.threads.iter().map(|thread| self.details.thread(thread)).collect();
        // Without the stack of a thread that runs, nobody can say what the rank does.
        let is_unknown =
            |thread: &&ThreadWatch| thread.id == self.rank.pid || thread.seen.state == ThreadState::Running;
        let problem = self.threads.iter().filter(is_unknown).find_map(|thread| thread.problem.clone());
        let is_seen_working = activities(&all)
            .iter()
            .zip(&all)
            .any(|(doing, thread)| *doing == Activity::Computing && !thread.frames.is_empty());
        if let Some(why) =
            problem.filter(|_| !is_seen_working).or_else(|| all.is_empty().then(|| "it has ended".to_owned()))
        {
            return Err(Unreadable { ranks, why });
        }
        let mut places = HashSet::new();
        let since = self.still_since.zip(quiet_since).map(|(still, quiet)| still.max(quiet));
        let digests = self.threads.iter().filter_map(|thread| thread.call.as_ref()?.digest);
        Ok(RankGroup {
            ranks,
            nodes: vec![node.to_owned()],
            threads: all.iter().filter(|thread| places.insert(thread.place())).cloned().collect(),
            still_for: since.map_or(0, |since| since.elapsed().as_micros() as u64),
            digest: digests.fold(0, u32::wrapping_add),
            envelopes: Vec::from_iter(self.details.envelope),
        })
    }
}

fn has_worked(before: Work, now: Work, interval: Duration) -> bool {
    let seconds = interval.as_secs_f64().max(1.0);
    now.bytes.abs_diff(before.bytes) as f64 > IDLE_BYTES * seconds
        || now.page_faults.abs_diff(before.page_faults) as f64 > IDLE_PAGE_FAULTS * seconds
        || now.descendants_cpu_time.abs_diff(before.descendants_cpu_time).as_secs_f64() > IDLE_CPU_SECONDS * seconds
}
