//! The thread that serves all taps of a node.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use mpi_check_protocol::channel::Sender;
use mpi_check_protocol::{Stream, socket};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, FsWord, OFlags};
use rustix::stdio;

use super::tap::Tap;

/// The file system of the pipes that have no name.
const PIPEFS_MAGIC: FsWord = 0x5049_5045;
/// The default capacity of a pipe.
const CHUNK: usize = 65536;
/// How long one ended task's tails may hold up the output of the others.
const REPORT_TIMEOUT: Duration = Duration::from_millis(20);

/// The task whose last output `task_exit` waits for; the thread clears it.
pub static FLUSHING: (Mutex<Option<u32>>, Condvar) = (Mutex::new(None), Condvar::new());

pub fn run(intake: OwnedFd, watcher: &Sender, tasks: u32) {
    block_signals();
    let mut taps: Vec<Tap> = Vec::new();
    let mut buffer = vec![0; CHUNK];
    loop {
        let open: Vec<_> = taps.iter().enumerate().filter_map(|(index, tap)| Some((index, tap.interest()?))).collect();
        let (indices, mut watched): (Vec<usize>, Vec<PollFd>) = open.into_iter().unzip();
        watched.push(PollFd::new(&intake, PollFlags::IN));
        let next = taps.iter().flat_map(|tap| [tap.due, tap.rests_until]).flatten().min();
        if socket::poll(&mut watched, next.map(|due| due.saturating_duration_since(Instant::now()))).is_err() {
            // Only a lack of memory makes it fail, and giving up would break every task's output.
            std::thread::sleep(Duration::from_millis(10));
        }
        let ready: Vec<bool> = watched.iter().map(|descriptor| !descriptor.revents().is_empty()).collect();
        for (&index, _) in indices.iter().zip(&ready).filter(|(_, ready)| **ready) {
            if taps[index].pass_on(&mut buffer) {
                taps[index].update(watcher);
            }
        }
        if ready.last() == Some(&true) {
            admit(&intake, &mut taps, tasks);
            flush(&mut taps, watcher, &mut buffer);
        }
        let now = Instant::now();
        for tap in &mut taps {
            tap.rests_until.take_if(|until| *until <= now);
            if tap.due.is_some_and(|due| due <= now) {
                tap.report(watcher, Duration::ZERO);
            }
        }
    }
}

/// slurmstepd's signals are for its own threads, and a broken pipe must be an error here, not a signal.
fn block_signals() {
    // SAFETY: the set is filled before it is used, and only this thread's mask changes.
    unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
    }
}

/// Takes one task's stream. The task is the user's, so only pipes are taken, and only as many as there can be.
fn admit(intake: &OwnedFd, taps: &mut Vec<Tap>, tasks: u32) {
    let mut packet = [0; 5];
    let Ok((5, descriptors)) = socket::receive(intake, &mut packet) else { return };
    let Ok([from, to, confirmation]) = <[OwnedFd; 3]>::try_from(descriptors) else { return };
    let [number, task @ ..] = packet;
    let (task, stream) = (u32::from_ne_bytes(task), if number == 1 { Stream::Stdout } else { Stream::Stderr });
    let is_new = task < tasks && !taps.iter().any(|tap| tap.task == task && tap.stream == stream);
    if !is_new || !is_pipe(&from) || !is_pipe(&to) || rustix::fs::fcntl_setfl(&from, OFlags::NONBLOCK).is_err() {
        return;
    }
    if (task, stream) == (0, Stream::Stderr) {
        taps.extend(tap_slurmstepd().ok().flatten());
    }
    let mut tap = Tap::new(task, stream, from, to);
    tap.is_shared = tasks == 1 && stream == Stream::Stderr;
    taps.push(tap);
    // A task that has stopped waiting closes its end of the pipe, which ends the tap.
    let _ = socket::send(confirmation, &[1], &[], Instant::now());
}

/// While tasks run, slurmstepd's own standard error is the first task's pipe. Only there does it say that a step
/// ends for its time limit, or which rank PMIx lost first.
fn tap_slurmstepd() -> io::Result<Option<Tap>> {
    if !is_pipe(stdio::stderr()) {
        return Ok(None);
    }
    let ((reader, writer), original) = (io::pipe()?, stdio::stderr().try_clone_to_owned()?);
    stdio::dup2_stderr(writer)?;
    Ok(Some(Tap::new(0, Stream::Slurm, reader.into(), original)))
}

fn flush(taps: &mut [Tap], watcher: &Sender, buffer: &mut [u8]) {
    let (wanted, done) = &FLUSHING;
    let Some(task) = wanted.lock().ok().and_then(|wanted| *wanted) else { return };
    for tap in taps.iter_mut().filter(|tap| tap.task == task || tap.stream == Stream::Slurm) {
        // Bounded, since a process that the task left behind may write for ever.
        for _ in 0..16 {
            if !tap.pass_on(buffer) {
                break;
            }
        }
        tap.report(watcher, REPORT_TIMEOUT);
    }
    if let Ok(mut wanted) = wanted.lock() {
        wanted.take_if(|wanted| *wanted == task);
        done.notify_all();
    }
}

/// A named pipe does not count. Slurm does not wait for its reader, so what we still held would be lost with the step.
pub fn is_pipe(descriptor: impl AsFd) -> bool {
    // `fstat` comes first, to spare the servers of an output file a `statfs` from every task.
    rustix::fs::fstat(&descriptor).is_ok_and(|status| FileType::from_raw_mode(status.st_mode) == FileType::Fifo)
        && rustix::fs::fstatfs(descriptor).is_ok_and(|file_system| file_system.f_type == PIPEFS_MAGIC)
}
