//! Keeps the last output of each task, by a pipe of ours in front of Slurm's.
//!
//! The copying is done by a thread of slurmstepd, because Slurm kills every other process of a step before it drains
//! the output. The thread runs as root, so it never looks at the bytes, opens nothing, and logs nothing.

mod pump;
mod tap;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use mpi_check_protocol::channel::Sender;
use mpi_check_protocol::socket;
use rustix::event::PollFlags;
use rustix::stdio;

use pump::{FLUSHING, is_pipe};

const HANDOVER_DEADLINE: Duration = Duration::from_secs(2);
const FLUSH_DEADLINE: Duration = Duration::from_millis(500);

/// The way to the thread. A packet is a descriptor number and a task, with the pipes to copy between and a socket
/// for the acknowledgement; any other packet just wakes it.
pub struct Relay(OwnedFd);

impl Relay {
    pub fn start(watcher: &'static Sender, tasks: u32) -> io::Result<Relay> {
        let (ours, intake) = socket::pair()?;
        std::thread::Builder::new().name("mpi-check".into()).spawn(move || pump::run(intake, watcher, tasks))?;
        Ok(Relay(ours))
    }

    /// In a task. Files and terminals are left as they are, since a program can tell them from a pipe.
    pub fn interpose(&self, task: u32) -> io::Result<()> {
        if let Some(pipe) = self.hand_over(stdio::stdout(), 1, task)? {
            stdio::dup2_stdout(pipe)?;
        }
        if let Some(pipe) = self.hand_over(stdio::stderr(), 2, task)? {
            stdio::dup2_stderr(pipe)?;
        }
        Ok(())
    }

    /// The new pipe to write to, once the thread has confirmed that it reads it.
    fn hand_over(&self, original: BorrowedFd, number: u8, task: u32) -> io::Result<Option<io::PipeWriter>> {
        if !is_pipe(original) {
            return Ok(None);
        }
        let deadline = Instant::now() + HANDOVER_DEADLINE;
        let ((reader, writer), (confirmation, theirs)) = (io::pipe()?, socket::pair()?);
        let packet = [[number].as_slice(), &task.to_ne_bytes()].concat();
        socket::send(&self.0, &packet, &[reader.as_fd(), original, theirs.as_fd()], deadline)?;
        drop(theirs);
        socket::wait(&confirmation, PollFlags::IN, deadline)?;
        Ok((socket::receive(&confirmation, &mut [0])?.0 == 1).then_some(writer))
    }

    /// In slurmstepd. Waits until what an ended task wrote has gone on to Slurm, and its tails to the watcher.
    pub fn flush(&self, task: u32) {
        let (wanted, done) = &FLUSHING;
        let Ok(mut wanted) = wanted.lock() else { return };
        *wanted = Some(task);
        if socket::send(&self.0, &[0], &[], Instant::now()).is_ok() {
            drop(done.wait_timeout_while(wanted, FLUSH_DEADLINE, |wanted| wanted.is_some()));
        }
    }
}
