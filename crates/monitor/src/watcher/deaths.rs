//! The true order of deaths. slurmstepd reaps in batches, but epoll lists descriptors in the order in which they
//! became ready, however late we come to ask.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use mpi_check_host::process::{Handle, Pid};
use mpi_check_model::record::Exit;
use mpi_check_protocol::{Micros, now};
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

/// No process has this pid.
const CHANNEL: u64 = 0;

/// How often `/proc` is asked where the kernel has no pidfd.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Death {
    pub pid: Pid,
    pub exit: Exit,
    /// No two are the same.
    pub at: Micros,
}

pub struct Deaths {
    epoll: OwnedFd,
    handles: HashMap<Pid, Handle>,
    next_poll: Option<Instant>,
    latest: Micros,
}

impl Deaths {
    /// Waiting also ends when `channel` has a message.
    pub fn new(channel: &OwnedFd) -> io::Result<Deaths> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, channel, EventData::new_u64(CHANNEL), EventFlags::IN)?;
        Ok(Deaths { epoll, handles: HashMap::new(), next_poll: None, latest: 0 })
    }

    pub fn forget_channel(&self, channel: &OwnedFd) -> io::Result<()> {
        Ok(epoll::delete(&self.epoll, channel)?)
    }

    /// False if the process is gone already.
    pub fn expect(&mut self, pid: Pid) -> bool {
        if self.handles.contains_key(&pid) {
            return true;
        }
        let Some(handle) = Handle::open(pid) else { return false };
        let add = |descriptor| epoll::add(&self.epoll, descriptor, EventData::new_u64(pid.into()), EventFlags::IN);
        if handle.descriptor().is_none_or(|descriptor| add(descriptor).is_err()) {
            self.next_poll.get_or_insert_with(Instant::now);
        }
        self.handles.insert(pid, handle);
        true
    }

    pub fn handle(&self, pid: Pid) -> Option<&Handle> {
        self.handles.get(&pid)
    }

    /// The deaths since the last call, in their order; waits for one, or for a message, at most until `until`.
    pub fn wait(&mut self, until: Option<Instant>) -> io::Result<Vec<Death>> {
        let left =
            until.into_iter().chain(self.next_poll).min().map(|due| due.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        let mut events = Vec::with_capacity(self.handles.len() + 1);
        match epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut dead: Vec<Pid> = events.iter().map(|event| event.data.u64() as Pid).collect();
        if self.next_poll.is_some_and(|due| due <= Instant::now()) {
            dead.extend(self.handles.values().filter(|handle| !handle.is_alive()).map(|handle| handle.pid));
            self.next_poll = Some(Instant::now() + POLL_INTERVAL);
        }
        let seen = now();
        let death = |pid| {
            let exit = self.handles.remove(&pid)?.exit();
            self.latest = seen.max(self.latest + 1);
            Some(Death { pid, exit, at: self.latest })
        };
        Ok(dead.into_iter().filter_map(death).collect())
    }
}
