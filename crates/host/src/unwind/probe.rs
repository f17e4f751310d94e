//! A sample for the profile. It has to show where a thread is at a moment of our choosing, in the kernel too, and is
//! collected later, so that a thread which is slow to give one does not change when the next is taken.

use std::time::{Duration, Instant};

use mpi_check_model::sample::{Thread, ThreadState};

use super::capture::{self, Capture};
use super::live::LiveProcess;
use super::perf::PendingSample;
use crate::process::threads;
use crate::process::usage::Bytes;

/// Of the thread's own CPU time: more than most time steps, whose end makes up for our having held up a rank.
const LATE: Duration = Duration::from_millis(8);
/// Each tick costs a thread a little, so one that stays in the kernel gets them this rarely.
const SLOWED: Duration = Duration::from_micros(500);
const FIRST_WAIT: Duration = Duration::from_millis(15);
const DEADLINE: Duration = Duration::from_secs(3);
/// Of short calls that come evenly, so many tries miss at most about 1% of a thread's time.
const TRIES: u32 = 32;

pub struct Probe {
    thread: u32,
    is_slowed: bool,
    started: Instant,
    bytes: Bytes,
    /// `None` where performance events are refused.
    pending: Option<PendingSample>,
    /// Its stack while it waited for a CPU or was in the kernel.
    frozen: Option<Capture>,
    aim: Aim,
}

/// Which sample a probe accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Aim {
    /// For a thread that has no CPU, and so is sampled where it waits for one.
    Any,
    /// A late tick in the kernel says nothing of the call there. So prompt ticks then seek the thread in the kernel, and
    /// what they disturb can falsify no more than the kernel's share.
    UserMode,
    /// With so many tries left after this one.
    Kernel(u32),
    /// The next try is yet to begin.
    Missed(u32),
}

impl Aim {
    fn period(self) -> Duration {
        if self == Aim::UserMode { LATE } else { PendingSample::SOON }
    }

    /// A tick in the kernel gives no sample. The next comes a period later, or sooner for a late probe that was slowed.
    fn has_missed_a_tick(self, cpu_time: Duration) -> bool {
        cpu_time >= self.period() + self.period().min(SLOWED)
    }

    /// `None` if a sample that came after this CPU time is accepted.
    fn after(self, cpu_time: Duration) -> Option<Aim> {
        // The sample then comes just after a long call, which may be too rare to be found again.
        let stayed_in_kernel = cpu_time > LATE * 2 + SLOWED;
        match self {
            Aim::UserMode if self.has_missed_a_tick(cpu_time) && !stayed_in_kernel => Some(Aim::Missed(TRIES)),
            Aim::Kernel(tries @ 1..) if !self.has_missed_a_tick(cpu_time) => Some(Aim::Missed(tries - 1)),
            _ => None,
        }
    }
}

pub struct Probed {
    /// Without frames where its stack cannot be had.
    pub thread: Thread,
    /// If it was at work in the kernel: its counters before and after. The frames may be from just after that work.
    pub kernel_work: Option<(Bytes, Bytes)>,
}

/// What a step of probing gives.
pub enum Outcome {
    Probed(Box<Probed>),
    Pending(Probe),
    Gone,
}

impl Probe {
    /// On a full node we have just taken a rank's CPU, which makes the others wait. So a thread that has a CPU is sampled
    /// late, when that has passed.
    pub fn start(process: &mut LiveProcess, thread: u32) -> Outcome {
        resting(process, thread).unwrap_or_else(|| Probe::request(process, thread, Aim::UserMode))
    }

