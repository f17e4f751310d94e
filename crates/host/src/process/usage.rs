//! The counters that tell what a process and those below it use.

use std::fs;
use std::time::Duration;

use mpi_check_model::usage::CpuSet;
use procfs::FromRead;
use procfs::process::Io;

use super::{Pid, maps, threads};

#[derive(Default)]
pub struct Counters {
    pub age: Duration,
    /// With that of threads and children which have ended.
    pub cpu_time: Duration,
    pub kernel_time: Duration,
    /// Each thread, how long it has run, and how long it has waited for a CPU.
    pub threads: Vec<(u32, Duration, Duration)>,
    /// Of the first process alone, since children share its pages: now without mapped files, and the most with them.
    pub memory: u64,
    pub peak_memory: u64,
    pub bytes: Bytes,
}

/// Read and written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bytes {
    /// Through `read`, `write` and their like, whether the other end is a file, a pipe or a socket.
    pub calls: (u64, u64),
    /// From and to storage. Reads from the cache are not among them, nor is a file system that has a cache of its own.
    pub storage: (u64, u64),
}

impl Bytes {
    pub fn of_thread(thread: u32) -> Bytes {
        Bytes::default().plus(&format!("/proc/{thread}/task/{thread}/io"))
    }

    fn plus(self, file: &str) -> Bytes {
        Io::from_file(file).map_or(self, |io| Bytes {
            calls: (self.calls.0 + io.rchar, self.calls.1 + io.wchar),
            storage: (self.storage.0 + io.read_bytes, self.storage.1 + io.write_bytes),
        })
    }
}

impl Counters {
    /// `None` once it has ended. Of its own threads, only `listed` are read one by one.
    pub fn of(pid: Pid, listed: &[u32]) -> Option<Counters> {
        let mut sum = Counters::default();
        for (stat, its_threads) in threads::family(pid, listed) {
            let member = stat.pid.cast_unsigned();
            if member == pid {
                let up: Duration = rustix::time::clock_gettime(rustix::time::ClockId::Boottime).try_into().ok()?;
                sum.age = up.saturating_sub(threads::ticks(stat.starttime));
            }
            sum.cpu_time += threads::ticks(stat.utime + stat.stime + (stat.cutime + stat.cstime).cast_unsigned());
            sum.kernel_time += threads::ticks(stat.stime + stat.cstime.cast_unsigned());
            sum.bytes = sum.bytes.plus(&format!("/proc/{member}/io"));
            for thread in its_threads {
                let (times, nanos) = (threads::schedstat(thread), Duration::from_nanos);
                sum.threads.extend(times.map(|it| (thread, nanos(it.sum_exec_runtime), nanos(it.run_delay))));
            }
        }
        // Last, since only a process that still has its memory has lived through all the readings above.
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let bytes = |name: &str| {
            let kibibytes = status.lines().find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB"))?;
            Some(kibibytes.parse::<u64>().ok()? << 10)
        };
        Some(Counters { memory: bytes("RssAnon:")?, peak_memory: bytes("VmHWM:")?, ..sum })
    }
}

/// The files that it has open, each with its position. The file system is not asked, since it may hang.
pub fn open_files(pid: Pid) -> Vec<(String, u64)> {
    const MOST_DESCRIPTORS: usize = 512;
    let file = |entry: fs::DirEntry| {
        let path = fs::read_link(entry.path()).ok()?.to_string_lossy().into_owned();
        let is_special = ["/dev/", "/proc/", "/sys/", "/memfd:"].iter().any(|folder| path.starts_with(folder));
        let path = Some(path).filter(|path| path.starts_with('/') && !is_special)?;
        let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{}", entry.file_name().display())).ok()?;
        Some((path, info.lines().next()?.strip_prefix("pos:")?.trim().parse().ok()?))
    };
    fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten()
        .flatten()
        .take(MOST_DESCRIPTORS)
        .filter_map(file)
        .collect()
}

fn listed_in(file: &str, prefix: &str) -> Option<CpuSet> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| line.strip_prefix(prefix))?.trim().parse().ok()
}

pub fn cpus_of(thread: u32) -> Option<CpuSet> {
    listed_in(&format!("/proc/{thread}/status"), "Cpus_allowed_list:")
}

/// The CPUs to which it could bind itself: those of its cgroup, or else all.
pub fn allowed_cpus(pid: Pid) -> CpuSet {
    let cgroup = fs::read_to_string(format!("/proc/{pid}/cpuset")).unwrap_or_default();
    let cgroup = cgroup.trim();
    let files = [
        format!("/sys/fs/cgroup{cgroup}/cpuset.cpus.effective"),
        format!("/sys/fs/cgroup/cpuset{cgroup}/cpuset.effective_cpus"),
        "/sys/devices/system/cpu/online".to_owned(),
    ];
    files.iter().find_map(|file| listed_in(file, "")).unwrap_or_default()
}

pub fn threads_per_core() -> u32 {
    listed_in("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "").map_or(1, |cpus| cpus.len() as u32)
}

/// Whether the node has any, whatever the scheduler knows of them.
pub fn has_gpus() -> bool {
    ["/dev/nvidiactl", "/dev/kfd", "/dev/dri"].iter().any(|path| std::path::Path::new(path).exists())
}

/// By the devices' own names, which do not depend on how a rank's GPUs were numbered for it.
pub fn mapped_gpus(pid: Pid) -> Vec<String> {
    let is_gpu = |name: &&str| {
        ["nvidia", "renderD"].iter().any(|kind| name.strip_prefix(kind).is_some_and(|it| it.parse::<u32>().is_ok()))
    };
    let maps = maps::read(pid).unwrap_or_default();
    let names = maps.iter().filter_map(|map| map.name.strip_prefix("/dev/")?.rsplit('/').next()).filter(is_gpu);
    names.map(str::to_owned).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::{iter, thread};

    use super::*;

    #[test]
    fn a_process_that_ends_while_it_is_read_gives_all_of_its_counters_or_none() {
        for _ in 0..300 {
            let mut child = Command::new("sleep").arg("0.002").spawn().unwrap();
            let pid = child.id();
            let reaper = thread::spawn(move || child.wait().unwrap());
            for counters in iter::from_fn(|| Counters::of(pid, &[pid])) {
                assert!(counters.age > Duration::ZERO && counters.threads.len() == 1);
            }
            reaper.join().unwrap();
        }
    }
}
