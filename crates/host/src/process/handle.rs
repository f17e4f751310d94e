//! A hold on one process that a reused pid cannot fool.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use mpi_check_model::logged::Logged;
use mpi_check_model::record::Exit;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, Signal};

use super::output::JobOutput;
use super::read::{self, Pid};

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

    fn stat(&self) -> Option<procfs::process::Stat> {
        read::stat(self.pid).filter(|stat| stat.starttime == self.birth)
    }

    pub fn is_alive(&self) -> bool {
        // Under `hidepid`, /proc does not show a process that has changed its user and not yet started a program.
        let is_hidden = || to_rustix(self.pid).is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok());
        read::stat(self.pid).map_or_else(is_hidden, |stat| stat.starttime == self.birth && read::is_alive(&stat))
    }

    /// How an ended process ended. `/proc` tells until its parent reaps it; Linux 6.15 and later tell after that.
    pub fn exit(&self) -> Exit {
        // To one who may not trace the process, `stat` shows the status as 0. This link says so instead.
        let link = std::fs::read_link(format!("/proc/{}/exe", self.pid));
        let is_shown = !link.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied);
        let unreaped = self.stat().filter(|stat| is_shown && stat.state == 'Z').and_then(|stat| stat.exit_code);
        unreaped.or_else(|| self.reaped_status()).map_or(Exit::Unknown, Exit::from_wait_status)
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

fn to_rustix(pid: Pid) -> Option<rustix::process::Pid> {
    rustix::process::Pid::from_raw(pid.try_into().ok()?)
}
