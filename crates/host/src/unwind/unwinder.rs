//! Opens each program and library once.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use mpi_check_model::frame::Frame;

use super::binary::Binary;
use super::files::{lock, open_regular};

/// Keeps what it has read of programs and libraries, so that one serves all ranks of a node. Clones share that.
/// It reads symbol tables and unwinding tables, and never debug information.
#[derive(Clone)]
pub struct Unwinder {
    binaries: Arc<Mutex<HashMap<FileId, Option<Arc<Binary>>>>>,
    copies: BTreeMap<String, PathBuf>,
    pub(super) is_own: fn(&Frame) -> bool,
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
    /// `is_own` tells the program's own frames from those of MPI and of the system's libraries.
    pub fn new(is_own: fn(&Frame) -> bool) -> Unwinder {
        Unwinder { binaries: Arc::default(), copies: BTreeMap::new(), is_own }
    }

    /// Reads the binaries of these names at other paths.
    pub fn with_copies(self, copies: BTreeMap<String, PathBuf>) -> Unwinder {
        Unwinder { copies, ..self }
    }

    /// The ELF file at `path`, which its process knows as `name`.
    pub(super) fn binary(&self, path: &Path, name: &str) -> Option<Arc<Binary>> {
        let file = open_regular(self.copies.get(name).map_or(path, PathBuf::as_path)).ok()?;
        let status = file.metadata().ok()?;
        let id = (status.dev(), status.ino(), status.ctime(), status.ctime_nsec());
        lock(&self.binaries).entry(id).or_insert_with(|| Binary::open(file, name).map(Arc::new)).clone()
    }
}
