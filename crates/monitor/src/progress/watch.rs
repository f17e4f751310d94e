//! The thread that watches, and the handle through which the node's watcher talks to it.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use mpi_check_host::process::threads::own_cpu_time;
use mpi_check_host::unwind;
use mpi_check_model::sample::{Reason, Sample};
use mpi_check_model::workload::RankProcess;
use serde::{Deserialize, Serialize};

use super::node::NodeWatch;
use super::rank::Depth;
use super::schedule::{Schedule, Stillness};

/// Short launches are over before the first look.
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// The time between the two looks that answer a request.
const REQUEST_SPAN: Duration = Duration::from_millis(1100);
/// Ranks that are cancelled seem to move for a moment, as in a signal handler.
const DYING: Duration = Duration::from_millis(300);
/// How long ranks may take from a timeout to the end of their step.
const GIVING_UP: Duration = Duration::from_secs(15);
/// A stall that has lasted this long is remembered for the verdict.
const SHORTEST_STALL: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    /// The answer to a request.
    Sampled(Sample),
    /// No living rank of the node has moved for `hang_after`.
    Stalled(Sample),
    /// That is no longer so.
    Moving,
}

#[derive(Default)]
struct Stall {
    current: Option<Sample>,
    /// The one before, and when it was over.
    past: Option<(Sample, Instant)>,
}

enum Order {
    Ranks(Vec<RankProcess>),
    Request(Reason),
}

/// All methods return at once. Watching ends when this is dropped.
pub struct ProgressWatch {
    orders: Sender<Order>,
    stall: Arc<Mutex<Stall>>,
}

impl ProgressWatch {
    pub fn start(
        node: String,
        hang_after: Option<Duration>,
        unwinder: unwind::Unwinder,
        tell: impl Fn(Progress) + Send + 'static,
    ) -> ProgressWatch {
        let ((orders, received), stall) = (mpsc::channel(), Arc::default());
        let shared = Arc::clone(&stall);
        let watch = move || {
            let (node, schedule) = (NodeWatch::new(node, hang_after, unwinder), Schedule::new(hang_after));
            Watching {
                node,
                schedule,
                hang_after,
                tell,
                stall: shared,
                full_looks: None,
                is_told: false,
                accounted: Instant::now(),
            }
            .run(&received);
        };
        if let Err(error) = thread::Builder::new().name("progress".into()).spawn(watch) {
            log::debug!("progress is not watched: {error}");
        }
        ProgressWatch { orders, stall }
    }

    /// To be called whenever the living ranks change.
    pub fn set_ranks(&self, ranks: Vec<RankProcess>) {
        let _ = self.orders.send(Order::Ranks(ranks));
    }

    /// Answered with [`Progress::Sampled`], after a second or so.
    pub fn request(&self, reason: Reason) {
        let _ = self.orders.send(Order::Request(reason));
    }

    /// The latest sample, if the node was stalled, however briefly, when its ranks were last seen alive.
    /// With `or_just_before`, a stall that has only just ended counts too.
    pub fn last_stall(&self, or_just_before: bool) -> Option<Sample> {
        let Stall { current, past } = &*self.stall.lock().unwrap_or_else(PoisonError::into_inner);
        let past = past.as_ref().filter(|(_, over)| or_just_before && over.elapsed() < GIVING_UP);
        current.as_ref().or(past.map(|(sample, _)| sample)).cloned()
    }
}

struct Watching<Tell> {
    node: NodeWatch,
    schedule: Schedule,
    hang_after: Option<Duration>,
    tell: Tell,
    stall: Arc<Mutex<Stall>>,
    /// The first and the last of the looks at all ranks, while they are followed.
    full_looks: Option<(Instant, Instant)>,
    is_told: bool,
    /// When the schedule was last told of the time that has passed.
    accounted: Instant,
}

