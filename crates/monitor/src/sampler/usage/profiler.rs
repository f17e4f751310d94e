//! Samples the stacks of a node's ranks in turn, at random moments of wall time.

use std::collections::HashSet;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mpi_check_analysis::stacks::{Attribution, is_interpreter, is_pool_thread, with_python_frames};
use mpi_check_host::process::threads::own_cpu_time;
use mpi_check_host::unwind::{Outcome, Probe, Probed};
use mpi_check_model::profile::Part;
use mpi_check_model::sample::Sleep;

use super::pace::{Pace, random};
use super::rank::RankMeter;
use super::totals::Totals;

/// A sample that has not come is looked for again after this time.
const RECHECK: Duration = Duration::from_millis(20);
/// Each holds a buffer of locked memory.
const MOST_PENDING: usize = 8;
/// The share of turns in which one of OpenMP's own threads is sampled too.
const WORKER_TURNS: f64 = 0.25;

#[derive(Clone, Default)]
pub struct SharedTotals(Arc<Mutex<Totals>>);

impl SharedTotals {
    pub fn lock(&self) -> MutexGuard<'_, Totals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Profiler {
    totals: SharedTotals,
    pace: Pace,
    started: Instant,
    due: Instant,
    turn: usize,
    /// The CPU time since the last turn began.
    cost: Duration,
    pending: Vec<(Target, Probe)>,
    /// Threads that OpenMP has not started.
    no_workers: HashSet<u32>,
}

struct Target {
    pid: u32,
    thread: u32,
    weight: u64,
    role: Role,
}

enum Role {
    Main,
    /// A busy thread, for a main one that only sleeps here.
    StandIn(Box<Attribution>),
    Worker,
}

impl Profiler {
    pub fn new(totals: SharedTotals, nodes: u32) -> Profiler {
        let (started, pace, cost) = (Instant::now(), Pace::new(nodes), Duration::ZERO);
        let (pending, no_workers) = Default::default();
        Profiler { totals, pace, started, due: started, turn: 0, cost, pending, no_workers }
    }

    /// The time until the next tick.
    pub fn pause(&self) -> Duration {
        let until_due = self.due.saturating_duration_since(Instant::now());
        if self.pending.is_empty() { until_due } else { until_due.min(RECHECK) }
    }

    pub fn tick(&mut self, mut living: Vec<&mut RankMeter>) {
        let before = own_cpu_time();
        for (target, probe) in mem::take(&mut self.pending) {
            let Some(rank) = living.iter_mut().find(|rank| rank.rank.pid == target.pid) else { continue };
            let outcome = rank.process().map(|it| probe.collect(&mut it.live.borrow_mut(), Duration::ZERO));
            self.take(rank, target, outcome);
        }
        if Instant::now() >= self.due {
            let pause = self.pace.pause(self.started.elapsed());
            // One sample cannot stand for a long delay, in which we were suspended or busy with a hang.
            let time = pause + self.due.elapsed().min(pause);
            self.due = Instant::now() + pause.mul_f64(0.5 + random());
            let count = living.len();
            if count > 0 && self.pending.len() < MOST_PENDING {
                self.pace.charge(mem::take(&mut self.cost));
                self.turn += 1;
                self.take_turn(living[self.turn % count], (time.as_secs_f64() * 100.0 * count as f64).round() as u64);
            }
        }
        self.cost += own_cpu_time() - before;
    }

    fn take_turn(&mut self, rank: &mut RankMeter, weight: u64) {
        let pid = rank.rank.pid;
        self.probe(rank, Target { pid, thread: pid, weight, role: Role::Main });
        let workers = rank.own_threads.iter().filter(|&&it| it != pid && !self.no_workers.contains(&it));
        if let Some(thread) = any_of(workers).filter(|_| random() < WORKER_TURNS) {
            self.probe(rank, Target { pid, thread, weight, role: Role::Worker });
        }
    }

    fn probe(&mut self, rank: &mut RankMeter, target: Target) {
        let outcome = rank.process().map(|it| Probe::start(&mut it.live.borrow_mut(), target.thread));
        self.take(rank, target, outcome);
    }

    fn take(&mut self, rank: &mut RankMeter, target: Target, outcome: Option<Outcome>) {
        match (outcome, target.role) {
            (Some(Outcome::Pending(probe)), role) => self.pending.push((Target { role, ..target }, probe)),
            (Some(Outcome::Probed(probed)), Role::Worker) => self.add_worker(target.thread, target.weight, &probed),
            (Some(Outcome::Probed(probed)), role) => self.add(rank, Target { role, ..target }, *probed),
            (_, Role::StandIn(of_main)) => self.totals.lock().add(rank.rank.rank, target.weight, &of_main, None),
            _ => {}
        }
    }

    fn add_worker(&mut self, thread: u32, weight: u64, probed: &Probed) {
        if is_pool_thread(&probed.thread.frames) {
            return self.totals.lock().add_worker(weight, Attribution::of(&probed.thread, false).part);
        }
        // Threads may come and go without end.
        if self.no_workers.len() >= 4096 {
            self.no_workers.clear();
        }
        self.no_workers.insert(thread);
    }

    fn add(&mut self, rank: &mut RankMeter, target: Target, Probed { mut thread, kernel_work }: Probed) {
        if let Some(process) = rank.process().filter(|_| thread.frames.iter().any(is_interpreter)) {
            thread = with_python_frames(&thread, &process.python_stacks().remove(&target.thread).unwrap_or_default());
        }
        let mut sample = Attribution::of(&thread, kernel_work.is_some_and(|bytes| rank.files.has_moved(bytes)));
        if let Role::StandIn(of_main) = target.role {
            sample = if matches!(sample.part, Part::OpenMp | Part::Asleep) { *of_main } else { sample };
        } else {
            let waits_for_threads = sample.part == Part::Asleep && thread.sleep != Some(Sleep::Timer);
            let busy = rank.busy.iter().filter(|&&it| it != target.pid && rank.own_threads.contains(&it));
            if let Some(thread) = any_of(busy).filter(|_| waits_for_threads) {
                return self.probe(rank, Target { thread, role: Role::StandIn(Box::new(sample)), ..target });
            }
        }
        let file = (sample.part == Part::Io).then(|| thread.file.or_else(|| rank.files.busiest(target.pid))).flatten();
        self.totals.lock().add(rank.rank.rank, target.weight, &sample, file.as_ref());
    }
}

fn any_of<'a>(mut threads: impl Iterator<Item = &'a u32> + Clone) -> Option<u32> {
    let count = threads.clone().count();
    threads.nth((random() * count as f64) as usize).copied()
}
