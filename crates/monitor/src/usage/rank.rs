//! One rank's figures, from look to look.

use std::collections::HashMap;
use std::time::Duration;

use mpi_check_analysis::stacks::{Activity, is_helper_thread};
use mpi_check_host::process::threads;
use mpi_check_host::process::usage::{Counters, cpus_of, mapped_gpus};
use mpi_check_host::unwind::{LiveProcess, Unwinder};
use mpi_check_model::rankset::RankSet;
use mpi_check_model::sample::{Thread, ThreadState};
use mpi_check_model::usage::{CpuSet, RankUsage};
use mpi_check_model::workload::RankProcess;

use super::series::rounded;

/// A busy thread wants a CPU for this share of the time, and gets this share of what the busiest does. On a crowded node
/// a thread that only wakes now and then also waits long, but it does not run.
const LEAST_DEMAND: f32 = 0.2;
const LEAST_SHARE: f32 = 0.1;

pub struct RankMeter {
    pub rank: RankProcess,
    pub usage: RankUsage,
    pub cpus: Option<CpuSet>,
    /// `None` once it has ended.
    process: Option<LiveProcess>,
    threads: HashMap<u32, (Duration, Duration)>,
    age: Duration,
    cpu_wait: Duration,
    busy_seconds: f32,
    looks: (u32, u32),
}

impl RankMeter {
    /// The node's series already have so many `points`.
    pub fn new(rank: RankProcess, unwinder: &Unwinder, points: usize) -> RankMeter {
        let (memory, looks) = (vec![0; points], vec![(0, 0); points]);
        RankMeter {
            usage: RankUsage { ranks: RankSet::one(rank.rank), memory, looks, ..RankUsage::default() },
            cpus: None,
            process: Some(LiveProcess::new(unwinder, rank.pid)),
            threads: HashMap::new(),
            age: Duration::ZERO,
            cpu_wait: Duration::ZERO,
            busy_seconds: 0.0,
            looks: (0, 0),
            rank,
        }
    }

    pub fn lives(&self) -> bool {
        self.process.is_some()
    }

    pub fn end(&mut self) {
        (self.process, self.threads) = Default::default();
    }

    /// Adds a point to its series.
    pub fn read_counters(&mut self, has_gpus: bool) {
        let counters = self.lives().then(|| Counters::of(self.rank.pid)).flatten();
        self.usage.memory.push(counters.as_ref().map_or(0, |counters| (counters.memory >> 20) as u32));
        self.usage.looks.push(self.looks);
        let Some(counters) = counters else { return };
        let interval = counters.age.saturating_sub(std::mem::replace(&mut self.age, counters.age)).as_secs_f32();
        let busy = self.busy_threads(&counters, interval);
        self.busy_seconds += busy.len() as f32 * interval;
        let cpus: Vec<CpuSet> = busy.iter().chain([&self.rank.pid]).filter_map(|&thread| cpus_of(thread)).collect();
        self.cpus = Some(RankSet::union(&cpus)).filter(|cpus| !cpus.is_empty()).or(self.cpus.take());
        let usage = &mut self.usage;
        usage.seconds = rounded(counters.age.as_secs_f32());
        usage.cpu_seconds = rounded(counters.cpu_time.as_secs_f32()).max(usage.cpu_seconds);
        usage.cpu_wait_seconds = rounded(self.cpu_wait.as_secs_f32());
        usage.busy_threads = rounded(self.busy_seconds / counters.age.as_secs_f32().max(0.1));
        usage.most_busy_threads = usage.most_busy_threads.max(busy.len() as u32);
        usage.peak_memory = usage.peak_memory.max(counters.peak_memory);
        (usage.read_bytes, usage.written_bytes) = (counters.read_bytes, counters.written_bytes);
        if has_gpus {
            usage.gpus = mapped_gpus(self.rank.pid);
        }
    }

    fn busy_threads(&mut self, counters: &Counters, interval: f32) -> Vec<u32> {
        let now = counters.threads.iter().map(|&(thread, ran, waited)| (thread, (ran, waited))).collect();
        let before = std::mem::replace(&mut self.threads, now);
        let since = |&(thread, ran, waited): &(u32, Duration, Duration)| {
            let (had_run, had_waited) = before.get(&thread).copied().unwrap_or_default();
            (thread, ran.saturating_sub(had_run).as_secs_f32(), waited.saturating_sub(had_waited))
        };
        let mut threads: Vec<_> = counters.threads.iter().map(since).collect();
        self.cpu_wait += threads.iter().map(|(.., waited)| *waited).sum();
        let most = threads.iter().map(|(_, ran, _)| *ran).fold(0.0, f32::max);
        threads.retain(|&(thread, ran, waited)| {
            ran + waited.as_secs_f32() > LEAST_DEMAND * interval
                && ran >= LEAST_SHARE * most
                && !threads::name(thread).is_some_and(|name| is_helper_thread(&name))
        });
        threads.into_iter().map(|(thread, ..)| thread).collect()
    }

    /// Notes whether its main thread waits for other ranks. One whose stack cannot be had counts as neither.
    pub fn read_stack(&mut self) {
        let stack = self.process.as_mut().and_then(|process| process.stack(self.rank.pid).ok());
        let Some(stack) = stack.filter(|stack| !stack.frames.is_empty()) else { return };
        let state = if stack.was_asleep() { ThreadState::Asleep } else { ThreadState::Running };
        let thread = Thread { frames: stack.frames, state, ..Thread::default() };
        let waits =
            Activity::of(&thread).waits_in_mpi() && !mpi_check_analysis::stacks::waits_for_device(&thread.frames);
        self.looks = (self.looks.0 + 1, self.looks.1 + u32::from(waits));
    }
}
