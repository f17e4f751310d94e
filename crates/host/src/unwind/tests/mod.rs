//! Tests on real processes.

mod crashes;
mod harmless;
mod libraries;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};

use mpi_check_analysis::stacks::{self, FrameExt};
use mpi_check_model::frame::Frame;
use rustix::process::{Pid, Signal, kill_process};

use super::{DebugInfo, Unwinder};

fn unwinder() -> Unwinder {
    Unwinder::new(Frame::is_own)
}

/// With source lines.
fn place(frames: &[Frame]) -> Option<String> {
    let with_lines =
        |frame: &Frame| Some(DebugInfo::open(frame.module.as_ref()?.as_ref(), frame.build.as_ref()?)?.frames(frame));
    stacks::place(&frames.iter().flat_map(|frame| with_lines(frame).unwrap_or(vec![frame.clone()])).collect::<Vec<_>>())
}

/// A process with pipes for input and output, which is ended when the test ends.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Running {
        Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn pid(&self) -> u32 {
        self.0.id()
    }

    fn lines(&mut self) -> impl Iterator<Item = String> {
        BufReader::new(self.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap)
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    fn state(&self) -> String {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        stat.split(' ').nth(2).unwrap().to_owned()
    }

    /// Closes its input and waits, without collecting the stops that are a tracer's.
    fn finish(&mut self) -> ExitStatus {
        self.0.stdin = None;
        mpi_check_tests::wait_until("it has ended", || self.state() == "Z");
        self.0.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            self.signal(Signal::TERM);
            self.signal(Signal::CONT);
            let _ = self.0.wait();
        }
    }
}
