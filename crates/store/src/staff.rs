//! Lets a group read a user's folder. That takes an access control list, as the user is no member of the group.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use rustix::fs::XattrFlags;

const ACCESS: &str = "system.posix_acl_access";
/// What new entries of a folder get, whatever the umask.
const DEFAULT: &str = "system.posix_acl_default";

/// As the kernel takes it: a version, then the kind, rights and ID of the owner, the owner's group, `staff`, the mask
/// and others.
fn list(staff: u32, is_folder: bool) -> Vec<u8> {
    let (own, read, nobody) = if is_folder { (7u16, 5, u32::MAX) } else { (6, 4, u32::MAX) };
    let entries = [(1u16, own, nobody), (4, 0, nobody), (8, read, staff), (16, read, nobody), (32, 0, nobody)];
    let entry = |(kind, rights, id): (u16, u16, u32)| {
        [&kind.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    [2u32.to_le_bytes().to_vec()].into_iter().chain(entries.map(entry)).flatten().collect()
}

/// Whether the folder is open to that group and no one else.
pub fn is_granted(folder: &Path, staff: u32) -> bool {
    let mut found = [0; 64];
    rustix::fs::lgetxattr(folder, ACCESS, &mut found).is_ok_and(|length| found[..length] == list(staff, true))
}

/// The folder itself comes last, so that a grant which is cut short is made again.
pub fn grant(folder: &Path, staff: u32) -> io::Result<()> {
    let set =
        |path: &Path, name, is_folder| rustix::fs::lsetxattr(path, name, &list(staff, is_folder), XattrFlags::empty());
    set(folder, DEFAULT, true)?;
    for entry in fs::read_dir(folder)?.flatten() {
        // Parts come and go meanwhile. A second name may lead to another file of the user's.
        match entry.metadata() {
            Ok(found) if found.is_dir() => drop(grant(&entry.path(), staff)),
            Ok(found) if found.is_file() && found.nlink() == 1 => _ = set(&entry.path(), ACCESS, false),
            _ => {}
        }
    }
    Ok(set(folder, ACCESS, true)?)
}
