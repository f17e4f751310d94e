//! Decides when a node reports on a launch, checks what its ranks left behind, and is done with it. Events and the
//! time go in, and actions come out.

use std::mem;
use std::time::{Duration, Instant};

use mpi_check_protocol::SHARED_TAIL_DELAY;

/// Deaths come in bursts; one report takes a burst.
pub const SOON: Duration = Duration::from_millis(30);
/// How long ranks may take to die after their launcher, and launchers to return after their ranks.
pub const SETTLE: Duration = Duration::from_secs(1);

/// Who ends a launch's ranks on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndedBy {
    /// It also kills whatever they leave behind.
    Slurm,
    Launcher,
    /// Under `run` there may be no scheduler to end a rank that has lost its launcher.
    Watcher,
}

/// A launch only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Running,
    /// On all nodes, as the session says. A launcher that has not returned is held up by what they left behind.
    RanksEnded,
    /// The session says that the launcher is gone.
    Over,
    /// Nothing more is sent.
    Closed,
}

/// Which of the launch's processes on this node have ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ended {
    pub ranks: bool,
    pub launcher: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Tick,
    /// A rank or the launcher.
    ProcessEnded,
    /// The answer to [`Action::CheckLeftovers`], if some still run.
    LeftoversRemain,
    AllRanksEnded,
    LaunchOver,
    /// The watcher is about to exit.
    StepEnded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Send,
    CheckLeftovers {
        may_end: bool,
    },
    /// Send the last report.
    Close,
}

#[derive(Debug)]
pub struct Lifecycle {
    pub ended_by: EndedBy,
    enforces: bool,
    started: Instant,
    stage: Stage,
    /// Without those that were asked for.
    sends: u32,
    is_asked: bool,
    send_due: Option<Instant>,
    /// When to see again whether the launch is over.
    check_due: Option<Instant>,
    /// When the last of its output will have come from the relay.
    output_due: Option<Instant>,
}

fn bring_forward(due: &mut Option<Instant>, to: Instant) {
    *due = Some(due.map_or(to, |earlier| earlier.min(to)));
}

impl Lifecycle {
    pub fn new(ended_by: EndedBy, enforces: bool, started: Instant) -> Lifecycle {
        Lifecycle {
            ended_by,
            enforces,
            started,
            stage: Stage::Running,
            sends: 0,
            is_asked: false,
            send_due: None,
            check_due: None,
            output_due: None,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.stage == Stage::Closed
    }

    /// Closes it without a last report.
    pub fn discard(&mut self) {
        self.stage = Stage::Closed;
    }

    /// When to give it an [`Event::Tick`].
    pub fn next_due(&self) -> Option<Instant> {
        self.send_due.into_iter().chain(self.check_due).min().filter(|_| !self.is_closed())
    }

    /// Each report makes the next wait longer, so that no job can make a node send without end.
    pub fn send_within(&mut self, now: Instant, delay: Duration) {
        bring_forward(&mut self.send_due, now + delay.max(SOON * self.sends.saturating_sub(3).min(32).pow(2)));
    }

    /// For a report that the session or the sampler has asked for, which ration their requests themselves.
    pub fn send_at_once(&mut self, now: Instant) {
        (self.send_due, self.is_asked) = (Some(now), true);
    }

    /// Keeps a launch that has failed open until its reason can have come. A step's end brings that at once.
    pub fn await_output(&mut self, now: Instant) {
        self.output_due.get_or_insert(now + SHARED_TAIL_DELAY + SETTLE);
    }

    pub fn count_send(&mut self) {
        self.sends += u32::from(!mem::take(&mut self.is_asked));
    }

    pub fn decide(&mut self, now: Instant, event: Event, ended: Ended) -> Vec<Action> {
        match event {
            _ if self.is_closed() => {}
            Event::StepEnded => return self.close(),
            Event::Tick => return self.take_due(now, ended),
            _ if self.ended_by == EndedBy::Slurm => {}
            Event::ProcessEnded if ended.ranks && ended.launcher => return self.close_after_output(now),
            Event::ProcessEnded if ended.ranks || ended.launcher => bring_forward(&mut self.check_due, now + SETTLE),
            Event::ProcessEnded => {}
            Event::LeftoversRemain => {
                bring_forward(&mut self.check_due, now + ((now - self.started) / 20).clamp(SETTLE / 4, SETTLE * 2));
            }
            Event::AllRanksEnded => self.advance(now, Stage::RanksEnded),
            Event::LaunchOver => self.advance(now, Stage::Over),
        }
        Vec::new()
    }

    fn advance(&mut self, now: Instant, stage: Stage) {
        (self.stage, self.check_due) = (self.stage.max(stage), Some(now));
    }

    fn close(&mut self) -> Vec<Action> {
        self.stage = Stage::Closed;
        vec![Action::Close]
    }

    fn close_after_output(&mut self, now: Instant) -> Vec<Action> {
        self.check_due = self.output_due.filter(|due| *due > now);
        if self.check_due.is_some() { Vec::new() } else { self.close() }
    }

    fn take_due(&mut self, now: Instant, ended: Ended) -> Vec<Action> {
        let is_check_due = self.check_due.take_if(|due| *due <= now).is_some();
        if is_check_due && (ended.launcher || (self.stage == Stage::Over && self.ended_by == EndedBy::Watcher)) {
            return self.close_after_output(now);
        }
        // A process that holds the launcher's output open keeps it from returning, so this cannot wait for that.
        let may_end = self.enforces && self.stage == Stage::RanksEnded;
        let check = (is_check_due && ended.ranks).then_some(Action::CheckLeftovers { may_end });
        check.into_iter().chain(self.send_due.take_if(|due| *due <= now).map(|_| Action::Send)).collect()
    }
}

#[cfg(test)]
mod tests;
