//! Notices new processes for the price of one read while there are none.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use mpi_check_model::logged::Logged;

use super::read::Pid;

/// Beyond this many new pids, listing `/proc` is cheaper than trying each.
const MOST_TRIED: Pid = 512;

pub struct Births {
    /// Its last field is the pid that was given out last.
    load_average: Option<File>,
    /// That pid at the last two looks. A pid is given out a moment before it shows in `/proc`, so each is tried twice.
    marks: [Pid; 2],
}

impl Births {
    /// Starts with the processes that are younger than `pid`.
    pub fn after(pid: Pid) -> Births {
        Births {
            load_average: File::open("/proc/loadavg").or_log("all of /proc is listed for new processes"),
            marks: [pid; 2],
        }
    }

    /// Pids that may be new, parents before their children. Some are threads or have ended.
    pub fn candidates(&mut self) -> Vec<Pid> {
        let [from, previous] = self.marks;
        let Some(last) = self.last_pid() else { return all_pids() };
        self.marks = [previous, last];
        if (from..=from.saturating_add(MOST_TRIED)).contains(&last) {
            return (from + 1..=last).collect();
        }
        // The numbers may have wrapped around, so they are compared as on a circle.
        let mut pids = all_pids();
        pids.retain(|pid| (1..=last.wrapping_sub(from)).contains(&pid.wrapping_sub(from)));
        pids.sort_unstable_by_key(|pid| pid.wrapping_sub(from));
        pids
    }

    fn last_pid(&self) -> Option<Pid> {
        let mut text = [0; 128];
        let length = self.load_average.as_ref()?.read_at(&mut text, 0).ok()?;
        str::from_utf8(&text[..length]).ok()?.split_whitespace().last()?.parse().ok()
    }
}

pub fn all_pids() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
