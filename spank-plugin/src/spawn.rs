//! Starts the command as the job's user. Nothing else in the plugin forks.

use std::ffi::{CStr, CString, c_int};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, Stdio};
use std::{env, fs, io, ptr, thread};

use mpi_check_protocol::channel::Sender;
use mpi_check_protocol::{SLURMS_VARIABLES, VERSION, socket};

use crate::guard::Result;
use crate::site::Site;

/// Missing from the libc crate; the same on every architecture that Slurm runs on.
const F_SETSIG: c_int = 10;

pub struct User {
    pub uid: libc::uid_t,
    pub gid: libc::gid_t,
    pub groups: Vec<libc::gid_t>,
}

/// A running supervisor or watcher.
pub struct Helper {
    pub channel: Sender,
    /// When this closes, as it does however we end, the kernel kills the helper, even a stopped or hung one.
    _lifeline: OwnedFd,
}

/// `user` is whom root becomes; srun, which already is the user, passes `None` and shares its standard error.
pub fn start(site: &Site, role: &str, user: Option<User>) -> Result<Helper> {
    let (ours, theirs) = socket::pair()?;
    let (lifeline_end, lifeline) = io::pipe()?;
    let mut command = Command::new(&site.command);
    command.arg(role).arg(format!("--protocol={VERSION}")).args(&site.config);
    command.env_clear().stdin(theirs).stdout(lifeline_end);
    // The supervisor gets standard error under another number, so that a command that is broken cannot print.
    let shares_stderr = user.is_none();
    if user.is_some() {
        command.current_dir("/").stderr(Stdio::null());
        // The watcher runs outside the job's limits, where the job's own values would let a user have code loaded.
        command.envs(SLURMS_VARIABLES.iter().filter_map(|name| Some((name, env::var_os(name)?))));
    }
    let outside = user.as_ref().and_then(|_| cgroup_outside_step());
    // SAFETY: between fork and exec this makes only system calls, on data prepared before.
    unsafe {
        command.pre_exec(move || {
            check(libc::setsid())?;
            close_other_descriptors();
            if shares_stderr {
                check(libc::dup2(2, 3))?;
                check(libc::dup2(libc::open(c"/dev/null".as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC), 2))?;
            }
            if let Some(user) = &user {
                outside.iter().for_each(|processes| write_zero(processes));
                write_zero(c"/proc/self/oom_score_adj");
                become_user(user)?;
            }
            die_with_lifeline()
        });
    }
    detach(command).map_err(|error| format!("cannot start {}: {error}", site.command.display()))?;
    Ok(Helper { channel: Sender(ours), _lifeline: lifeline.into() })
}

/// Under cgroup v2 Slurm kills whatever shares slurmstepd's cgroup together with the tasks, and drains the node if
/// it cannot. The watcher has to outlive the tasks, so it goes where slurmstepd itself starts out.
fn cgroup_outside_step() -> Option<CString> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let step = cgroups.lines().find_map(|line| line.strip_prefix("0::"))?.strip_suffix("/slurm")?;
    let scope = step.rsplitn(3, '/').nth(2)?;
    CString::new(format!("/sys/fs/cgroup{scope}/system/cgroup.procs")).ok()
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Runs a command outside our process tree, all of which `proctrack/linuxproc` signals. The step does not wait for it
/// to start; one that cannot is noticed when it does not answer.
fn detach(mut command: Command) -> io::Result<()> {
    // SAFETY: glibc keeps malloc usable after a fork, and neither copy returns or unwinds into Slurm.
    let child = unsafe {
        let child = check(libc::fork())?;
        if child == 0 {
            if libc::fork() == 0 {
                let _ = panic::catch_unwind(AssertUnwindSafe(|| command.exec()));
            }
            libc::_exit(0);
        }
        child
    };
    // SAFETY: it only waits. Left to slurmstepd, the child would make it sleep as it does after a task's exit.
    let reap = move || unsafe { libc::waitpid(child, ptr::null_mut(), 0) };
    thread::Builder::new().spawn(reap).map(drop)
}

fn close_other_descriptors() {
    // SAFETY: marking descriptors to close at exec disturbs nothing that is still in use before it.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, c_int::MAX, libc::CLOSE_RANGE_CLOEXEC) == 0 {
            return;
        }
        // Before Linux 5.11. Descriptors are numbered from the lowest free one, so a long gap is the end.
        let (mut descriptor, mut last_open) = (3, 3);
        while descriptor < last_open + 1024 {
            if libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) == 0 {
                last_open = descriptor;
            }
            descriptor += 1;
        }
    }
}

/// For a cgroup's process list, 0 means the writer. Where the write is refused, the helper still works.
fn write_zero(file: &CStr) {
    // SAFETY: the path is a C string and the buffer holds the one byte written.
    unsafe { libc::write(libc::open(file.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC), c"0".as_ptr().cast(), 1) };
}

fn become_user(user: &User) -> io::Result<()> {
    // SAFETY: the length is that of the list. Real, effective and saved IDs all change, so there is no way back.
    unsafe {
        check(libc::setgroups(user.groups.len(), user.groups.as_ptr()))?;
        check(libc::setresgid(user.gid, user.gid, user.gid))?;
        check(libc::setresuid(user.uid, user.uid, user.uid)).map(drop)
    }
}

/// Standard output is the reading end of the lifeline. Nothing is ever written to it, so its only event is the close.
fn die_with_lifeline() -> io::Result<()> {
    // SAFETY: these only set attributes of a descriptor that this process owns.
    unsafe {
        check(libc::fcntl(1, libc::F_SETOWN, libc::getpid()))?;
        check(libc::fcntl(1, F_SETSIG, libc::SIGKILL))?;
        check(libc::fcntl(1, libc::F_SETFL, libc::O_ASYNC)).map(drop)
    }
}
