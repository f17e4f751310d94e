//! A node's figures: those of its ranks, its memory and its traffic.

use std::rc::Rc;
use std::time::Instant;

use mpi_check_host::process;
use mpi_check_host::process::cgroup::MemoryCgroup;
use mpi_check_host::process::usage::{allowed_cpus, has_gpus, threads_per_core};
use mpi_check_host::traffic::{Fabric, sockets_of};
use mpi_check_model::usage::{NodeMemory, RankUsage, Usage};

use super::profiler::SharedTotals;
use super::rank::RankMeter;
use super::series::{rounded, surplus};
use crate::sampler::process::Process;

pub struct Meter {
    pub usage: Usage,
    started: Instant,
    has_gpus: bool,
    ranks: Vec<RankMeter>,
    cgroup: Option<MemoryCgroup>,
    /// On a node with a fabric that has counters: the last readings of the sockets and of its ports.
    traffic: Option<(u64, u64)>,
    totals: SharedTotals,
}

impl Meter {
    pub fn new(usage: Usage, started: Instant, totals: SharedTotals) -> Meter {
        let has_gpus = usage.gpus > 0 || has_gpus();
        Meter { usage, started, has_gpus, ranks: Vec::new(), cgroup: None, traffic: None, totals }
    }

    pub fn living(&mut self) -> Vec<&mut RankMeter> {
        self.ranks.iter_mut().filter(|rank| rank.lives()).collect()
    }

    pub fn set_ranks(&mut self, processes: Vec<Rc<Process>>) {
        let living: Vec<_> = processes.iter().map(|process| process.rank.clone()).collect();
        // One that lives on and is no longer listed was a launcher, or the script around a rank.
        // A death is noticed while the process still closes its files, so it need not be a zombie yet.
        let has_ended = |rank: &RankMeter| !rank.lives() || process::threads::status(rank.rank.pid).is_none();
        let is_replaced = |rank: &RankMeter| living.iter().any(|new| new.rank == rank.rank.rank);
        self.ranks.retain(|rank| living.contains(&rank.rank) || (has_ended(rank) && !is_replaced(rank)));
        self.ranks.iter_mut().filter(|rank| !living.contains(&rank.rank)).for_each(RankMeter::end);
        for process in processes {
            if self.ranks.iter().all(|known| known.rank != process.rank) {
                self.totals.lock().forget(process.rank.rank);
                self.ranks.push(RankMeter::new(process, self.usage.times.len()));
            }
        }
    }

    fn now(&self) -> f32 {
        rounded(self.started.elapsed().as_secs_f32())
    }

    pub fn read_counters(&mut self) {
        let pids: Vec<u32> = self.ranks.iter().filter(|rank| rank.lives()).map(|rank| rank.rank.pid).collect();
        if let Some(&pid) = pids.first().filter(|_| self.usage.times.is_empty()) {
            self.read_node(pid);
        }
        for rank in &mut self.ranks {
            let so_far = self.totals.lock().of_rank(rank.rank.rank);
            rank.read_counters(self.has_gpus, so_far);
        }
        self.usage.times.push(self.now());
        if let Some(index) = surplus(&self.usage.times) {
            self.usage.times.remove(index);
            for RankMeter { usage, .. } in &mut self.ranks {
                (_, _) = (usage.memory.remove(index), usage.splits.remove(index));
            }
        }
        if let Some(before) = &mut self.traffic {
            let sockets = sockets_of(&pids).map_or(before.0, |all| all.values().map(|socket| socket.bytes).sum());
            let now = (sockets, Fabric::read().bytes);
            let sum = self.usage.traffic.get_or_insert_default();
            *sum = (sum.0 + now.0.saturating_sub(before.0), sum.1 + now.1.saturating_sub(before.1));
            *before = now;
        }
        let seen = || self.ranks.iter().filter(|rank| rank.usage.seconds > 0.0);
        self.usage.binding = seen().filter_map(|rank| Some((rank.rank.rank, rank.cpus.clone()?))).collect();
        self.usage.groups = RankUsage::group(seen().map(|rank| rank.usage.clone()).collect());
    }

    fn read_node(&mut self, pid: u32) {
        (self.usage.allowed, self.usage.threads_per_core) = (allowed_cpus(pid), threads_per_core());
        let fabric = Fabric::read();
        self.traffic = (fabric.is_infiniband && !fabric.is_partly_uncounted).then_some((0, fabric.bytes));
        let (cgroup, limit) = MemoryCgroup::of(pid).and_then(|own| own.limiting()).unzip();
        (self.cgroup, self.usage.memory) = (cgroup, limit.map(|limit| NodeMemory { limit, ..NodeMemory::default() }));
    }

    pub fn cgroup(&self) -> Option<MemoryCgroup> {
        self.cgroup.clone()
    }

    /// One file, however many ranks there are.
    pub fn read_memory(&mut self) {
        let (now, held) = (self.now(), self.cgroup.as_ref().and_then(MemoryCgroup::held));
        let Some((memory, held)) = self.usage.memory.as_mut().zip(held) else { return };
        memory.peak = memory.peak.max(held);
        memory.series.push((now, (held >> 20) as u32));
        surplus(&memory.series.iter().map(|(time, _)| *time).collect::<Vec<_>>()).map(|it| memory.series.remove(it));
    }
}
