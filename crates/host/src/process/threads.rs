//! The threads of a process, and the counters that show whether it works.

use std::fs;
use std::path::Path;
use std::time::Duration;

use mpi_check_model::sample::ThreadState;
use procfs::FromRead;
use procfs::process::{Io, Schedstat, Stat, StatFlags};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub state: ThreadState,
    pub cpu_time: Duration,
}

/// The main one first.
pub fn list(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let mut threads: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    threads.sort_by_key(|&thread| (thread != pid, thread));
    threads
}

pub fn name(thread: u32) -> Option<String> {
    Some(fs::read_to_string(format!("/proc/{thread}/comm")).ok()?.trim_end().to_owned())
}

pub(super) fn ticks(count: u64) -> Duration {
    Duration::from_millis(count.saturating_mul(1000) / procfs::ticks_per_second())
}

/// `None` once the thread is ending.
pub fn status(thread: u32) -> Option<Status> {
    let stat = Stat::from_file(format!("/proc/{thread}/task/{thread}/stat")).ok()?;
    let state = match stat.state {
        _ if stat.flags & StatFlags::PF_EXITING.bits() != 0 => return None,
        'R' => ThreadState::Running,
        'D' => ThreadState::Disk,
        'T' | 't' => ThreadState::Stopped,
        'Z' | 'X' => return None,
        _ => ThreadState::Asleep,
    };
    // Not every kernel has the exact count.
    let exact = Schedstat::from_file(format!("/proc/{thread}/schedstat")).map(|exact| exact.sum_exec_runtime);
    Some(Status { state, cpu_time: exact.map_or_else(|_| ticks(stat.utime + stat.stime), Duration::from_nanos) })
}

/// Whether its cgroup is frozen, as Slurm does to suspend a job. Its threads then look asleep.
pub fn is_frozen(pid: u32) -> bool {
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let says = |file: String, words: &str| {
        fs::read_to_string(Path::new("/sys/fs/cgroup").join(file)).is_ok_and(|text| text.contains(words))
    };
    cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")).any(|cgroup| match cgroup {
        ("", path) => says(format!("./{path}/cgroup.events"), "frozen 1"),
        ("freezer", path) => says(format!("freezer/{path}/freezer.state"), "FR"),
        _ => false,
    })
}

/// Counters that only grow, and do so while a process or its descendants get something done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// Read and written through files and pipes.
    pub bytes: u64,
    pub page_faults: u64,
    pub descendants_cpu_time: Duration,
}

impl Work {
    pub fn of(pid: u32) -> Work {
        let mut work = Work::default();
        let mut family = vec![pid];
        while let Some(member) = family.pop() {
            let Some(stat) = super::read::stat(member) else { continue };
            let own = if member == pid { 0 } else { stat.utime + stat.stime };
            work.descendants_cpu_time += ticks(own + (stat.cutime + stat.cstime).cast_unsigned());
            work.page_faults += stat.minflt + stat.majflt;
            work.bytes += Io::from_file(format!("/proc/{member}/io")).map_or(0, |io| io.rchar + io.wchar);
            for thread in list(member) {
                let children = fs::read_to_string(format!("/proc/{member}/task/{thread}/children")).unwrap_or_default();
                family.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
            }
        }
        work
    }
}

/// The CPU time that the calling thread has used.
pub fn own_cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
