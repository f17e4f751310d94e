//! The stacks of a running process. Each thread is stopped only while its stack is copied.

use std::cell::LazyCell;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use mpi_check_analysis::stacks::{Thread, mpi_entry};

use super::arch::{self, Registers};
use super::binary::Binary;
use super::walk::{self, Call, Mapping, Opener, Region};
use super::{Unwinder, ptrace, word_at};

/// How long one thread may take to stop. It must first get a CPU, on a node that may be crowded.
const STOP_DEADLINE: Duration = Duration::from_secs(1);
/// After this long, a process's remaining threads are not waited for.
const PROCESS_DEADLINE: Duration = Duration::from_secs(5);
/// The part of a stack that is copied. Frames beyond it change rarely, and are read while the thread runs.
const COPIED: usize = 64 << 10;
/// Leaf functions keep data this far below the stack pointer.
const RED_ZONE: u64 = 128;

/// A stop makes these fail with EINTR or return early, where other calls just go on.
const FRAGILE_CALLS: [i64; 13] = {
    use libc::*;
    [
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_rt_sigtimedwait,
        SYS_semop,
        SYS_semtimedop,
        SYS_io_getevents,
        SYS_io_uring_enter,
        SYS_write,
        SYS_writev,
        SYS_sendto,
        SYS_sendmsg,
        SYS_recvfrom,
        SYS_recvmsg,
    ]
};

pub struct Process<'a> {
    memory: File,
    regions: Vec<Region<'a>>,
}

/// A thread at one moment.
pub struct Sample {
    registers: Registers,
    stack: Vec<u8>,
}

impl Unwinder {
    /// The threads of a process of the user's own, the main one first; or why they cannot be read.
    ///
    /// A parent that waits for the process in another thread of this program would be told of the stop, so it must
    /// wait on a pidfd. Under a [`super::Tracer`], call this through its `paused`.
    pub fn stack_of(&self, pid: u32) -> Result<Vec<Thread>, String> {
        let refusal = |error| ptrace::refusal(pid, &error);
        let process = Process::open(self, pid).map_err(refusal)?;
        let deadline = Instant::now() + PROCESS_DEADLINE;
        let mut samples = Vec::new();
        for thread in ptrace::threads(pid) {
            match sample(&process.memory, thread, deadline) {
                Ok(sample) => samples.extend(sample),
                Err(_) if state(thread).is_none() => {}
                Err(error) => return Err(refusal(error)),
            }
        }
        let threads: Vec<Thread> = samples.iter().map(|(sample, running)| process.thread(sample, *running)).collect();
        if threads.is_empty() { Err("it has ended".into()) } else { Ok(threads) }
    }
}

/// The letter that `ps` shows, unless the thread has ended.
fn state(thread: u32) -> Option<u8> {
    let stat = fs::read(format!("/proc/{thread}/task/{thread}/stat")).ok()?;
    stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2).copied().filter(|state| !b"ZX".contains(state))
}

/// The system call in which a thread sleeps, and the two registers that the kernel shows without stopping it.
fn asleep_in(thread: u32) -> Option<(i64, Registers)> {
    let text = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
    let mut words = text.split_whitespace();
    let call = words.next()?.parse().ok()?;
    let mut last = || u64::from_str_radix(words.next_back()?.strip_prefix("0x")?, 16).ok();
    Some((call, Registers { pc: last()?, sp: last()?, ..Registers::default() }))
}

