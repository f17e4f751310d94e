//! A hold on one process that a reused pid cannot fool.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use mpi_check_model::logged::Logged;
use mpi_check_model::record::Exit;
use procfs::FromRead;
use procfs::process::{Stat, StatFlags, Status};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, Signal};

use super::output::JobOutput;
use super::read::{self, Pid};
use super::threads;

/// `struct pidfd_info` in its first, 64-byte version.
#[repr(C)]
#[derive(Default)]
struct PidfdInfo {
    mask: u64,
    cgroup: u64,
    ids: [u32; 11],
    wait_status: i32,
}

const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
const PIDFD_INFO_EXIT: u64 = 1 << 3;

pub struct Handle {
    pub pid: Pid,
    /// In clock ticks since boot. With the pid it names the process where the kernel has no pidfd (before 5.3).
    pub birth: u64,
    descriptor: Option<OwnedFd>,
}

impl Handle {
    pub fn open(pid: Pid) -> Option<Handle> {
        // The descriptor comes first, so that it cannot be of a later process than the birth.
        let handle = Handle::of_living(pid, 0);
        Some(Handle { birth: read::stat(pid)?.starttime, ..handle })
    }

    /// For a process that is known to live, although `/proc` may hide it.
    pub fn of_living(pid: Pid, birth: u64) -> Handle {
        let descriptor =
            to_rustix(pid).and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).or_log("no pidfd"));
        Handle { pid, birth, descriptor }
    }

    /// Becomes readable when the process ends.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.descriptor.as_ref().map(AsFd::as_fd)
    }

    /// Its standard error: the very same open file where we may take that, so that our lines and its own keep their order.
    pub fn standard_error(&self) -> io::Result<File> {
        let same =
            self.descriptor().and_then(|own| rustix::process::pidfd_getfd(own, 2, PidfdGetfdFlags::empty()).ok());
        same.map_or_else(|| JobOutput::of(self.pid).open(), |same| Ok(same.into()))
    }

    fn stat(&self) -> Option<Stat> {
        read::stat(self.pid).filter(|stat| stat.starttime == self.birth)
    }

    /// Whether its pid is in use, which is far cheaper to ask than whether it lives.
    pub fn may_exist(&self) -> bool {
        to_rustix(self.pid).is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
    }

    pub fn is_alive(&self) -> bool {
        // Under `hidepid`, /proc does not show a process that has changed its user and not yet started a program.
        let is_hidden = || self.may_exist();
        read::stat(self.pid).map_or_else(is_hidden, |stat| stat.starttime == self.birth && read::is_alive(&stat))
    }

    /// How it ended, or `None` while it runs. A process that has given up its memory has ended.
    pub fn ending(&self) -> Option<Exit> {
        let stat = match read::stat(self.pid) {
            Some(stat) if stat.starttime == self.birth => stat,
            None if self.may_exist() => return None,
            _ => return Some(self.exit_in(None)),
        };
        // The main thread may end before the others.
        let others_have_ended = || threads::list(self.pid).into_iter().all(|thread| threads::status(thread).is_none());
        (is_exiting(&stat) && (stat.num_threads <= 1 || others_have_ended())).then(|| self.exit_in(Some(stat)))
    }

    /// A dying process does so only after it has freed its memory, which takes a large one long.
    pub fn has_given_up_files(&self) -> bool {
        let has_files = |thread| Status::from_file(format!("/proc/{thread}/status")).is_ok_and(|it| it.fdsize > 0);
        !threads::list(self.pid).into_iter().any(has_files)
    }

    /// How a process ended that is known to have.
    pub fn exit(&self) -> Exit {
        self.exit_in(self.stat().filter(is_exiting))
    }

    /// `/proc` tells the status until the parent reaps it; Linux 6.15 and later tell after that.
    fn exit_in(&self, unreaped: Option<Stat>) -> Exit {
        // To one who may not trace the process, `stat` shows the status as 0. This link says so instead.
        let is_refused = || {
            let link = std::fs::read_link(format!("/proc/{}/exe", self.pid));
            link.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        };
        let shown = unreaped.and_then(|stat| stat.exit_code).filter(|&status| status != 0 || !is_refused());
        shown.or_else(|| self.reaped_status()).map_or(Exit::Unknown, Exit::from_wait_status)
    }

    fn reaped_status(&self) -> Option<i32> {
        let mut info = PidfdInfo { mask: PIDFD_INFO_EXIT, ..PidfdInfo::default() };
        // SAFETY: the request encodes the size of `info`, so the kernel writes nothing beyond it.
        let result = unsafe { libc::ioctl(self.descriptor()?.as_raw_fd(), PIDFD_GET_INFO as _, &raw mut info) };
        (result == 0 && info.mask & PIDFD_INFO_EXIT != 0).then_some(info.wait_status)
    }

    /// Whether it was still there to be signalled.
    pub fn signal(&self, signal: Signal) -> bool {
        match self.descriptor() {
            Some(descriptor) => rustix::process::pidfd_send_signal(descriptor, signal).is_ok(),
            None => {
                self.stat().is_some_and(|stat| read::is_alive(&stat))
                    && to_rustix(self.pid).is_some_and(|pid| rustix::process::kill_process(pid, signal).is_ok())
            }
        }
    }
}

/// The kernel sets a thread's exit status after this flag, and before it takes the thread's memory.
fn is_exiting(stat: &Stat) -> bool {
    stat.flags & StatFlags::PF_EXITING.bits() != 0 && stat.vsize == 0
}

fn to_rustix(pid: Pid) -> Option<rustix::process::Pid> {
    rustix::process::Pid::from_raw(pid.try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use mpi_check_tests::{Program, wait_until};

    use super::*;

    #[test]
    fn a_process_has_ended_only_when_all_its_threads_have() {
        let source = "#include <pthread.h>\n#include <stdio.h>\n#include <stdlib.h>\n\
            void *last(void *unused) { getchar(); exit(0); }\n\
            int main() { pthread_t other; pthread_create(&other, 0, last, 0); pthread_exit(0); }";
        let mut child = Command::new(Program::new("headless.c", source).build()).stdin(Stdio::piped()).spawn().unwrap();
        // As on a kernel without pidfds.
        let handle = Handle { descriptor: None, ..Handle::open(child.id()).unwrap() };
        wait_until("its main thread has ended", || handle.stat().unwrap().state == 'Z');
        assert_eq!((handle.ending(), handle.has_given_up_files()), (None, false));
        drop(child.stdin.take());
        wait_until("it has ended", || handle.ending() == Some(Exit::Code(0)));
        wait_until("its files are closed", || handle.has_given_up_files());
        child.wait().unwrap();
        assert_eq!(handle.ending(), Some(Exit::Unknown));
    }
}
