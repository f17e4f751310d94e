//! What a process has besides its threads: descriptors, devices, timers and signal handlers.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::{Pid, maps};

/// What its descriptors lead to: `/dev/null`, `socket:[4711]`.
pub fn descriptors(pid: Pid) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.to_string_lossy().into_owned()))
}

/// The inodes of its sockets.
pub fn sockets(pid: Pid) -> impl Iterator<Item = u32> {
    descriptors(pid).filter_map(|target| target.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok())
}

/// The path to its socket with the highest descriptor. `None` also where it has too many to list in passing.
pub fn last_socket(pid: Pid) -> Option<PathBuf> {
    const MOST_LISTED: usize = 1024;
    let entries = Vec::from_iter(fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().take(MOST_LISTED));
    // The link is read and not followed, since a file system that hangs would hold up whoever asked about its files.
    let is_socket =
        |link: &PathBuf| fs::read_link(link).is_ok_and(|it| it.as_os_str().as_bytes().starts_with(b"socket:"));
    entries.iter().rev().map(fs::DirEntry::path).find(is_socket).filter(|_| entries.len() < MOST_LISTED)
}

/// The paths under `/dev` that it has open or mapped.
pub fn devices(pid: Pid) -> impl Iterator<Item = String> {
    let mapped = maps::read(pid).unwrap_or_default().into_iter().map(|map| map.name);
    descriptors(pid).chain(mapped).filter(|name| name.starts_with("/dev/"))
}

/// Those of `timer_create`. The timers of `alarm` and `setitimer` show only by their handlers.
pub fn has_timers(pid: Pid) -> bool {
    fs::read(format!("/proc/{pid}/timers")).is_ok_and(|timers| !timers.is_empty())
}

/// A bit for each signal that has a handler, from signal 1 on.
pub fn caught_signals(pid: Pid) -> Option<u64> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let mask = |line: &str| u64::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok();
    String::from_utf8_lossy(&status).lines().find_map(mask)
}