/// A thread's sample and whether it was running.
fn sample(memory: &File, thread: u32, deadline: Instant) -> io::Result<Option<(Sample, bool)>> {
    let Some(state) = state(thread) else { return Ok(None) };
    let running = b"RD".contains(&state);
    // A thread that waits for a disk cannot stop.
    if let Some((call, registers)) = asleep_in(thread)
        && (state == b'D' || FRAGILE_CALLS.contains(&call) || arch::OLD_FRAGILE_CALLS.contains(&call))
    {
        return Ok(Some((Sample::take(memory, registers), running)));
    }
    let deadline = deadline.min(Instant::now() + STOP_DEADLINE);
    let stop_and_copy = || {
        ptrace::seize(thread, false)?;
        ptrace::interrupt(thread)?;
        loop {
            if let Some(stop) = ptrace::stop_of(thread) {
                let sample = ptrace::registers(thread).map(|registers| (Sample::take(memory, registers), running));
                ptrace::detach(thread, stop);
                return Ok(sample);
            }
            if Instant::now() > deadline || self::state(thread).is_none() {
                return Err(io::Error::other("it is busy in the kernel and did not stop in time"));
            }
            thread::sleep(Duration::from_micros(100));
        }
    };
    // A thread that has not stopped can be let go only by the end of its tracer, so each gets one of its own.
    thread::scope(|scope| {
        let tracer = thread::Builder::new().spawn_scoped(scope, stop_and_copy)?;
        tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Sample {
    fn take(memory: &File, registers: Registers) -> Sample {
        let mut stack = vec![0; COPIED];
        let length = memory.read_at(&mut stack, registers.sp.saturating_sub(RED_ZONE)).unwrap_or(0);
        stack.truncate(length);
        Sample { registers, stack }
    }

    fn position(&self, address: u64) -> Option<u64> {
        address.checked_sub(self.registers.sp.saturating_sub(RED_ZONE))
    }
}

impl<'a> Process<'a> {
    pub fn open(unwinder: &'a Unwinder, pid: u32) -> io::Result<Process<'a>> {
        let memory = File::open(format!("/proc/{pid}/mem"))?;
        let region = |mapping: Mapping| {
            let (name, addresses) = (mapping.name.clone(), mapping.addresses.clone());
            let open: Opener = Box::new(move || {
                if name == "[vdso]" {
                    let mut image = vec![0; (addresses.end - addresses.start) as usize];
                    File::open(format!("/proc/{pid}/mem")).ok()?.read_exact_at(&mut image, addresses.start).ok()?;
                    return Binary::from_image(&image, &name).map(Arc::new);
                }
                // The link still leads to a program that was rebuilt, and the root to a container's libraries.
                let program = format!("/proc/{pid}/exe");
                let is_program = fs::read_link(&program).is_ok_and(|target| target == Path::new(&name));
                let path = if is_program { program } else { format!("/proc/{pid}/root{name}") };
                unwinder.binary(Path::new(&path), &name)
            });
            let name = mapping.name.trim_end_matches(" (deleted)").to_owned();
            Region { mapping: Mapping { name, ..mapping }, binary: LazyCell::new(open) }
        };
        let maps = fs::read(format!("/proc/{pid}/maps"))?;
        Ok(Process {
            memory,
            regions: String::from_utf8_lossy(&maps).lines().filter_map(code_mapping).map(region).collect(),
        })
    }

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_ne_bytes(bytes))
    }

    /// For a thread that stays stopped.
    pub fn walk(&self, registers: Registers) -> Vec<Call> {
        walk::walk(registers, &self.regions, &|address| self.word(address))
    }

    fn thread(&self, sample: &Sample, running: bool) -> Thread {
        let word = |address| word_at(&sample.stack, sample.position(address)?).or_else(|| self.word(address));
        let calls = walk::walk(sample.registers, &self.regions, &word);
        let named = walk::name(&calls);
        let stack_pointers: Vec<u64> =
            named.iter().zip(&calls).flat_map(|(frames, call)| frames.iter().map(|_| call.stack_pointer)).collect();
        let frames = named.concat();
        let callers = mpi_entry(&frames).and_then(|entry| {
            let start = sample.position(stack_pointers.get(entry + 1)?.checked_sub(arch::SAVED_BY_CALLEE)?)?;
            let end = sample.position(*stack_pointers.last()?)?;
            sample.stack.get(start as usize..sample.stack.len().min(end as usize))
        });
        let mut digest = DefaultHasher::new();
        digest.write(callers.unwrap_or_default());
        Thread { frames, running, digest: digest.finish() as u32 }
    }
}

/// A line of `/proc/PID/maps`, if it is of code with a name.
fn code_mapping(line: &str) -> Option<Mapping> {
    let [range, access, offset, _device, _inode, name] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = range.split_once('-')?;
    let name = Some(name.trim_start().to_owned()).filter(|name| access.contains('x') && !name.is_empty())?;
    Some(Mapping { addresses: hex(start)?..hex(end)?, file_offset: hex(offset)?, name })
}
