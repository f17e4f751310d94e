//! What Slurm knows of jobs that may be long over, mostly from its accounting database.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use mpi_check_model::logged::Logged;
use mpi_check_model::rankset::RankSet;

use super::Scheduler;

/// Between fields, of which some are users' text.
const DELIMITER: &str = "\x1f";
/// Before this release, sacctmgr turns a comment into lower case.
const KEEPS_CASE: (u32, u32) = (23, 2);

#[derive(Default)]
pub struct Accounted {
    /// As Slurm counts it, and as it prints it: `121` and `120_1`.
    pub id: String,
    pub printed_id: String,
    pub state: String,
    pub uid: Option<u32>,
    pub user: String,
    pub name: String,
    pub directory: String,
    pub submit_line: String,
    /// In Unix seconds.
    pub start: Option<u64>,
    pub end: Option<u64>,
    pub admin_comment: String,
    /// The patterns of its output files, which the database has from Slurm 24.05 on.
    pub outputs: Vec<String>,
}

impl Scheduler {
    pub fn accounted(&self, job: &str) -> Result<Option<Accounted>> {
        const FIELDS: &str = "JobIDRaw,JobID,State,UID,User,Start,End,AdminComment,WorkDir,JobName,SubmitLine";
        let delimiter = format!("--delimiter={DELIMITER}");
        let rows =
            |format: &str| self.ask("sacct", &["-a", "-n", "-X", "-P", &delimiter, "-j", job, "--format", format]);
        let text = rows(&format!("{FIELDS},StdOut,StdErr")).or_else(|_| rows(FIELDS))?;
        // The ID of an array stands for all of its tasks.
        let own = text.lines().find(|row| row.split(DELIMITER).take(2).any(|id| id == job));
        let Some(mut fields) = own.or(text.lines().next()).map(|row| row.split(DELIMITER)) else { return Ok(None) };
        let mut next = || fields.next().unwrap_or_default().to_owned();
        Ok(Some(Accounted {
            id: next(),
            printed_id: next(),
            state: next(),
            uid: next().parse().ok(),
            user: next(),
            start: next().parse().ok(),
            end: next().parse().ok(),
            admin_comment: next(),
            directory: next(),
            name: next(),
            submit_line: next(),
            outputs: [next(), next()].into_iter().filter(|pattern| !pattern.is_empty()).collect(),
        }))
    }

    /// `None` for a job that Slurm has forgotten, or hides from us.
    pub fn owner(&self, job: &str) -> Option<u32> {
        let of_controller = self.job(job).or_log("the controller does not tell whose job it is").flatten();
        of_controller
            .and_then(|info| info.user_id())
            .or_else(|| self.accounted(job).or_log("nor does accounting")??.uid)
    }

    /// The state of each task of an array that Slurm still knows.
    pub fn array_states(&self, array: &str) -> BTreeMap<u32, String> {
        const MOST_TASKS: usize = 1 << 20;
        let questions: [(&str, &[&str]); 2] = [
            ("sacct", &["-a", "-n", "-X", "-P", "-j", array, "--format=JobID,State"]),
            ("squeue", &["--all", "-h", "-r", "-t", "all", "-j", array, "--format=%i|%T"]),
        ];
        let answers = questions.map(|(name, arguments)| self.ask(name, arguments).or_log("some states are unknown"));
        let row = |row: &str| {
            let (tasks, state) = row.strip_prefix(array)?.strip_prefix('_')?.split_once('|')?;
            let tasks: RankSet = tasks.trim_matches(['[', ']']).split('%').next()?.parse().ok()?;
            Some(tasks.iter().take(MOST_TASKS).map(|task| (task, state.to_owned())).collect::<Vec<_>>())
        };
        answers.iter().flatten().flat_map(|text| text.lines()).filter_map(row).flatten().collect()
    }

    /// Those who have had a job on a node in the last so many days.
    pub fn users_on(&self, node: &str, days: u64) -> BTreeSet<u32> {
        let (nodes, since) = (format!("--nodelist={node}"), format!("--starttime=now-{days}days"));
        let questions: [(&str, &[&str]); 2] = [
            ("sacct", &["-a", "-n", "-X", "-P", &nodes, &since, "--format=UID"]),
            ("squeue", &["--all", "-h", "-t", "all", "--format=%U"]),
        ];
        let answers = questions.map(|(name, arguments)| self.ask(name, arguments).or_log("some users are unknown"));
        answers.iter().flatten().flat_map(|text| text.lines()).filter_map(|uid| uid.trim().parse().ok()).collect()
    }

    /// Puts `text` after what a job's AdminComment has. Only sacctmgr can change that of an ended job, and where it
    /// would change another tool's text, nothing is done.
    pub fn add_admin_comment(&self, job: &Accounted, text: &str) -> Result<()> {
        let version = self.run("sacctmgr", &["--version"])?;
        let mut numbers = version.split([' ', '.']).filter_map(|word| word.parse().ok());
        let keeps_case = numbers.next().zip(numbers.next()).context("sacctmgr tells no version")? >= KEEPS_CASE;
        let is_changed = |c: char| "'\"\\".contains(c) || (c.is_ascii_uppercase() && !keeps_case);
        ensure!(!job.admin_comment.contains(is_changed), "sacctmgr would change the AdminComment that the job has");
        // It goes into SQL as it is.
        let plain = |c: char| if c.is_ascii_alphanumeric() || " -_.,:+=/()[]<>".contains(c) { c } else { ' ' };
        let comment = format!("{} {}", job.admin_comment, text.chars().map(plain).collect::<String>());
        let [id, cluster, comment] =
            [("jobid", job.id.as_str()), ("cluster", &self.local_cluster()?), ("AdminComment", comment.trim())]
                .map(|(name, value)| format!("{name}={value}"));
        self.run("sacctmgr", &["--immediate", "modify", "job", "where", &id, &cluster, "set", &comment]).map(drop)
    }
}
