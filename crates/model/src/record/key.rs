//! What names a step in the store, and how users name it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The name of a launch by `mpirun`, which may span several of Slurm's steps or none, starts with this.
pub const LAUNCHER_STEP: &str = "mpirun-";

/// The name of a batch script's step.
pub const BATCH: &str = "batch";

/// Requeues, wrapped-around IDs and clusters that share a home folder all get different keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepKey {
    pub cluster: String,
    pub job: String,
    /// The job's other names: `120_1` in an array, the IDs of further heterogeneous components.
    pub aliases: Vec<String>,
    /// In Unix seconds; 0 where unknown.
    pub submitted: u64,
    pub restart: u32,
    pub step: String,
}

impl StepKey {
    /// The step of a launch by `mpirun`. The script's watcher and the launcher's own sruns each come to it by themselves.
    pub fn launcher_step(pid: u32, birth: u64) -> String {
        format!("{LAUNCHER_STEP}{birth}-{pid}")
    }

    pub fn launcher_pid(&self) -> Option<u32> {
        self.step.strip_prefix(LAUNCHER_STEP)?.rsplit_once('-')?.1.parse().ok()
    }

    /// The whole key is in the file's name, so finding and listing jobs opens no file.
    pub fn file_stem(&self) -> String {
        let safe = |text: &str| -> String {
            let plain = |c: char| c.is_ascii_alphanumeric() || "-_+.,[]".contains(c);
            text.chars().take(48).map(|c| if plain(c) { c } else { '-' }).collect()
        };
        let [cluster, job, aliases, step] =
            [&self.cluster, &self.job, &self.aliases.join(","), &self.step].map(|text| safe(text));
        format!("{}~{cluster}~{job}~{aliases}~{}~{step}", self.submitted, self.restart)
    }

    pub fn from_file_stem(stem: &str) -> Option<StepKey> {
        let Stem { submitted, cluster, job, aliases, restart, step } = Stem::split(stem)?;
        let aliases = aliases.split_terminator(',').map(str::to_owned).collect();
        Some(StepKey {
            submitted,
            cluster: cluster.to_owned(),
            job: job.to_owned(),
            aliases,
            restart,
            step: step.to_owned(),
        })
    }

    /// The job as Slurm prints it.
    pub fn job_name(&self) -> &str {
        self.aliases.iter().find(|alias| alias.contains(['_', '['])).unwrap_or(&self.job)
    }

    pub fn is_same_job(&self, other: &StepKey) -> bool {
        (&self.job, &self.cluster, self.submitted) == (&other.job, &other.cluster, other.submitted)
    }
}

/// The fields of a file's name, borrowed.
struct Stem<'a> {
    submitted: u64,
    cluster: &'a str,
    job: &'a str,
    aliases: &'a str,
    restart: u32,
    step: &'a str,
}

impl Stem<'_> {
    fn split(stem: &str) -> Option<Stem<'_>> {
        let mut fields = stem.splitn(6, '~');
        Some(Stem {
            submitted: fields.next()?.parse().ok()?,
            cluster: fields.next()?,
            job: fields.next()?,
            aliases: fields.next()?,
            restart: fields.next()?.parse().ok()?,
            step: fields.next()?,
        })
    }
}

/// What sorts the stems of files from old to new, without the cost of making their keys.
pub fn age_order(stem: &str) -> Option<impl Ord> {
    let Stem { submitted, cluster, job, restart, step, .. } = Stem::split(stem)?;
    Some((submitted, job.len(), job.parse::<u64>().ok(), job, cluster, restart, step.len(), step))
}

/// A job or step as Slurm spells it (`123`, `123.0`, `123.batch`, `123_4`, `123+1`), or as PBS and LSF do
/// (`123.server`, `123[4]`).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSpec {
    pub job: String,
    pub step: Option<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a job; write it as Slurm does, such as 123, 123.0, 123_4 or 123+1")]
pub struct NotAJob(String);

impl FromStr for JobSpec {
    type Err = NotAJob;

    fn from_str(text: &str) -> Result<JobSpec, NotAJob> {
        let (job, step) = text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step)));
        let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let numbered = job.trim_end_matches(']').splitn(2, ['_', '+', '[']).all(is_number);
        if !numbered || step.is_some_and(|step| step.is_empty() || step.contains('/')) {
            return Err(NotAJob(text.to_owned()));
        }
        Ok(JobSpec { job: job.to_owned(), step: step.map(str::to_owned) })
    }
}

impl fmt::Display for JobSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.job, self.step.as_ref().map(|step| format!(".{step}")).unwrap_or_default())
    }
}

impl JobSpec {
    /// The ID of an array stands for all of its tasks, as in `sacct`.
    pub fn names_job(&self, key: &StepKey) -> bool {
        if let Some((leader, offset)) = self.job.split_once('+') {
            let own = leader.parse::<u64>().ok().zip(offset.parse().ok()).and_then(|(id, n)| id.checked_add(n));
            return own.is_some_and(|own| JobSpec { job: own.to_string(), step: None }.names_job(key));
        }
        let names = |name: &String| {
            name.strip_prefix(&self.job).is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '[', '.']))
        };
        names(&key.job) || key.aliases.iter().any(names)
    }

    /// The step asked for, unless what follows the dot is the server of a PBS job.
    pub fn step_within(&self, key: &StepKey) -> Option<&str> {
        let step =
            self.step.as_deref().filter(|_| !key.aliases.iter().any(|alias| alias.starts_with(&self.to_string())))?;
        // The components of a heterogeneous step, `0+1`, share one record.
        step.split('+').next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(job: &str, alias: &str) -> StepKey {
        StepKey { job: job.into(), aliases: vec![alias.into()], step: "0".into(), ..StepKey::default() }
    }

    #[test]
    fn jobs_are_found_under_each_of_their_names() {
        for (spec, key, found) in [
            ("121", key("121", "120_1"), true),
            ("120_1", key("121", "120_1"), true),
            ("120", key("121", "120_1"), true),
            ("120_1", key("130", "120_10"), false),
            ("12", key("121", "120_1"), false),
            ("111+1", key("111", "112"), true),
            ("111+2", key("111", "112"), false),
            ("77.pbs1", key("77", "77.pbs1.example"), true),
        ] {
            assert_eq!(spec.parse::<JobSpec>().unwrap().names_job(&key), found, "{spec}");
        }
        assert_eq!("77.pbs1".parse::<JobSpec>().unwrap().step_within(&key("77", "77.pbs1.example")), None);
    }

    #[test]
    fn other_words_are_no_jobs() {
        for text in ["", "job.out", "./123", "123.", "1_2_3", "slurm-1.out"] {
            assert!(text.parse::<JobSpec>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_name_cannot_leave_the_store() {
        let key = StepKey { cluster: "../~x".into(), ..key("1", "1_2") };
        assert_eq!(key.file_stem(), "0~..--x~1~1_2~0~0");
        assert_eq!(StepKey::from_file_stem(&key.file_stem()).unwrap().aliases, ["1_2"]);
    }
}
