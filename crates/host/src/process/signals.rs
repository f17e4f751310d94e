//! Signals, as they concern our own processes.

use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};

/// What schedulers, terminals and users send to a whole job.
pub const FOR_THE_JOB: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGXCPU,
];

/// We must see the job to its end. A handler, unlike a mask or `SIG_IGN`, is not passed on to programs that we start.
pub fn outlast_the_job() {
    extern "C" fn disregard(_: libc::c_int) {}
    let action = SigAction::new(SigHandler::Handler(disregard), SaFlags::SA_RESTART, SigSet::empty());
    for signal in FOR_THE_JOB.into_iter().chain([Signal::SIGXFSZ]) {
        // SAFETY: the handler does nothing.
        let _ = unsafe { signal::sigaction(signal, &action) };
    }
    // The plugin starts us with all signals blocked.
    let _ = SigSet::empty().thread_set_mask();
}
