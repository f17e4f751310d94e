//! Notices that slurmstepd is about to signal a step's processes, which it tells no plugin.
//!
//! It first reads their list from the step's cgroup. Under cgroup v2 it may open `cgroup.kill` instead.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// Becomes readable before the signals are sent.
pub struct SignalWatch(OwnedFd);

impl SignalWatch {
    /// From the text of a task's `cgroup` file.
    pub fn new(cgroups: &str) -> io::Result<SignalWatch> {
        SignalWatch::under(Path::new("/sys/fs/cgroup"), cgroups)
    }

    fn under(mount: &Path, cgroups: &str) -> io::Result<SignalWatch> {
        let step_after = |mark: &str| {
            let (_, path) = cgroups.lines().find_map(|line| line.split_once(mark))?;
            let is_step =
                |folder: &&Path| folder.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"step_"));
            Path::new(path).ancestors().find(is_step)
        };
        let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        if let Some(step) = step_after(":freezer:/") {
            inotify::add_watch(
                &watch,
                mount.join("freezer").join(step).join("cgroup.procs"),
                WatchFlags::CLOSE_NOWRITE,
            )?;
        } else {
            let step = mount.join(step_after("0::/").ok_or_else(|| io::Error::other("the step has no cgroup"))?);
            inotify::add_watch(&watch, step.join("slurm/cgroup.procs"), WatchFlags::CLOSE_NOWRITE)?;
            // `cgroup.kill` is unreadable, and so can only be watched through its folder.
            inotify::add_watch(&watch, step.join("user"), WatchFlags::OPEN)?;
        }
        Ok(SignalWatch(watch))
    }

    /// Whether signals were prepared since the last call.
    pub fn has_noticed(&self) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let (mut events, mut noticed) = (inotify::Reader::new(&self.0, &mut buffer), false);
        while let Ok(event) = events.next() {
            noticed |=
                event.events().contains(inotify::ReadFlags::CLOSE_NOWRITE) || event.file_name() == Some(c"cgroup.kill");
        }
        noticed
    }
}

impl AsFd for SignalWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    // Simulated, for hosts whose kernel runs version 1; `bench/teardown` meets whichever is real.
    #[test]
    fn under_version_2_listing_and_killing_are_noticed_but_measuring_is_not() {
        let mount = tempfile::tempdir().unwrap();
        let step = mount.path().join("job_1/step_0");
        for file in ["slurm/cgroup.procs", "user/cgroup.kill", "user/memory.stat"].map(|file| step.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let watch = SignalWatch::under(mount.path(), "0::/job_1/step_0/user/task_0\n").unwrap();
        fs::read(step.join("user/memory.stat")).unwrap();
        assert!(!watch.has_noticed());
        fs::read(step.join("slurm/cgroup.procs")).unwrap();
        assert!(watch.has_noticed() && !watch.has_noticed());
        fs::write(step.join("user/cgroup.kill"), "1").unwrap();
        assert!(watch.has_noticed());
    }
}
