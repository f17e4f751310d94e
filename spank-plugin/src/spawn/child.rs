//! What a new process does to become the helper. It allocates nothing and takes no lock.

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

pub struct User {
    pub uid: libc::uid_t,
    pub gid: libc::gid_t,
    pub groups: Vec<libc::gid_t>,
}

/// Missing from the libc crate; the same on every architecture that Slurm runs on.
const F_SETSIG: c_int = 10;

/// A list as `execve` takes it.
pub struct Strings {
    pointers: Vec<*const c_char>,
    _texts: Vec<CString>,
}

impl Strings {
    pub fn new(texts: Vec<CString>) -> Strings {
        Strings { pointers: texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect(), _texts: texts }
    }
}

pub struct Child<'a> {
    pub command: Strings,
    pub environment: Strings,
    pub channel: BorrowedFd<'a>,
    pub lifeline: BorrowedFd<'a>,
    pub user: Option<User>,
    /// The process list of the cgroup to move to.
    pub cgroup: Option<CString>,
}

impl Child<'_> {
    /// Returns only if it fails. Signals stay blocked until the command is ready for them.
    ///
    /// # Safety
    /// The caller is a new process, whose descriptors nothing else uses.
    pub unsafe fn exec(&self) -> io::Result<()> {
        // SAFETY: by the promise above. Paths are C strings, and both lists end with a null pointer.
        unsafe {
            check(libc::setsid())?;
            check(libc::dup2(self.channel.as_raw_fd(), 0))?;
            check(libc::dup2(self.lifeline.as_raw_fd(), 1))?;
            close_other_descriptors();
            // The supervisor gets standard error under another number, so that a command that is broken cannot print.
            if self.user.is_none() {
                check(libc::dup2(2, 3))?;
            }
            check(libc::dup2(libc::open(c"/dev/null".as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC), 2))?;
            if let Some(user) = &self.user {
                check(libc::chdir(c"/".as_ptr()))?;
                self.cgroup.iter().for_each(|processes| write_zero(processes));
                write_zero(c"/proc/self/oom_score_adj");
                become_user(user)?;
            }
            die_with_lifeline()?;
            let command = self.command.pointers.as_ptr();
            check(libc::execve(*command, command, self.environment.pointers.as_ptr()))
        }
    }
}

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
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
    // glibc's own functions would wait for slurmstepd's other threads, which this copy lacks.
    unsafe {
        check(libc::syscall(libc::SYS_setgroups, user.groups.len(), user.groups.as_ptr()))?;
        check(libc::syscall(libc::SYS_setresgid, user.gid, user.gid, user.gid))?;
        check(libc::syscall(libc::SYS_setresuid, user.uid, user.uid, user.uid))
    }
}

/// Standard output is the reading end of the lifeline. Nothing is ever written to it, so its only event is the close.
fn die_with_lifeline() -> io::Result<()> {
    // SAFETY: these only set attributes of a descriptor that this process owns.
    unsafe {
        check(libc::fcntl(1, libc::F_SETOWN, libc::getpid()))?;
        check(libc::fcntl(1, F_SETSIG, libc::SIGKILL))?;
        check(libc::fcntl(1, libc::F_SETFL, libc::O_ASYNC))
    }
}
