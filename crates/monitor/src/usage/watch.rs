//! The thread that measures, and the handle through which the node's watcher talks to it.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use mpi_check_analysis::slowness;
use mpi_check_host::process::cgroup::MemoryCgroup;
use mpi_check_host::process::threads::own_cpu_time;
use mpi_check_host::unwind::Unwinder;
use mpi_check_model::logged::Logged;
use mpi_check_model::usage::Usage;
use mpi_check_model::workload::RankProcess;

use super::meter::Meter;

/// Short launches are over before the first look.
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// Memory is read, and a few stacks, this often while the step is young, and later this often.
const TICKS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(4));
const STACKS_PER_TICK: usize = 4;
/// For each of counters and stacks: the CPU seconds to start with, and the share of a CPU after that.
const FIRST_CREDIT: f64 = 0.15;
const SHARE: f64 = 0.0001;
/// A stack that takes longer has loaded a library's symbols, which happens once.
const STACK_COST: f64 = 0.002;
/// A node that keeps seeming slow says so this often at most, at growing intervals.
const MOST_ALERTS: u32 = 4;

/// What the scheduler gave the step on this node.
#[derive(Clone, Copy, Default)]
pub struct Allotment {
    pub cpus: Option<u32>,
    pub gpus: u32,
}

type Latest = Arc<Mutex<Option<(Usage, Option<MemoryCgroup>)>>>;

/// All methods return at once. Measuring ends when this is dropped.
pub struct UsageWatch {
    ranks: Sender<Vec<RankProcess>>,
    latest: Latest,
}

impl UsageWatch {
    /// `alert` is called when the figures are worth a report. `age` is that of the first rank.
    pub fn start(
        node: String,
        (allotment, age): (Allotment, Duration),
        slow_after: Option<Duration>,
        unwinder: Unwinder,
        alert: impl Fn() + Send + 'static,
    ) -> UsageWatch {
        let ((ranks, received), latest) = (mpsc::channel(), Latest::default());
        let (shared, started) = (Arc::clone(&latest), Instant::now().checked_sub(age).unwrap_or_else(Instant::now));
        let usage = Usage { nodes: vec![node], cpus: allotment.cpus, gpus: allotment.gpus, ..Usage::default() };
        let measure = move || measure(Meter::new(usage, started, unwinder), &received, &shared, slow_after, alert);
        thread::Builder::new().name("usage".into()).spawn(measure).or_log("usage is not measured");
        UsageWatch { ranks, latest }
    }

    /// To be called whenever the living ranks change.
    pub fn set_ranks(&self, ranks: Vec<RankProcess>) {
        let _ = self.ranks.send(ranks);
    }

    pub fn latest(&self) -> Option<Usage> {
        let (mut usage, cgroup) = self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone()?;
        usage
            .memory
            .iter_mut()
            .for_each(|memory| memory.peak_with_cache = cgroup.as_ref().and_then(MemoryCgroup::peak));
        Some(usage).filter(|usage| !usage.groups.is_empty())
    }
}

/// Does some work if what it has used so far is within its ration. It is charged at most `most`.
fn rationed(used: &mut f64, age: Duration, most: f64, work: impl FnOnce()) -> bool {
    let (is_allowed, before) = (*used < FIRST_CREDIT + SHARE * age.as_secs_f64(), own_cpu_time());
    if is_allowed {
        work();
        *used += (own_cpu_time() - before).as_secs_f64().min(most);
    }
    is_allowed
}

fn measure(
    mut meter: Meter,
    ranks: &Receiver<Vec<RankProcess>>,
    latest: &Latest,
    slow_after: Option<Duration>,
    alert: impl Fn(),
) {
    let started = Instant::now();
    let (mut next_tick, mut next_counters, mut used) = (started + FIRST_LOOK, Duration::ZERO, [0.0; 2]);
    // For slowness and for memory: how often it was told, and when it may be again.
    let mut alerts = [(0, Duration::ZERO); 2];
    loop {
        match ranks.recv_timeout(next_tick.saturating_duration_since(Instant::now())) {
            Err(RecvTimeoutError::Disconnected) => return,
            Ok(living) => meter.set_ranks(ranks.try_iter().last().unwrap_or(living)),
            Err(RecvTimeoutError::Timeout) => {}
        }
        let age = started.elapsed();
        if Instant::now() < next_tick {
            continue;
        }
        next_tick = Instant::now() + (age / 60).clamp(TICKS.0, TICKS.1);
        if meter.living() == 0 {
            continue;
        }
        let counter_cost = used[0];
        let has_counted = age >= next_counters && rationed(&mut used[0], age, f64::MAX, || meter.read_counters());
        if has_counted {
            // On a full node the first credit must last for a while.
            let is_costly = used[0] - counter_cost > FIRST_CREDIT / 20.0;
            next_counters = age + if is_costly { age * 3 / 2 } else { age / 12 }.max(FIRST_LOOK * 9 / 10);
        }
        meter.read_memory();
        let signs = [has_counted && slowness::is_suspect(&meter.usage, slow_after), slowness::runs_short(&meter.usage)];
        let is_due = [0, 1].map(|kind| signs[kind] && alerts[kind].0 < MOST_ALERTS && age >= alerts[kind].1);
        if is_due[1] && !has_counted {
            meter.read_counters();
        }
        *latest.lock().unwrap_or_else(PoisonError::into_inner) = Some((meter.usage.clone(), meter.cgroup()));
        for (count, next) in alerts.iter_mut().zip(is_due).filter_map(|(kind, is_due)| is_due.then_some(kind)) {
            (*count, *next) = (*count + 1, (age * 3).max(slow_after.unwrap_or_default()));
            alert();
        }
        (0..STACKS_PER_TICK.min(meter.living()))
            .for_each(|_| _ = rationed(&mut used[1], age, STACK_COST, || meter.read_stack()));
    }
}
