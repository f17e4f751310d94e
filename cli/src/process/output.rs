//! Where a process's output goes.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use super::Pid;

/// A regular file that a process writes to. It is kept by name, so nothing is held open on shared storage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputFile {
    pub path: PathBuf,
    /// What stands before this was written by others, or by an earlier run.
    from: u64,
}

impl OutputFile {
    /// The files behind descriptors 1 and 2; where both are one file, only the first.
    pub fn both(pid: Pid) -> [Option<OutputFile>; 2] {
        let [stdout, stderr] = [1, 2].map(|descriptor| OutputFile::behind(pid, descriptor));
        let stderr = stderr.filter(|file| stdout.as_ref().is_none_or(|other| other.path != file.path));
        [stdout, stderr]
    }

    pub fn whole(path: PathBuf) -> OutputFile {
        OutputFile { path, from: 0 }
    }

    fn behind(pid: Pid, descriptor: u8) -> Option<OutputFile> {
        let link = format!("/proc/{pid}/fd/{descriptor}");
        let path = fs::read_link(&link).ok().filter(|path| path.is_absolute() && !path.starts_with("/dev"))?;
        let file = fs::metadata(link).ok().filter(fs::Metadata::is_file)?;
        let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{descriptor}")).ok()?;
        let flags = info.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok())?;
        Some(OutputFile { path, from: if flags & libc::O_APPEND == 0 { 0 } else { file.size() } })
    }

    /// Up to `bytes` from its end.
    pub fn tail(&self, bytes: usize) -> Vec<u8> {
        let read = || {
            let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path).ok()?;
            let length = file.metadata().ok()?.len();
            let start = length.saturating_sub(bytes as u64).max(self.from.min(length));
            let mut tail = vec![0; (length - start) as usize];
            file.read_exact_at(&mut tail, start).ok().map(|()| tail)
        };
        read().unwrap_or_default()
    }
}

/// A tail as text. One that fills its `capacity` begins in mid-line, and that torn line is dropped.
pub fn tail_text(tail: &[u8], capacity: usize) -> String {
    let torn =
        tail.iter().position(|&byte| byte == b'\n').filter(|&end| tail.len() >= capacity && end + 1 < tail.len());
    String::from_utf8_lossy(&tail[torn.map_or(0, |end| end + 1)..]).into_owned()
}

/// A way to add lines to a task's standard error, which for a batch script is the job's output.
#[derive(Clone, Debug)]
pub struct JobOutput {
    /// The file if it is one, since the task may be gone by the time there is a verdict.
    path: PathBuf,
}

impl From<&OutputFile> for JobOutput {
    fn from(file: &OutputFile) -> JobOutput {
        JobOutput { path: file.path.clone() }
    }
}

impl JobOutput {
    pub fn of(pid: Pid) -> JobOutput {
        JobOutput {
            path: OutputFile::behind(pid, 2).map_or_else(|| format!("/proc/{pid}/fd/2").into(), |file| file.path),
        }
    }

    pub fn append(&self, text: &str) {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        // There is nowhere left to report a failure to print.
        let _ = OpenOptions::new()
            .append(true)
            .custom_flags(flags)
            .open(&self.path)
            .and_then(|mut file: File| file.write_all(text.as_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_full_tail_loses_its_first_line() {
        assert_eq!(tail_text(b"rn\nwhole\n", 9), "whole\n");
        assert_eq!(tail_text(b"one\ntwo\n", 9), "one\ntwo\n");
        assert_eq!(tail_text(b"one long\n", 9), "one long\n");
    }
}
