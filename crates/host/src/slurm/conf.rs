//! Reads `slurm.conf` from its files, since asking the controller would cost every step a request.

use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use mpi_check_model::Environment;
use mpi_check_model::logged::Logged;
use rustix::fs::{Mode, OFlags};

/// Where builds and distributions keep it. The last is the copy that slurmd keeps on a configless cluster.
const PLACES: [&str; 5] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/opt/slurm/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
];
/// Ends a loop of `Include` lines.
const MAX_FILES: usize = 256;
const MAX_SIZE: u64 = 16 << 20;

pub struct SlurmConf {
    pub path: PathBuf,
    /// Each key in lower case, with its value, in the order of the files.
    settings: Vec<(String, String)>,
}

impl SlurmConf {
    /// `None` where this host has no copy.
    pub fn find(environment: &Environment) -> Option<SlurmConf> {
        let path = environment
            .get("SLURM_CONF")
            .map(Path::new)
            .or_else(|| PLACES.iter().map(Path::new).find(|path| path.exists()))?;
        let mut conf = SlurmConf { path: path.to_owned(), settings: Vec::new() };
        conf.take(&read(path)?, &mut 0);
        Some(conf)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let setting = self.settings.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key));
        setting.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
    }

    /// Whether users may not see each other's jobs.
    pub fn hides_jobs(&self) -> bool {
        self.get("PrivateData")
            .is_some_and(|kinds| ["job", "usage", "all"].iter().any(|it| kinds.to_lowercase().contains(it)))
    }

    fn take(&mut self, text: &str, files: &mut usize) {
        let uncommented: Vec<&str> =
            text.lines().map(|line| line.split('#').next().unwrap_or(line).trim_end()).collect();
        for line in uncommented.join("\n").replace("\\\n", " ").lines().map(str::trim) {
            let (first, rest) = line.split_once([' ', '\t', '=']).unwrap_or((line, ""));
            if first.eq_ignore_ascii_case("include") && *files < MAX_FILES {
                *files += 1;
                let name = rest.trim().trim_matches('"').replace("%c", self.get("ClusterName").unwrap_or_default());
                self.take(&read(&self.path.with_file_name("").join(name)).unwrap_or_default(), files);
            } else if !["NodeName", "PartitionName"].iter().any(|key| first.eq_ignore_ascii_case(key)) {
                self.settings.extend(assignments(line));
            }
        }
    }
}

fn assignments(mut line: &str) -> impl Iterator<Item = (String, String)> {
    std::iter::from_fn(move || {
        let (key, rest) = line.split_once('=')?;
        let (value, rest) = match rest.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => rest.trim_start().split_once([' ', '\t']).unwrap_or((rest.trim_start(), "")),
        };
        line = rest;
        Some((key.trim().to_ascii_lowercase(), value.to_owned()))
    })
}

/// A file's text, without waiting on a FIFO or reading a device for ever.
pub fn read(path: &Path) -> Option<String> {
    let read = || {
        let mut file = File::from(rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
        let (metadata, mut bytes) = (file.metadata()?, Vec::new());
        ensure!(metadata.is_file() && metadata.len() <= MAX_SIZE, "it is no regular file of at most 16 MiB");
        file.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    read().or_log(format_args!("{} is not read", path.display()))
}

pub fn cluster_name(environment: &Environment) -> Option<String> {
    SlurmConf::find(environment)?.get("ClusterName").map(str::to_lowercase)
}

/// The ports on which nodes can reach an srun, where a firewall leaves only those.
pub fn srun_ports(environment: &Environment) -> Option<RangeInclusive<u16>> {
    let conf = SlurmConf::find(environment)?;
    let (first, last) = conf.get("SrunPortRange")?.split_once('-')?;
    Some(first.parse().ok()?..=last.parse().ok()?)
}

/// Whether the site runs a script in each task that may still change its environment.
pub fn has_task_prolog(environment: &Environment) -> bool {
    SlurmConf::find(environment).is_some_and(|conf| conf.get("TaskProlog").is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_keys_as_slurm_does() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("slurm.conf");
        let text = "ClusterName=a mpidefault=none\r\n#TaskEpilog=/no\nInclude %c.conf\nInclude slurm.conf\nPrologFlags=\\\n  x11 # why\n";
        std::fs::write(&path, text).unwrap();
        std::fs::write(folder.path().join("a.conf"), "TaskProlog = \"/a b\"\nNodeName=n1 Port=1").unwrap();
        let conf = SlurmConf::find(&[("SLURM_CONF".into(), path.display().to_string())].into()).unwrap();
        let values = ["MpiDefault", "TaskProlog", "PrologFlags", "TaskEpilog", "Port"].map(|key| conf.get(key));
        assert_eq!(values, [Some("none"), Some("/a b"), Some("x11"), None, None]);
    }
}
