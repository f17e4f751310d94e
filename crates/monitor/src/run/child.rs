//! A process that we stand in for: it gets our signals, dies with us, and we end as it did.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};
use std::time::Duration;

use mpi_check_host::process::signals::FOR_THE_JOB;
use mpi_check_model::record::Exit;
use mpi_check_protocol::{Micros, now, socket};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Resource, Rlimit};

/// How soon a parent notices that whoever started it is gone.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The signals that would end us, held back to be read. Made before any thread, so that all inherit the mask.
pub struct Signals(SignalFd);

impl Signals {
    pub fn hold() -> nix::Result<Signals> {
        let held: SigSet = FOR_THE_JOB.into_iter().chain([Signal::SIGCHLD]).collect();
        held.thread_block()?;
        SignalFd::with_flags(&held, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).map(Signals)
    }
}

pub struct Child(std::process::Child);

impl Child {
    /// Takes the command, so that the ends of pipes which it holds are closed here.
    pub fn spawn(mut command: Command) -> io::Result<Child> {
        // SAFETY: two system calls, which allocate nothing.
        unsafe {
            command.pre_exec(|| {
                SigSet::empty().thread_set_mask()?;
                Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?)
            });
        }
        command.spawn().map(Child)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// How it ended, and the first signal that told us to end, with its time. It is killed once `is_abandoned` holds.
    /// `forward` is false where signals come to our whole process group, and so reach it anyway.
    pub fn wait(
        mut self,
        signals: &Signals,
        forward: bool,
        is_abandoned: impl Fn() -> bool,
    ) -> io::Result<(Exit, Option<(i32, Micros)>)> {
        let mut interruption = None;
        loop {
            while let Some(info) = signals.0.read_signal()? {
                let signal = Signal::try_from(info.ssi_signo.cast_signed())?;
                if matches!(signal, Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP | Signal::SIGQUIT) {
                    interruption.get_or_insert((signal as i32, now()));
                }
                // What the terminal sends goes to the whole foreground group.
                if forward && signal != Signal::SIGCHLD && info.ssi_code != libc::SI_KERNEL {
                    signal::kill(Pid::from_raw(self.pid().cast_signed()), signal)?;
                }
            }
            if let Some(status) = self.0.try_wait()? {
                return Ok((Exit::from_wait_status(status.into_raw()), interruption));
            }
            if is_abandoned() {
                self.0.kill()?;
            }
            socket::poll(&mut [PollFd::new(&signals.0.as_fd(), PollFlags::IN)], Some(CHECK_INTERVAL))?;
        }
    }
}

/// Returns only if the program cannot be started.
pub fn replace_by(line: &[String]) -> io::Error {
    Command::new(&line[0]).args(&line[1..]).exec()
}

/// Dies of the same signal, though without a core file of our own, or gives the same exit code.
pub fn end_like(exit: Exit) -> ExitCode {
    match exit {
        Exit::Code(code) => ExitCode::from(code as u8),
        Exit::Unknown => ExitCode::FAILURE,
        Exit::Signal(number) => {
            let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
            let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
            if let Ok(signal) = Signal::try_from(number) {
                // SAFETY: the default action runs no code of ours.
                let _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
                let _ = SigSet::from(signal).thread_unblock().and_then(|()| signal::raise(signal));
            }
            ExitCode::from(128 + number as u8)
        }
    }
}
