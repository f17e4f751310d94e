//! Follows one thread from look to look, to tell whether it has moved.

use std::time::Duration;

use mpi_check_analysis::stacks::{
    Activity, FrameExt, is_binding, is_transferring, mpi_entry, own_frames, polling_call, reaches_outside,
    varying_frames,
};
use mpi_check_host::process::threads::Status;
use mpi_check_host::unwind::{self, Breakpoint, LiveProcess, Stack};
use mpi_check_model::frame::Frame;
use mpi_check_model::sample::{Thread, ThreadState, call_path};

/// A thread that sleeps now, but has used more than this share of a CPU since the last look, works in bursts.
const WORKING_SHARE: f64 = 0.03;
/// How many stacks tell a loop that only polls from one that also works.
const POLLING_LOOKS: usize = 12;
/// How often a thread that was asleep is looked at before it counts as awake.
const NAPPING_LOOKS: usize = 5;
/// The frames that are kept of a thread, besides those inside MPI.
const MOST_FRAMES: usize = 48;

pub struct ThreadWatch {
    pub id: u32,
    pub seen: Thread,
    pub activity: Activity,
    /// Why its stack could not be had.
    pub problem: Option<String>,
    pub call: Option<Call>,
    cpu_time: Duration,
}

/// An MPI call that a thread was seen in.
pub struct Call {
    /// The address that it returns to, and the stack pointer there.
    returns_to: (u64, u64),
    pub digest: Option<u32>,
    /// The program may talk to processes that are not its ranks.
    pub reaches_outside: bool,
    breakpoint: Option<Breakpoint>,
}

/// What a look at a thread needs.
pub struct Look<'a> {
    pub process: &'a mut LiveProcess,
    pub status: Status,
    /// Since the look before.
    pub interval: Duration,
    /// The user has asked, so it may be stopped if there is no other way.
    pub may_stop: bool,
}

impl ThreadWatch {
    pub fn new(id: u32) -> ThreadWatch {
        let (seen, activity) = (Thread::default(), Activity::Computing);
        ThreadWatch { id, seen, activity, problem: None, call: None, cpu_time: Duration::ZERO }
    }

    /// Whether the call that it was seen in is known to have returned. This takes one system call.
    pub fn has_returned(&self) -> bool {
        self.call.as_ref().and_then(|call| call.breakpoint.as_ref()).is_some_and(Breakpoint::was_hit)
    }

