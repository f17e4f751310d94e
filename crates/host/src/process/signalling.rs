//! Notices the two things that come just before a process's end, in the order in which they happen.
//!
//! - slurmstepd is about to signal a step, which it tells no plugin. It first reads the list of processes from the
//!   step's cgroup. Under cgroup v2 it may open `cgroup.kill` instead.
//! - A dying process closes its files, from the highest descriptor down. That is before its parent can reap it, so
//!   `/proc` may still show its exit status.
//!
//! inotify tells both on every kernel. It holds no file open, so no process can feel it.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::attachments;
use super::read::Pid;

/// The files that slurmstepd touches before it signals a step.
pub struct SignalWatch(Vec<(PathBuf, WatchFlags)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Signals,
    /// A file of this process was closed, though perhaps by another process.
    Closed(Pid),
    /// The same for its last socket, which it also closes when a peer is gone.
    Disconnected(Pid),
}

/// Becomes readable when it has notices.
pub struct Notices {
    inotify: OwnedFd,
    signals: Vec<i32>,
    /// The processes for which each file is watched.
    holders: HashMap<i32, Vec<Pid>>,
    /// Every watched process, with the watch of its last socket.
    sockets: HashMap<Pid, Option<i32>>,
}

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
        if let Some(step) = step_after(":freezer:/") {
            let list = mount.join("freezer").join(step).join("cgroup.procs");
            return Ok(SignalWatch(vec![(list, WatchFlags::CLOSE_NOWRITE)]));
        }
        let step = mount.join(step_after("0::/").ok_or_else(|| io::Error::other("the step has no cgroup"))?);
        Ok(SignalWatch(vec![
            (step.join("slurm/cgroup.procs"), WatchFlags::CLOSE_NOWRITE),
            // `cgroup.kill` is unreadable, and so can only be watched through its folder.
            (step.join("user"), WatchFlags::OPEN),
        ]))
    }
}

impl Notices {
    pub fn new() -> io::Result<Notices> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Notices { inotify, signals: Vec::new(), holders: HashMap::new(), sockets: HashMap::new() })
    }

    pub fn watch_signals(&mut self, SignalWatch(files): SignalWatch) -> io::Result<()> {
        for (file, flags) in files {
            self.signals.push(inotify::add_watch(&self.inotify, file, flags)?);
        }
        Ok(())
    }

    /// Watches a file that only this process has. Launchers give each rank a pipe as its standard error. For a launcher
    /// itself, or the child of a script, its program's file may do.
    pub fn watch_closing(&mut self, pid: Pid) -> io::Result<()> {
        let errors = format!("/proc/{pid}/fd/2");
        let is_pipe = fs::read_link(&errors)?.as_os_str().as_encoded_bytes().starts_with(b"pipe:");
        let pipe = is_pipe.then(|| inotify::add_watch(&self.inotify, errors, WatchFlags::CLOSE_WRITE).ok()).flatten();
        let watch = match pipe.filter(|pipe| self.holders.get(pipe).is_none_or(|holders| holders.contains(&pid))) {
            Some(pipe) => pipe,
            None => inotify::add_watch(&self.inotify, format!("/proc/{pid}/exe"), WatchFlags::CLOSE_NOWRITE)?,
        };
        self.hold(watch, pid);
        self.sockets.entry(pid).or_default();
        Ok(())
    }

    /// Also watches the socket that each process would now close first, which tells of its death before any peer knows.
    /// The other files may follow seconds later, as when a GPU's driver lies between.
    pub fn watch_last_sockets(&mut self) {
        for (pid, before) in self.sockets.clone() {
            let watch = |socket| inotify::add_watch(&self.inotify, socket, WatchFlags::CLOSE_WRITE).ok();
            let Some(watch) = attachments::last_socket(pid).and_then(watch) else { continue };
            if before != Some(watch) {
                self.release(pid, |held| Some(held) == before);
                self.hold(watch, pid);
                self.sockets.insert(pid, Some(watch));
            }
        }
    }

    pub fn watches_a_process(&self) -> bool {
        !self.sockets.is_empty()
    }

    pub fn forget(&mut self, pid: Pid) {
        self.sockets.remove(&pid);
        self.release(pid, |_| true);
    }

    fn hold(&mut self, watch: i32, pid: Pid) {
        let holders = self.holders.entry(watch).or_default();
        if !holders.contains(&pid) {
            holders.push(pid);
        }
    }

    fn release(&mut self, pid: Pid, is_meant: impl Fn(i32) -> bool) {
        self.holders.retain(|&watch, holders| {
            holders.retain(|&holder| holder != pid || !is_meant(watch));
            if holders.is_empty() {
                let _ = inotify::remove_watch(&self.inotify, watch);
            }
            !holders.is_empty()
        });
    }

    /// Those since the last call, in their order.
    pub fn take(&self) -> Vec<Notice> {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let (mut events, mut notices) = (inotify::Reader::new(&self.inotify, &mut buffer), Vec::new());
        while let Ok(event) = events.next() {
            let is_listing = event.events().contains(ReadFlags::CLOSE_NOWRITE);
            if self.signals.contains(&event.wd()) && (is_listing || event.file_name() == Some(c"cgroup.kill")) {
                notices.push(Notice::Signals);
            }
            // The event does not say which of several processes it was.
            if let Some(&[pid]) = self.holders.get(&event.wd()).map(Vec::as_slice) {
                let is_socket = self.sockets.get(&pid) == Some(&Some(event.wd()));
                notices.push(if is_socket { Notice::Disconnected(pid) } else { Notice::Closed(pid) });
            }
        }
        notices
    }
}

