//! Keeps the user's own binaries of a container's image. The image is mounted only on the rank's node and only while
//! the rank lives, but lines are wanted after a crash.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use mpi_check_analysis::inspect::is_only_within;
use mpi_check_analysis::stacks::FrameExt;
use mpi_check_host::unwind::copy_with_sections;
use mpi_check_model::frame::Frame;
use mpi_check_model::logged::Logged;
use mpi_check_model::program::Program;

/// For all copies of a watcher together.
const MOST_BYTES: u64 = 64 << 20;

struct Kept {
    build_id: Option<String>,
    /// `None` if it is not worth a copy, or too large.
    copy: Option<File>,
}

/// By their paths in the image.
static KEPT: Mutex<BTreeMap<String, Kept>> = Mutex::new(BTreeMap::new());

fn kept() -> MutexGuard<'static, BTreeMap<String, Kept>> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Copies what the program has loaded below `root`, on a thread of its own, as an image may be slow to read.
pub fn keep_binaries(root: &Path, program: &Program) {
    if !program.in_container {
        return;
    }
    // The program's function names are worth having even without its lines.
    let main = program.path.clone().map(|path| (path, program.build_id.clone(), &[".debug_info", ".symtab"][..]));
    let libraries = program.libraries.iter().map(|it| (it.path.clone(), it.build_id.clone(), &[".debug_info"][..]));
    let is_own = |path: &String| Frame { module: Some(path.clone()), ..Frame::default() }.is_own();
    let binaries: Vec<_> = main.into_iter().chain(libraries).filter(|(path, ..)| is_own(path)).collect();
    let root = root.to_owned();
    let keep_all = move || binaries.into_iter().for_each(|(path, id, sections)| keep(&root, path, id, sections));
    thread::Builder::new().spawn(keep_all).or_log("the image's binaries are not kept");
}

fn keep(root: &Path, path: String, build_id: Option<String>, sections: &[&str]) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _alone = ONE_AT_A_TIME.lock();
    if kept().get(&path).is_some_and(|known| known.build_id == build_id) {
        return;
    }
    kept().remove(&path);
    let used: u64 = kept().values().filter_map(|known| Some(known.copy.as_ref()?.metadata().ok()?.len())).sum();
    let inside = root.join(path.trim_start_matches('/'));
    let copy = match is_only_within(root, Path::new(&path)) {
        true => copy_with_sections(&inside, sections, MOST_BYTES.saturating_sub(used)),
        false => Ok(None),
    };
    if let Some(copy) = copy.or_log("a binary of the image is not kept") {
        kept().insert(path, Kept { build_id, copy });
    }
}

pub(super) fn has_copies() -> bool {
    kept().values().any(|known| known.copy.is_some())
}

/// The copies, by descriptors that a child inherits.
pub(super) struct Copies(Vec<(String, OwnedFd)>);

impl Copies {
    pub fn open() -> Copies {
        let open = |(path, known): (&String, &Kept)| Some((path.clone(), rustix::io::dup(known.copy.as_ref()?).ok()?));
        Copies(kept().iter().filter_map(open).collect())
    }

    /// Where each is read, by its path in the image.
    pub fn places(&self) -> BTreeMap<String, PathBuf> {
        self.0.iter().map(|(path, copy)| (path.clone(), format!("/proc/self/fd/{}", copy.as_raw_fd()).into())).collect()
    }
}
