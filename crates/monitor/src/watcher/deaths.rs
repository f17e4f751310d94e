//! The true order of deaths, and their exit statuses. slurmstepd reaps in batches, but epoll and inotify list events in
//! the order in which they happened, however late we come to ask.
//!
//! A death is noticed by the first of three: the closing of the process's files, its pidfd (Linux 5.3), or polling.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use mpi_check_host::process::signalling::{Notice, Notices, SignalWatch, ask_for_prompt_wakeups};
use mpi_check_host::process::{Handle, Pid};
use mpi_check_model::logged::Logged;
use mpi_check_model::record::Exit;
use mpi_check_protocol::{Micros, SECOND, now};
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

/// No process has these pids. Listeners count on from the last.
const CHANNEL: u64 = 1 << 32;
const BELL: u64 = CHANNEL + 1;
const NOTICES: u64 = CHANNEL + 2;
const FIRST_LISTENER: u64 = CHANNEL + 3;

/// Where the kernel has no pidfd: how often it is asked whether a pid is still in use.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// And how often whether that is a zombie's or a new process's, which costs far more.
const THOROUGH_INTERVAL: Duration = Duration::from_secs(5);
/// Ranks connect mostly while they are young. Their sockets are looked at again after half their age, or this time.
const SOCKETS_INTERVAL: Duration = Duration::from_millis(500);
/// A rank dies of Slurm's signal within this time. Slurm's accounting, too, lists the processes now and then.
const SIGNAL_TO_DEATH: Micros = SECOND / 2;
/// A rank that dies this soon after the watch for signals began may have got one just before.
const WATCH_TO_DEATH: Micros = SECOND / 50;

pub struct Death {
    pub pid: Pid,
    pub exit: Exit,
    /// No two are the same.
    pub at: Micros,
    /// The most by which that is late where only polling found the death, which then has no place in the order.
    pub lag: Micros,
    /// Whether Slurm had just begun to signal the step, where that is watched.
    pub was_signalled: Option<bool>,
}

pub struct Deaths {
    epoll: OwnedFd,
    handles: HashMap<Pid, Handle>,
    /// Made when first needed, as a user may have only 128 on a node.
    notices: Option<Notices>,
    /// `Some` once a process has no pidfd.
    polled: Option<Polled>,
    /// `Some` while a process's files are watched.
    socket_rounds: Option<SocketRounds>,
    latest: Micros,
    signals: Option<Signals>,
}

/// When the watch for Slurm's signals began, and when Slurm last began to signal the step.
#[derive(Clone, Copy)]
struct Signals {
    watched_since: Micros,
    last: Option<Micros>,
}

impl Signals {
    /// `None` where a signal may have been missed.
    fn precede(self, death: Micros) -> Option<bool> {
        let was_signalled = self.last.is_some_and(|at| at + SIGNAL_TO_DEATH > death);
        (was_signalled || self.watched_since + WATCH_TO_DEATH < death).then_some(was_signalled)
    }
}

/// When the last poll was, and the last thorough one.
#[derive(Clone, Copy)]
struct Polled {
    last: Instant,
    thorough: Instant,
}

/// When the youngest process came, and when the sockets are looked at next.
#[derive(Clone, Copy)]
struct SocketRounds {
    since: Instant,
    next: Instant,
}

