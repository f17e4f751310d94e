//! Call stacks with function, file and line: from a live process, a core file, a tracer or a printed backtrace.

mod arch;
mod binary;
mod core_file;
mod find_core;
mod live;
mod printed;
mod ptrace;
mod symbols;
#[cfg(test)]
mod tests;
mod tracer;
mod walk;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mpi_check_model::frame::Frame;

use binary::Binary;
pub use find_core::{CoreSearch, find_core};
pub use printed::LoadedModule;
pub use tracer::Tracer;

/// Keeps what it has read of programs and libraries, so that one serves all ranks of a node. Clones share that.
#[derive(Clone, Default)]
pub struct Unwinder {
    binaries: Arc<Mutex<HashMap<FileId, Option<Arc<Binary>>>>>,
}

/// Device, inode and time of change.
type FileId = (u64, u64, i64, i64);

/// Where a process was when a fatal signal reached it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crash {
    pub pid: u32,
    pub signal: i32,
    pub frames: Vec<Frame>,
}

impl Unwinder {
    /// The ELF file at `path`, which its process knows as `name`.
    fn binary(&self, path: &Path, name: &str) -> Option<Arc<Binary>> {
        let file = open_regular(path).ok()?;
        let status = file.metadata().ok()?;
        let id = (status.dev(), status.ino(), status.ctime(), status.ctime_nsec());
        lock(&self.binaries).entry(id).or_insert_with(|| Binary::open(file, name).map(Arc::new)).clone()
    }
}

/// Paths come from logs and memory maps, and may name a pipe or a device.
fn open_regular(path: &Path) -> std::io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The `N` bytes at an offset.
fn bytes_at<const N: usize>(bytes: &[u8], offset: u64) -> Option<[u8; N]> {
    bytes.get(usize::try_from(offset).ok()?..)?.first_chunk().copied()
}

fn word_at(bytes: &[u8], offset: u64) -> Option<u64> {
    bytes_at(bytes, offset).map(u64::from_ne_bytes)
}