    fn request(process: &mut LiveProcess, thread: u32, mut aim: Aim) -> Outcome {
        let bytes = Bytes::of_thread(thread);
        let (pending, started) = (PendingSample::with_period(thread, aim.period()).ok(), Instant::now());
        if let Some(pending) = pending.as_ref().filter(|pending| aim == Aim::UserMode && pending.cpu_time().is_zero()) {
            aim = Aim::Any;
            pending.set_period(aim.period());
        }
        let is_held = |pending: &PendingSample| {
            let cpu_time = pending.cpu_time();
            (cpu_time.is_zero() || aim.has_missed_a_tick(cpu_time)) && pending.wait(Duration::ZERO).is_none()
        };
        let soon = pending.as_ref().filter(|_| aim != Aim::UserMode);
        let frozen = soon.and_then(|pending| process.copy_stack(thread).filter(|_| is_held(pending)));
        Probe { thread, is_slowed: false, started, bytes, pending, frozen, aim }.collect(process, FIRST_WAIT)
    }

    /// Waits for at most `time`.
    pub fn collect(mut self, process: &mut LiveProcess, time: Duration) -> Outcome {
        if let Aim::Missed(tries) = self.aim {
            return Probe::request(process, self.thread, Aim::Kernel(tries));
        }
        let Some(pending) = &self.pending else { return probed(Thread::default(), None) };
        let kernel_work =
            |cpu_time| self.aim.has_missed_a_tick(cpu_time).then(|| (self.bytes, Bytes::of_thread(self.thread)));
        if let Some((registers, stack, cpu_time)) = pending.wait(time) {
            if let Some(aim) = self.aim.after(cpu_time) {
                return Outcome::Pending(Probe { aim, pending: None, frozen: None, ..self });
            }
            let kernel_work = kernel_work(cpu_time);
            let capture = Capture { registers, stack, system_call: None };
            let frames = process.frames_before(self.thread, &capture, self.frozen.as_ref());
            return probed(Thread { frames, ..Thread::default() }, kernel_work);
        }
        let (cpu_time, is_overdue) = (pending.cpu_time(), self.started.elapsed() > DEADLINE);
        // The other aims are for a thread that was running, even if it has fallen asleep since.
        if let Some(outcome) = (self.aim == Aim::Any || is_overdue).then(|| resting(process, self.thread)).flatten() {
            return outcome;
        } else if is_overdue {
            return probed(Thread::default(), kernel_work(cpu_time));
        } else if cpu_time > LATE && !self.is_slowed {
            pending.set_period(SLOWED);
            self.is_slowed = true;
        }
        Outcome::Pending(self)
    }
}

fn probed(thread: Thread, kernel_work: Option<(Bytes, Bytes)>) -> Outcome {
    Outcome::Probed(Box::new(Probed { thread, kernel_work }))
}

/// `None` for a thread that runs.
fn resting(process: &mut LiveProcess, thread: u32) -> Option<Outcome> {
    let memory = process.memory();
    let capture = match memory.as_ref().map(|memory| capture::resting(memory, thread)) {
        Some(Ok(None)) => return None,
        capture => capture.and_then(Result::ok).flatten(),
    };
    let Some(state) = threads::status(thread).map(|status| status.state) else { return Some(Outcome::Gone) };
    let seen = match capture.and_then(|capture| process.unwind(memory, Ok(Some(capture))).ok()) {
        Some(stack) => process.thread(thread, state, &stack),
        None if state == ThreadState::Running => return None,
        None => Thread { state, ..Thread::default() },
    };
    Some(probed(seen, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOON: Duration = PendingSample::SOON;

    #[test]
    fn a_late_tick_in_the_kernel_is_replaced_unless_the_thread_stayed_there() {
        assert_eq!(Aim::UserMode.after(LATE + SOON), None);
        assert_eq!(Aim::UserMode.after(FIRST_WAIT + SLOWED), Some(Aim::Missed(TRIES)));
        assert_eq!(Aim::UserMode.after(LATE * 2 + SOON), Some(Aim::Missed(TRIES)));
        assert_eq!(Aim::UserMode.after(LATE * 10), None);
    }

    #[test]
    fn the_search_ends_in_the_kernel_or_with_its_last_try() {
        assert_eq!(Aim::Kernel(5).after(SOON), Some(Aim::Missed(4)));
        assert_eq!([Aim::Kernel(5).after(SOON * 2), Aim::Kernel(0).after(SOON)], [None, None]);
    }
}