/// Asks for short turns on a CPU for this thread. It gets no more CPU time by that, but from Linux 6.12 on it runs as
/// soon as it is woken, as any thread that sleeps a lot did up to 6.5.
pub fn ask_for_prompt_wakeups() -> io::Result<()> {
    const SHORTEST_TURN_NANOS: u64 = 100_000;
    // SAFETY: the structure is plain numbers, and the kernel reads or writes no more of it than the size given.
    let has_failed = unsafe {
        let mut settings: libc::sched_attr = std::mem::zeroed();
        libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size_of::<libc::sched_attr>(), 0) != 0 || {
            settings.sched_runtime = SHORTEST_TURN_NANOS;
            settings.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0) != 0
        }
    };
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl AsFd for Notices {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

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
        let mut notices = Notices::new().unwrap();
        notices.watch_signals(SignalWatch::under(mount.path(), "0::/job_1/step_0/user/task_0\n").unwrap()).unwrap();
        fs::read(step.join("user/memory.stat")).unwrap();
        assert_eq!(notices.take(), []);
        fs::read(step.join("slurm/cgroup.procs")).unwrap();
        assert_eq!([notices.take(), notices.take()], [vec![Notice::Signals], vec![]]);
        fs::write(step.join("user/cgroup.kill"), "1").unwrap();
        assert_eq!(notices.take(), [Notice::Signals]);
    }

    #[test]
    fn only_the_last_socket_of_a_process_is_watched() {
        let script = "import socket\nkept = []\nwhile True:\n \
            kept.append(socket.socket()) if input() == 'open' else kept.pop(0).close()\n print(flush=True)";
        let mut command = Command::new("python3");
        command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut child, mut notices) = (command.spawn().unwrap(), Notices::new().unwrap());
        let pid = child.id();
        let mut order = |word: &str| {
            writeln!(child.stdin.as_ref().unwrap(), "{word}").unwrap();
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        };
        for _ in 0..2 {
            order("open");
            // Only now is it sure to be Python, and no script that starts it.
            notices.watch_closing(pid).unwrap();
            notices.watch_last_sockets();
        }
        order("close");
        assert_eq!(notices.take(), []);
        order("close");
        assert_eq!(notices.take(), [Notice::Disconnected(pid)]);
        child.wait().unwrap();
    }

    #[test]
    fn ends_keep_their_order_however_late_they_are_read() {
        let start = || Command::new("cat").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut children, mut notices) = ([start(), start(), start()], Notices::new().unwrap());
        children.iter().for_each(|child| notices.watch_closing(child.id()).unwrap());
        let order = [1, 2, 0].map(|index| {
            children[index].wait().unwrap();
            Notice::Closed(children[index].id())
        });
        assert_eq!(notices.take(), order);
    }
}
