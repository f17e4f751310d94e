//! Signals, as they concern our own processes.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem, ptr};

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, c_int};

/// What schedulers, terminals and users send to a whole job.
const FOR_THE_JOB: [c_int; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];

/// Blocks exactly these in the calling thread. It allocates nothing.
pub fn block_only(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: the set is emptied before it is used, and only this thread's mask changes.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        libc::pthread_sigmask(libc::SIG_SETMASK, &set, ptr::null_mut());
        set
    }
}

/// We must see the job to its end. A handler, unlike a mask or `SIG_IGN`, is not passed on to programs that we start.
pub fn outlast_the_job() {
    extern "C" fn disregard(_: c_int) {}
    for signal in FOR_THE_JOB.into_iter().chain([libc::SIGXFSZ]) {
        // SAFETY: the handler does nothing. glibc's `signal` restarts the calls that it interrupts.
        unsafe { libc::signal(signal, disregard as extern "C" fn(c_int) as usize) };
    }
    // The plugin starts us with all signals blocked.
    block_only([]);
}

/// Returns only if the signal does not end a process.
pub fn die_of(signal: c_int) {
    block_only([]);
    // SAFETY: the default action runs no code of ours.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// The signals that would end us, held back to be read. Made before any thread, so that all inherit the mask.
pub struct Signals(OwnedFd);

impl Signals {
    pub fn hold() -> io::Result<Signals> {
        let held = block_only(FOR_THE_JOB.into_iter().chain([libc::SIGCHLD]));
        // SAFETY: the set is valid, and a descriptor that the call returns is ours alone.
        unsafe {
            match libc::signalfd(-1, &held, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Signals(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    /// The next one that has come, and whether a terminal sent it.
    pub fn take(&self) -> Option<(c_int, bool)> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut info).ok()?;
        let field = |offset: usize| info[offset..].first_chunk().copied().map(c_int::from_ne_bytes);
        let sender = field(mem::offset_of!(libc::signalfd_siginfo, ssi_code))?;
        Some((field(mem::offset_of!(libc::signalfd_siginfo, ssi_signo))?, sender == libc::SI_KERNEL))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
