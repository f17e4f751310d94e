//! Keeps every fault of ours away from the job: an error or panic in a hook costs one line, and we withdraw.

use std::ffi::{OsString, c_char, c_int};
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Once};
use std::time::Duration;

use mpi_check_protocol::socket;
use rustix::event::{PollFd, PollFlags};
use slurm_spank::{Context, RawHandle, Release, Spank};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How long a warning waits for a reader that has stalled.
const PRINT_DEADLINE: Duration = Duration::from_secs(1);

/// In memory that forked tasks share with slurmstepd, so that a deadline which one of them misses is the node's last.
static WITHDRAWN: LazyLock<&AtomicBool> = LazyLock::new(|| {
    let (access, sharing) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous page is aligned and zeroed, which is `false`, and it is never unmapped.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), 1, access, sharing, -1, 0);
        if page == libc::MAP_FAILED { Box::leak(Box::default()) } else { AtomicBool::from_ptr(page.cast()) }
    }
});

/// One call of a hook.
pub struct Hook {
    pub spank: Spank,
    arguments: Vec<OsString>,
}

impl Hook {
    /// # Safety
    /// The three are what Slurm passed to the running hook.
    pub unsafe fn new(handle: RawHandle, count: c_int, arguments: *const *const c_char) -> Hook {
        // SAFETY: by the caller's promise; `run` consumes the result before the hook returns.
        unsafe { Hook { spank: Spank::new(handle), arguments: slurm_spank::c_strings(arguments, count as usize) } }
    }

    /// The value of `name=value` on our line in plugstack.conf.
    pub fn argument(&self, name: &str) -> Option<&str> {
        self.arguments.iter().find_map(|argument| argument.to_str()?.strip_prefix(name)?.strip_prefix('='))
    }

    /// We then call nothing of Slurm's but `spank_*` and its log, and refuse or replace nothing.
    pub fn is_newer_slurm(&self) -> bool {
        Release::is_newer() || (cfg!(feature = "fault-injection") && self.argument("slurm") == Some("newer"))
    }

    pub fn run(self, symbol: &str, handler: impl FnOnce(&Hook) -> Result) {
        static SETUP: Once = Once::new();
        SETUP.call_once(|| {
            slurm_spank::log_to_slurm();
            // The default prints a backtrace into the job's output.
            panic::set_hook(Box::new(|_| {}));
            WITHDRAWN.store(Release::known().is_none() && !Release::is_newer(), Ordering::Relaxed);
        });
        // Scripts that pass our option must go on working whatever else is wrong, so `init` always runs.
        let is_init = symbol == "slurm_spank_init";
        if is_init || !has_withdrawn() {
            contain(|| {
                handler(&self)?;
                let injected = cfg!(feature = "fault-injection")
                    && self.argument("panic").is_some_and(|hook| symbol.strip_prefix("slurm_spank_") == Some(hook));
                assert!(!injected, "injected into {symbol}");
                Ok(())
            });
        }
    }
}

pub fn has_withdrawn() -> bool {
    WITHDRAWN.load(Ordering::Relaxed)
}

/// Lets later hooks do nothing. True for the first caller.
pub fn withdraw() -> bool {
    !WITHDRAWN.swap(true, Ordering::Relaxed)
}

/// Runs `work`. If it fails or panics, says so once and lets later hooks do nothing.
pub fn contain(work: impl FnOnce() -> Result) {
    let problem = match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return,
        Ok(Err(error)) => error.to_string(),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            format!("internal error: {}", text.unwrap_or("panic"))
        }
    };
    if !withdraw() {
        return;
    }
    match slurm_spank::context() {
        // A line from each node would flood the job's output; this level reaches the node's log only.
        Context::Node | Context::Other => log::warn!("mpi-check: {problem}; the step goes on without mpi-check"),
        Context::Srun | Context::Allocator => tell_user(&format!("{problem}; the job goes on without mpi-check")),
    }
}

/// One line on the standard error of srun, sbatch or salloc.
pub fn tell_user(text: &str) {
    let line = format!("mpi-check: {}\n", text.replace(char::is_control, " "));
    // A pipe without a reader would kill srun, and a full one would stop it.
    let mut stderr = [PollFd::from_borrowed_fd(rustix::stdio::stderr(), PollFlags::OUT)];
    if socket::poll(&mut stderr, Some(PRINT_DEADLINE)).is_ok() && stderr[0].revents() == PollFlags::OUT {
        // There is nowhere left to report a failure to print.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}
