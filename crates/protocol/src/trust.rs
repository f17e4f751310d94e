//! The one routine that decides whether a file is root's alone.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// More links than the kernel follows.
const MOST_LINKS: usize = 40;

/// The real path of a regular file that nobody but root can change, replace or redirect.
pub fn roots_file(path: &Path) -> io::Result<PathBuf> {
    let real = resolve(path, &mut 0)?;
    let file = fs::metadata(&real)?;
    if file.is_file() { Ok(real) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Checks each folder before it looks inside, so that no link is followed which a user could have made.
fn resolve(path: &Path, links: &mut usize) -> io::Result<PathBuf> {
    if path.is_relative() || *links > MOST_LINKS {
        return Err(io::Error::other("the path must be absolute and lead somewhere"));
    }
    let mut real = PathBuf::new();
    for component in path {
        let next = real.join(component);
        let entry = fs::symlink_metadata(&next)?;
        let shared = entry.mode() & 0o002 != 0 || (entry.mode() & 0o020 != 0 && entry.gid() != 0);
        let protects_entries = entry.is_dir() && entry.mode() & rustix::fs::Mode::SVTX.bits() != 0;
        if entry.uid() != 0 || (shared && !protects_entries && !entry.is_symlink()) {
            return Err(io::Error::other(format!("others than root can change {}", next.display())));
        }
        real = if entry.is_symlink() {
            *links += 1;
            resolve(&real.join(fs::read_link(&next)?), links)?
        } else {
            next
        };
    }
    Ok(real)
}
