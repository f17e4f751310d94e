//! Makes a process outside our process tree, all of which `proctrack/linuxproc` signals.
//!
//! Two calls of `fork` would copy Slurm's page tables twice in every step, and tear both copies down again. So the
//! process in the middle borrows our memory, as one of `vfork` does.

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::{io, ptr};

const STACK_BYTES: usize = 32 << 10;
/// The caller sleeps until the new process has ended or started a program.
const BORROW_MEMORY: c_int = libc::CLONE_VM | libc::CLONE_VFORK;

/// Aligned as a stack must be.
type Stack = [MaybeUninit<u128>];

pub enum Memory {
    Shared,
    Copied,
}

/// The new process does `work`, with all signals blocked, and ends if that returns.
///
/// # Safety
/// `work` makes only system calls: other threads may hold any lock.
pub unsafe fn run(memory: Memory, mut work: impl FnMut()) -> io::Result<()> {
    let [mut first, mut second] = [(); 2].map(|()| Box::new_uninit_slice(STACK_BYTES / size_of::<u128>()));
    let sharing = match memory {
        Memory::Shared => BORROW_MEMORY,
        Memory::Copied => 0,
    };
    // SAFETY: each process has a stack of its own, and is done with our memory before we wake. With signals blocked,
    // none of Slurm's handlers runs in them.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        // It sends no SIGCHLD, which slurmstepd would take for a task's exit.
        let middle = clone(BORROW_MEMORY | libc::CLONE_FILES, &mut first, &mut || {
            let _ = clone(sharing | libc::SIGCHLD, &mut second, &mut work);
        });
        let reaped = middle.map(|pid| _ = libc::waitpid(pid, ptr::null_mut(), libc::__WCLONE));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        reaped
    }
}

/// # Safety
/// As for [`run`], and `flags` share memory only as [`BORROW_MEMORY`] does.
unsafe fn clone<F: FnMut()>(flags: c_int, stack: &mut Stack, work: &mut F) -> io::Result<libc::pid_t> {
    extern "C" fn enter<F: FnMut()>(work: *mut c_void) -> c_int {
        // SAFETY: it is the `work` below, whose owner sleeps or lives in another copy of the memory.
        unsafe { (*work.cast::<F>())() };
        0
    }
    // SAFETY: by the caller's promise. Stacks grow downwards.
    let pid =
        unsafe { libc::clone(enter::<F>, stack.as_mut_ptr_range().end.cast(), flags, ptr::from_mut(work).cast()) };
    if pid < 0 { Err(io::Error::last_os_error()) } else { Ok(pid) }
}
