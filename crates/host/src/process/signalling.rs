//! Notices that slurmstepd is about to signal a step's processes, which it tells no plugin.
//!
//! Under cgroup v1 it first reads their list from the step's freezer. Under v2 it can kill them without reading anything.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// Becomes readable before the signals are sent.
pub struct SignalWatch(OwnedFd);

impl SignalWatch {
    /// From the text of a task's `cgroup` file.
    pub fn new(cgroups: &str) -> io::Result<SignalWatch> {
        let freezer = cgroups.lines().find_map(|line| line.split_once(":freezer:")).map(|(_, path)| path);
        let step = freezer.filter(|path| path.contains("/step_"));
        let step = step.ok_or_else(|| io::Error::other("the step has no freezer cgroup"))?;
        let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        inotify::add_watch(&watch, format!("/sys/fs/cgroup/freezer{step}/cgroup.procs"), WatchFlags::CLOSE_NOWRITE)?;
        Ok(SignalWatch(watch))
    }

    /// Forgets what it has noticed so far.
    pub fn clear(&self) {
        while rustix::io::read(&self.0, &mut [0; 1024]).is_ok() {}
    }
}

impl AsFd for SignalWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
