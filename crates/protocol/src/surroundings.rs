//! What `/proc` says of a process's files. `process` is a pid, or `self`.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

/// Which files a process sees: the device and inode of its root folder, and of its mount namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub root: (u64, u64),
    pub mounts: (u64, u64),
}

impl View {
    pub fn of(process: impl Display) -> View {
        let identity = |name: &str| {
            fs::metadata(format!("/proc/{process}/{name}")).map_or((0, 0), |file| (file.dev(), file.ino()))
        };
        View { root: identity("root"), mounts: identity("ns/mnt") }
    }
}

/// A regular file that a process writes to. It is kept by name, so nothing is held open on shared storage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFile {
    pub path: PathBuf,
    /// What stands before this was written by others, or by an earlier run.
    pub from: u64,
}

impl OutputFile {
    /// The files behind descriptors 1 and 2; where both are one file, only the first.
    pub fn both(process: impl Display) -> [Option<OutputFile>; 2] {
        let [stdout, stderr] = [1, 2].map(|descriptor| OutputFile::behind(&process, descriptor));
        let stderr = stderr.filter(|file| stdout.as_ref().is_none_or(|other| other.path != file.path));
        [stdout, stderr]
    }

    fn behind(process: impl Display, descriptor: u8) -> Option<OutputFile> {
        let link = format!("/proc/{process}/fd/{descriptor}");
        let is_plain = |path: &PathBuf| path.is_absolute() && !path.starts_with("/dev") && path.to_str().is_some();
        let path = fs::read_link(&link).ok().filter(is_plain)?;
        let file = fs::metadata(link).ok().filter(fs::Metadata::is_file)?;
        let info = fs::read_to_string(format!("/proc/{process}/fdinfo/{descriptor}")).unwrap_or_default();
        let flags = info.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
        Some(OutputFile {
            path,
            from: if flags.is_none_or(|flags| flags & OFlags::APPEND.bits() != 0) { file.size() } else { 0 },
        })
    }
}
