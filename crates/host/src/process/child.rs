//! A process that we stand in for: it gets our signals, dies with us, and we end as it did.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};

use mpi_check_model::record::Exit;
use mpi_check_model::{Micros, now};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{PTracer, Pid, Resource, Rlimit, Signal};

use super::signals::{self, Signals};

/// How soon a parent notices that whoever started it is gone.
const CHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

pub struct Child(std::process::Child);

impl Child {
    /// Takes the command, so that the ends of pipes which it holds are closed here. `tracer` may read its stacks.
    pub fn spawn(mut command: Command, tracer: Option<u32>) -> io::Result<Child> {
        // SAFETY: system calls, which allocate nothing.
        unsafe {
            command.pre_exec(move || {
                signals::block_only([]);
                // It fails where the kernel has no Yama, and is not needed there.
                let tracer = tracer.and_then(|pid| Pid::from_raw(pid.cast_signed()));
                let _ = tracer.map(|pid| rustix::process::set_ptracer(PTracer::ProcessID(pid)));
                Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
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
            while let Some((signal, is_from_terminal)) = signals.take() {
                if matches!(signal, libc::SIGTERM | libc::SIGINT | libc::SIGHUP | libc::SIGQUIT) {
                    interruption.get_or_insert((signal, now()));
                }
                // What the terminal sends goes to the whole foreground group.
                let is_passed_on = forward && signal != libc::SIGCHLD && !is_from_terminal;
                if let Some(signal) = Signal::from_named_raw(signal).filter(|_| is_passed_on) {
                    rustix::process::kill_process(Pid::from_child(&self.0), signal)?;
                }
            }
            if let Some(status) = self.0.try_wait()? {
                return Ok((Exit::from_wait_status(status.into_raw()), interruption));
            }
            if is_abandoned() {
                self.0.kill()?;
            }
            // An interruption only makes us look sooner.
            let _ = rustix::event::poll(&mut [PollFd::new(signals, PollFlags::IN)], Some(&CHECK_INTERVAL));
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
            signals::die_of(number);
            ExitCode::from(128 + number as u8)
        }
    }
}