impl Deaths {
    /// Waiting also ends when `channel` has a message, and each time that `bell` is written to.
    pub fn new(channel: &OwnedFd, bell: &OwnedFd) -> io::Result<Deaths> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, channel, EventData::new_u64(CHANNEL), EventFlags::IN)?;
        epoll::add(&epoll, bell, EventData::new_u64(BELL), EventFlags::IN | EventFlags::ET)?;
        Ok(Deaths {
            epoll,
            handles: HashMap::new(),
            notices: None,
            polled: None,
            socket_rounds: None,
            latest: 0,
            signals: None,
        })
    }

    pub fn wake_for_callers(&self, listener: impl AsFd, index: usize) -> io::Result<()> {
        // Only for each new one, as a caller that cannot be accepted would wake us without end.
        let data = EventData::new_u64(FIRST_LISTENER + index as u64);
        Ok(epoll::add(&self.epoll, listener, data, EventFlags::IN | EventFlags::ET)?)
    }

    pub fn watch_signals(&mut self, watch: SignalWatch) -> io::Result<()> {
        self.notices()?.watch_signals(watch)?;
        self.signals = Some(Signals { watched_since: now(), last: None });
        Ok(())
    }

    pub fn watches_signals(&self) -> bool {
        self.signals.is_some()
    }

    fn notices(&mut self) -> io::Result<&mut Notices> {
        if let Some(notices) = self.notices.take() {
            return Ok(self.notices.insert(notices));
        }
        let notices = Notices::new()?;
        epoll::add(&self.epoll, &notices, EventData::new_u64(NOTICES), EventFlags::IN)?;
        // Before Linux 6.15, an exit status is lost once the parent has reaped its process.
        ask_for_prompt_wakeups().or_log("exit statuses may be missed");
        Ok(self.notices.insert(notices))
    }

    pub fn forget(&self, channel: &OwnedFd) -> io::Result<()> {
        Ok(epoll::delete(&self.epoll, channel)?)
    }

    /// For a process that runs its own program by now. False if it is gone already.
    pub fn expect(&mut self, pid: Pid) -> bool {
        let exists = self.handles.contains_key(&pid) || Handle::open(pid).map(|it| self.expect_of(it)).is_some();
        if exists {
            self.notices().and_then(|notices| notices.watch_closing(pid)).or_log("a death may be noticed late");
            let since = Instant::now();
            let next = self.socket_rounds.iter().map(|rounds| rounds.next).fold(since + SOCKETS_INTERVAL, Instant::min);
            self.socket_rounds = Some(SocketRounds { since, next });
        }
        exists
    }

    pub fn expect_of(&mut self, handle: Handle) {
        let pid = handle.pid;
        let add = |descriptor| epoll::add(&self.epoll, descriptor, EventData::new_u64(pid.into()), EventFlags::IN);
        if handle.descriptor().is_none_or(|descriptor| add(descriptor).is_err()) {
            self.polled.get_or_insert(Polled { last: Instant::now(), thorough: Instant::now() });
        }
        self.handles.insert(pid, handle);
    }

    pub fn handle(&self, pid: Pid) -> Option<&Handle> {
        self.handles.get(&pid)
    }

    /// The deaths since the last call, in their order, and the listeners with callers. Waits at most until `until`.
    pub fn wait(&mut self, until: Option<Instant>) -> io::Result<(Vec<Death>, Vec<usize>)> {
        let next_poll = self.polled.map(|polled| polled.last + POLL_INTERVAL);
        let due = [until, next_poll, self.socket_rounds.map(|rounds| rounds.next)].into_iter().flatten().min();
        let left = due.map(|due| due.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        let mut events = Vec::with_capacity(self.handles.len() + 8);
        match epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let (mut deaths, mut callers) = (Vec::new(), Vec::new());
        for source in events.iter().map(|event| event.data.u64()) {
            match source {
                NOTICES => self.read_notices(&mut deaths),
                CHANNEL | BELL => {}
                FIRST_LISTENER.. => callers.push((source - FIRST_LISTENER) as usize),
                pid => {
                    let exit = self.handle(pid as Pid).map(Handle::exit);
                    deaths.extend(exit.and_then(|exit| self.take_death(pid as Pid, exit, Duration::ZERO)));
                }
            }
        }
        if next_poll.is_some_and(|due| due <= Instant::now()) {
            self.poll(&mut deaths);
        }
        if let Some(rounds) = self.socket_rounds.as_mut().filter(|rounds| rounds.next <= Instant::now()) {
            rounds.next = Instant::now() + SOCKETS_INTERVAL.max(rounds.since.elapsed() / 2);
            self.notices.iter_mut().for_each(Notices::watch_last_sockets);
        }
        Ok((deaths, callers))
    }

    fn read_notices(&mut self, deaths: &mut Vec<Death>) {
        for notice in self.notices.as_ref().map(Notices::take).unwrap_or_default() {
            match notice {
                Notice::Signals => self.signals.iter_mut().for_each(|signals| signals.last = Some(now())),
                // One that closed it for a lost peer, and has been killed since, did not die at this place in the order.
                Notice::Disconnected(pid) if !self.handle(pid).is_some_and(Handle::has_given_up_files) => {}
                Notice::Closed(pid) | Notice::Disconnected(pid) => {
                    let exit = self.handle(pid).and_then(Handle::ending);
                    deaths.extend(exit.and_then(|exit| self.take_death(pid, exit, Duration::ZERO)));
                }
            }
        }
    }

    fn poll(&mut self, deaths: &mut Vec<Death>) {
        let (Some(before), now) = (self.polled, Instant::now()) else { return };
        let is_thorough = before.thorough + THOROUGH_INTERVAL <= now;
        let has_died = |handle: &Handle| match handle.may_exist() {
            false => Some((handle.pid, handle.exit(), before.last)),
            true => (is_thorough && !handle.is_alive()).then(|| (handle.pid, handle.exit(), before.thorough)),
        };
        let found: Vec<_> = self.handles.values().filter_map(has_died).collect();
        self.polled = Some(Polled { last: now, thorough: if is_thorough { now } else { before.thorough } });
        // Those that died a moment ago have left a notice, which has their order.
        self.read_notices(deaths);
        deaths.extend(found.into_iter().filter_map(|(pid, exit, alive)| self.take_death(pid, exit, alive.elapsed())));
    }

    /// `None` if it was noticed before.
    fn take_death(&mut self, pid: Pid, exit: Exit, lag: Duration) -> Option<Death> {
        self.handles.remove(&pid)?;
        self.notices.iter_mut().for_each(|notices| notices.forget(pid));
        self.socket_rounds.take_if(|_| !self.notices.as_ref().is_some_and(Notices::watches_a_process));
        self.latest = now().max(self.latest + 1);
        let was_signalled = self.signals.filter(|_| lag.is_zero()).and_then(|signals| signals.precede(self.latest));
        Some(Death { pid, exit, at: self.latest, lag: lag.as_micros() as Micros, was_signalled })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_death_just_after_the_watch_began_is_not_known_to_have_had_no_signal() {
        let unsignalled = Signals { watched_since: SECOND, last: None };
        assert_eq!([SECOND + 1000, 2 * SECOND].map(|death| unsignalled.precede(death)), [None, Some(false)]);
        let signalled = Signals { last: Some(SECOND + 500), ..unsignalled };
        assert_eq!([SECOND + 1000, 2 * SECOND].map(|death| signalled.precede(death)), [Some(true), Some(false)]);
    }
}
