//! Our own file descriptors.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes};

/// Where the plugin puts srun's standard error.
const TERMINAL: RawFd = 3;

/// Those of the calling thread, but for the standard streams.
fn open_descriptors() -> io::Result<Vec<RawFd>> {
    let entries = fs::read_dir("/proc/thread-self/fd")?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|&open| open > 2).collect())
}

/// A thread that a frozen file system blocks cannot be killed, and whoever reads a pipe or socket that it holds would
/// wait with it. So a thread that may block closes all for itself first. It must then be given nothing that holds one.
pub fn close_all_in_this_thread() -> io::Result<()> {
    // SAFETY: after `unshare` these are the thread's own copies, which by the rule above nothing in it uses.
    unsafe {
        if libc::unshare(libc::CLONE_FILES) != 0 {
            return Err(io::Error::last_os_error());
        }
        open_descriptors()?.into_iter().for_each(|open| _ = libc::close(open));
        let null = File::options().read(true).write(true).open("/dev/null")?;
        (0..=2).for_each(|stream| _ = libc::dup2(null.as_raw_fd(), stream));
    }
    Ok(())
}

/// Makes the command start in a session of its own, and without the descriptors that we have inherited.
pub fn detach(command: &mut Command) -> io::Result<()> {
    let inherited = open_descriptors()?;
    // SAFETY: only system calls.
    unsafe {
        command.pre_exec(move || {
            inherited.iter().for_each(|&open| _ = libc::fcntl(open, libc::F_SETFD, libc::FD_CLOEXEC));
            Ok(rustix::process::setsid().map(drop)?)
        });
    }
    Ok(())
}

/// No program that we start gets the descriptors that we have inherited.
pub fn keep_from_children() -> io::Result<()> {
    // SAFETY: it only changes flags.
    open_descriptors()?.into_iter().for_each(|open| _ = unsafe { libc::fcntl(open, libc::F_SETFD, libc::FD_CLOEXEC) });
    Ok(())
}

/// In the supervisor, once, before anything is opened.
pub fn take_terminal() -> io::Result<File> {
    // SAFETY: the call fails unless the descriptor is open, and nothing else in this process owns it.
    unsafe {
        if libc::fcntl(TERMINAL, libc::F_SETFD, libc::FD_CLOEXEC) != 0 {
            return Err(io::Error::other("only the plugin can start this command"));
        }
        Ok(File::from_raw_fd(TERMINAL))
    }
}

/// The plugin has the kernel kill a helper when the pipe on its standard output closes. This undoes that.
pub fn outlive_the_plugin() -> io::Result<()> {
    // SAFETY: it only changes flags. rustix's call would leave O_ASYNC alone.
    if unsafe { libc::fcntl(1, libc::F_SETFL, 0) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Lets us open as many as the hard limit allows, and says how many that is.
pub fn raise_limit() -> io::Result<u64> {
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    Ok(most.unwrap_or(u64::MAX))
}

/// The reading and the writing end of a terminal that hands on bytes as they are.
pub fn terminal_like(original: BorrowedFd) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let reading = pty::openpt(flags)?;
    pty::unlockpt(&reading)?;
    let writing = pty::ioctl_tiocgptpeer(&reading, flags)?;
    let mut settings = termios::tcgetattr(original)?;
    settings.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&writing, OptionalActions::Now, &settings)?;
    Ok((reading, writing))
}