impl<Tell: Fn(Progress)> Watching<Tell> {
    fn run(mut self, orders: &Receiver<Order>) {
        let started = Instant::now();
        let (mut next_tick, mut idle_event) = (started + FIRST_LOOK, None);
        let mut is_second_look_due = false;
        loop {
            let first = match orders.recv_timeout(next_tick.saturating_duration_since(Instant::now())) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let mut requests = Vec::new();
            for order in first.into_iter().chain(orders.try_iter()) {
                match order {
                    Order::Ranks(ranks) => self.node.set_ranks(ranks),
                    Order::Request(reason) => requests.push(reason),
                }
            }
            if !requests.is_empty() {
                self.answer(&requests);
            } else if Instant::now() < next_tick {
                continue;
            } else if self.node.has_ranks() {
                idle_event.get_or_insert_with(|| {
                    unwind::idle_event().inspect_err(|error| log::debug!("no perf events: {error}"))
                });
                // We were suspended along with the job, so that time does not count.
                if next_tick.elapsed() > self.schedule.tick().max(Duration::from_secs(2)) {
                    self.node.forget();
                }
                // A sentinel that has just begun to wait gets a second look soon, unless it goes on before.
                let is_second = std::mem::take(&mut is_second_look_due);
                if !is_second || !self.node.sentinel_has_returned() {
                    self.tick();
                }
                is_second_look_due = !is_second && self.node.sentinel_begins_to_wait();
            }
            let pause =
                if is_second_look_due { self.schedule.tick() / 4 } else { self.schedule.pause(started.elapsed()) };
            next_tick = Instant::now() + pause;
        }
    }

    fn tick(&mut self) {
        let of_sentinel = self.node.look_at_sentinel();
        self.schedule.note_wait(of_sentinel.unwrap_or_default());
        self.full_looks.take_if(|_| !self.node.follows_all());
        let still = of_sentinel.map(|of_sentinel| Stillness {
            of_sentinel,
            followed: self.full_looks.map(|(first, last)| (first.elapsed(), last.elapsed())),
            of_node: self.node.still_since().map(|since| since.elapsed()),
            is_told: self.is_told,
        });
        let (is_full, before) = (still.is_some_and(|still| self.schedule.is_full_look_due(&still)), own_cpu_time());
        if is_full {
            self.node.look_for_motion();
            self.note_full_look();
        }
        self.judge(is_full);
        let passed = std::mem::replace(&mut self.accounted, Instant::now()).elapsed();
        self.schedule.account(passed, if is_full { own_cpu_time() - before } else { Duration::ZERO });
    }

    fn note_full_look(&mut self) {
        let now = Instant::now();
        self.full_looks = self.node.follows_all().then(|| (self.full_looks.map_or(now, |(first, _)| first), now));
    }

    fn answer(&mut self, requests: &[Reason]) {
        let depth = if requests.contains(&Reason::Asked) { Depth::MayStop } else { Depth::AllThreads };
        self.node.look_at_all(depth);
        if self.node.still_since().is_none_or(|since| since.elapsed() < REQUEST_SPAN) {
            thread::sleep(REQUEST_SPAN);
            self.node.look_at_all(depth);
        }
        self.note_full_look();
        self.judge(true);
        requests.iter().for_each(|&reason| (self.tell)(Progress::Sampled(self.node.sample(reason))));
    }

    /// Only a look at all ranks can begin a stall; any look can end one.
    fn judge(&mut self, saw_all: bool) {
        let still = self.node.still_since().map(|since| since.elapsed());
        let has_hung = self.hang_after.is_some_and(|limit| still.is_some_and(|time| time >= limit));
        if still.is_none() && self.stall.lock().is_ok_and(|stall| stall.current.is_some()) {
            thread::sleep(DYING);
            if self.node.is_ending() {
                return;
            }
        }
        if saw_all || still.is_none() {
            let sample = (has_hung || still >= Some(SHORTEST_STALL)).then(|| self.node.sample(Reason::Stall));
            let mut stall = self.stall.lock().unwrap_or_else(PoisonError::into_inner);
            let before = std::mem::replace(&mut stall.current, sample.clone());
            if before.is_some() != sample.is_some() {
                log::debug!("the ranks {}", if sample.is_some() { "stand still" } else { "move" });
                stall.past = before.map(|before| (before, Instant::now()));
            }
            drop(stall);
            match (std::mem::replace(&mut self.is_told, has_hung), sample.filter(|_| has_hung)) {
                (false, Some(sample)) => (self.tell)(Progress::Stalled(sample)),
                (true, None) => (self.tell)(Progress::Moving),
                _ => {}
            }
        }
    }
}