    /// Looks again, and says whether the thread has stood still since the last look.
    pub fn is_still(&mut self, look: &mut Look) -> bool {
        let used = look.status.cpu_time.saturating_sub(std::mem::replace(&mut self.cpu_time, look.status.cpu_time));
        let has_rested =
            used.is_zero() && look.status.state == self.seen.state && self.seen.state != ThreadState::Running;
        if has_rested && !self.seen.frames.is_empty() {
            return self.activity > Activity::Computing;
        }
        let (before, was, earlier) = (std::mem::take(&mut self.seen), self.activity, self.call.take());
        let mut stack = self.read(look);
        // A loop of naps is awake now and then, and on a crowded node for long.
        let is_napping = (was == Activity::Sleeping || before.polls_with.is_some()) && used < look.interval / 2;
        for _ in 0..if is_napping { NAPPING_LOOKS } else { 0 } {
            if self.seen.state != ThreadState::Running {
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
            stack = self.read(look);
        }
        // A loop of polls is now and then found between two of them.
        for _ in 0..if was == Activity::Polling { NAPPING_LOOKS } else { 0 } {
            if self.activity == Activity::Computing {
                stack = self.read(look);
            }
        }
        let is_same_activity = was == self.activity;
        let is_resting = used.as_secs_f64() <= WORKING_SHARE * look.interval.as_secs_f64();
        match (self.activity, stack) {
            (Activity::Suspended | Activity::Computing, _) => false,
            (Activity::Blocked, Some(stack)) => self.stays_in_call(earlier, &stack, look),
            (Activity::Polling, Some(stack)) => self.only_polls(earlier, &stack, look),
            (Activity::Idle, _) => is_same_activity,
            (Activity::Sleeping, Some(stack)) if call_path(&before.frames) == call_path(&self.seen.frames) => {
                self.note_polling(earlier, &stack, look);
                is_resting || self.activity == Activity::Polling
            }
            _ => is_same_activity && is_resting && call_path(&before.frames) == call_path(&self.seen.frames),
        }
    }

    fn read(&mut self, look: &mut Look) -> Option<Stack> {
        let may_stop = look.may_stop && look.status.state == ThreadState::Running;
        let mut stack = look.process.stack(self.id);
        if may_stop && !stack.as_ref().is_ok_and(|stack| !stack.frames.is_empty()) && unwind::idle_event().is_err() {
            stack = look.process.stack_by_stopping(self.id).or(stack);
        }
        self.problem = stack.as_ref().err().cloned();
        let state = match (look.status.state, stack.as_ref().is_ok_and(Stack::was_asleep)) {
            (ThreadState::Running, true) => ThreadState::Asleep,
            (ThreadState::Asleep | ThreadState::Disk, false) if stack.is_ok() => ThreadState::Running,
            (state, _) => state,
        };
        let frames = stack.as_ref().map(|stack| stack.frames.clone()).unwrap_or_default();
        self.seen = Thread { frames, state, ..Thread::default() };
        self.activity = Activity::of(&self.seen);
        self.seen.varying = varying_frames(&self.seen.frames, self.activity);
        self.seen.frames.truncate(self.seen.varying + MOST_FRAMES);
        stack.ok()
    }

    /// A healthy loop that is nearly always inside MPI has the same stack as a deadlock, but its calls return.
    fn stays_in_call(&mut self, earlier: Option<Call>, stack: &Stack, look: &mut Look) -> bool {
        let Some(mut call) = Call::on(stack) else { return false };
        let is_same = |earlier: &Call| {
            earlier.returns_to == call.returns_to
                && earlier.breakpoint.as_ref().map_or(earlier.digest == call.digest, |breakpoint| !breakpoint.was_hit())
        };
        let Some(earlier) = earlier.filter(is_same) else {
            call.breakpoint = Breakpoint::set(self.id, call.returns_to.0).ok();
            self.seen.has_breakpoint = call.breakpoint.is_some();
            call.reaches_outside = imports_connecting_call(look.process, stack);
            // It may have left the call before the breakpoint was set.
            let is_armed_in_call = |breakpoint: &Breakpoint| {
                breakpoint.was_hit() || self.call_now(look).is_some_and(|now| now.returns_to == call.returns_to)
            };
            self.call = call.breakpoint.as_ref().is_none_or(is_armed_in_call).then_some(call);
            return false;
        };
        self.seen.has_breakpoint = earlier.breakpoint.is_some();
        self.call = Some(earlier);
        // A library that spins copies a few bytes now and then, but is not found at it twice.
        !(is_transferring(&stack.frames)
            && look.process.stack(self.id).is_ok_and(|again| is_transferring(&again.frames)))
    }

    /// A loop that naps between its polls is hardly ever seen inside MPI, but its code shows what it calls.
    fn note_polling(&mut self, earlier: Option<Call>, stack: &Stack, look: &Look) -> Option<()> {
        let own = stack.frames.iter().position(Frame::is_own).filter(|&own| own > 0)?;
        let polls_with =
            look.process.called_nearby(&stack.frames[own]).iter().find_map(|called| polling_call(called))?;
        let call = Call::of_frame(stack, own - 1)?;
        if earlier.is_some_and(|earlier| earlier.digest == call.digest) {
            (self.seen.polls_with, self.activity) = (Some(polls_with), Activity::Polling);
        }
        self.call = Some(Call { reaches_outside: imports_connecting_call(look.process, stack), ..call });
        Some(())
    }

    fn call_now(&self, look: &mut Look) -> Option<Call> {
        Call::on(&look.process.stack(self.id).ok()?)
    }

    /// Whether it does nothing but ask again and again. A loop that counts its turns or watches a clock changes its
    /// variables, and may have an end of its own.
    fn only_polls(&mut self, earlier: Option<Call>, stack: &Stack, look: &mut Look) -> bool {
        let Some(mut call) = Call::on(stack) else { return false };
        let looping = &stack.frames[self.seen.varying + 1..];
        let (mut digests, mut was_missed) = (Vec::from_iter(call.digest), false);
        for _ in 0..POLLING_LOOKS {
            let Ok(again) = look.process.stack(self.id) else { return false };
            // On a crowded node it may not get a CPU in time to be seen.
            if again.frames.is_empty() && !std::mem::replace(&mut was_missed, true) {
                continue;
            }
            let state = if again.was_asleep() { ThreadState::Asleep } else { ThreadState::Running };
            match Activity::of(&Thread { frames: again.frames.clone(), state, ..Thread::default() }) {
                Activity::Polling => digests.extend(Call::on(&again).and_then(|call| call.digest)),
                // The loop itself, or a stub through which it calls.
                Activity::Computing
                    if again.frames.len() <= looping.len() + 1
                        && again
                            .frames
                            .first()
                            .is_some_and(|frame| frame.function.is_none() || frame.function == looping[0].function) => {
                }
                _ => return false,
            }
        }
        // The digest takes in a few of the library's own bytes, which differ as the call begins and ends.
        let times = |digest: Option<u32>| digests.iter().filter(|&&seen| Some(seen) == digest).count();
        let earlier = earlier.filter(|earlier| times(earlier.digest) > 0);
        let is_still = earlier.is_some() && digests.len() > POLLING_LOOKS / 2;
        call.digest = digests.iter().copied().max_by_key(|&digest| times(Some(digest)));
        call.reaches_outside =
            earlier.map_or_else(|| imports_connecting_call(look.process, stack), |earlier| earlier.reaches_outside);
        self.call = Some(call);
        is_still
    }
}

impl Call {
    fn on(stack: &Stack) -> Option<Call> {
        Call::of_frame(stack, mpi_entry(&stack.frames)?)
    }

    fn of_frame(stack: &Stack, entry: usize) -> Option<Call> {
        let (returns_to, digest) = (stack.return_of(entry)?, stack.digest_above(entry));
        Some(Call { returns_to, digest, reaches_outside: false, breakpoint: None })
    }
}

fn imports_connecting_call(process: &LiveProcess, stack: &Stack) -> bool {
    let mut frames: Vec<&Frame> = own_frames(&stack.frames).filter(|frame| !is_binding(frame)).collect();
    frames.sort_by_key(|frame| &frame.module);
    frames.dedup_by_key(|frame| &frame.module);
    frames.iter().any(|frame| process.imports(frame, reaches_outside))
}
