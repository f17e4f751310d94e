//! Slurm's commands, run as the user and under a deadline. Their interface is stabler than that of its library.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use mpi_check_model::record::SchedulerView;
use mpi_check_model::{Environment, Micros, SECOND, hostlist, now};

/// For a question to the controller.
const PATIENCE: Duration = Duration::from_secs(3);
const WAIT_SLICE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Slurm {
    /// Where the commands are, if not on the `PATH`.
    folder: Option<PathBuf>,
    environment: Environment,
}

/// A job's fields in `scontrol show job`.
pub struct JobInfo(String);

impl Slurm {
    /// The commands of the install that `program`, its srun or slurmstepd, belongs to.
    pub fn near(program: &Path, environment: &Environment) -> Slurm {
        let folder = program.parent().and_then(Path::parent).map(|prefix| prefix.join("bin"));
        Slurm { folder, ..Slurm::on_path(environment) }
    }

    pub fn on_path(environment: &Environment) -> Slurm {
        Slurm { folder: None, environment: super::variables(environment) }
    }

    /// What it printed, and whether it succeeded. `None` if it is missing, or still runs when the caller `gives_up`.
    pub fn run(
        &self,
        name: &str,
        arguments: &[&str],
        input: Vec<u8>,
        gives_up: impl Fn() -> bool,
    ) -> Option<(String, bool)> {
        let program = self.folder.as_ref().map(|folder| folder.join(name)).filter(|path| path.exists());
        let mut command = Command::new(program.unwrap_or_else(|| name.into()));
        command.args(arguments).env_clear().envs(&self.environment);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let (mut stdin, mut stdout) = (child.stdin.take()?, child.stdout.take()?);
        thread::spawn(move || stdin.write_all(&input));
        let (done, output) = mpsc::channel();
        thread::spawn(move || {
            let mut bytes = Vec::new();
            done.send(stdout.read_to_end(&mut bytes).map(|_| bytes))
        });
        let output = loop {
            match output.recv_timeout(WAIT_SLICE) {
                Err(RecvTimeoutError::Timeout) if !gives_up() => {}
                received => break received.inspect_err(|_| drop(child.kill())),
            }
        };
        let succeeded = child.wait().ok()?.success();
        Some((String::from_utf8_lossy(&output.ok()?.ok()?).into_owned(), succeeded))
    }

    fn ask(&self, name: &str, arguments: &[&str]) -> Option<String> {
        let asked = Instant::now();
        self.run(name, arguments, Vec::new(), || asked.elapsed() >= PATIENCE)
            .and_then(|(text, succeeded)| succeeded.then_some(text))
    }

    pub fn cancel_step(&self, job: &str, step: &str) {
        self.ask("scancel", &["--quiet", &format!("{job}.{step}")]);
    }

    /// `None` once the controller has forgotten it, minutes after its end.
    pub fn job(&self, job: &str) -> Option<JobInfo> {
        let text = self.ask("scontrol", &["show", "job", job])?;
        // The ID of an array or a heterogeneous job shows all of its members.
        let jobs: Vec<&str> = text.split("\n\n").collect();
        let own = jobs.iter().find(|fields| fields.trim_start().starts_with(&format!("JobId={job} ")));
        own.or(jobs.first()).map(|fields| JobInfo((*fields).to_owned()))
    }

    /// A job's state and output file from the accounting database, which knows the file from Slurm 24.05 on.
    pub fn accounted(&self, job: &str) -> Option<[String; 3]> {
        let row = |format: &str| self.ask("sacct", &["-n", "-X", "-P", "-j", job, "--format", format]);
        let text = row("State,WorkDir,StdOut").or_else(|| row("State,WorkDir"))?;
        let mut fields = text.lines().next()?.split('|').map(str::to_owned);
        Some([fields.next()?, fields.next()?, fields.next().unwrap_or_default()])
    }

    /// Whether a step, or with `None` the job, still runs. `None` if Slurm cannot be asked.
    pub fn is_running(&self, job: &str, step: Option<&str>) -> Option<bool> {
        let steps = self.ask("squeue", &["--noheader", "--me", "--steps", "--format=%A %i"])?;
        let jobs = self.job(job).filter(|info| ["RUNNING", "SUSPENDED"].contains(&info.state()));
        let is_listed = |step: &str| {
            let names = steps.lines().filter_map(|line| line.split_whitespace().last()?.rsplit_once('.'));
            names.into_iter().any(|(its_job, its_step)| {
                its_step.split('+').next() == Some(step) && jobs.as_ref().is_some_and(|info| info.goes_by(its_job))
            })
        };
        Some(jobs.is_some() && step.is_none_or(is_listed))
    }

    /// When the job's time runs out. `None` if it is unlimited or unknown.
    pub fn time_limit(&self, job: &str) -> Option<Micros> {
        let info = self.job(job)?;
        let left = seconds(info.field("TimeLimit")?)?.saturating_sub(seconds(info.field("RunTime")?)?);
        Some(now() + left * SECOND)
    }

    /// The time that a step was given for itself, in seconds.
    pub fn step_time_limit(&self, job: &str, step: &str) -> Option<u64> {
        seconds(JobInfo(self.ask("scontrol", &["show", "step", &format!("{job}.{step}")])?).field("TimeLimit")?)
    }

    /// What only the controller knows of a job's end. `suspects` are the nodes that may have failed.
    pub fn view(&self, job: &str, suspects: &[String]) -> Option<SchedulerView> {
        let info = self.job(job)?;
        let states = (!suspects.is_empty())
            .then(|| self.ask("sinfo", &["-h", "-N", "-n", &hostlist::compress(suspects), "-o", "%N %T"]))
            .flatten();
        let lost = states.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once(' '));
        let lost =
            lost.filter(|(_, state)| state.starts_with("down") || state.starts_with("fail") || state.ends_with('*'));
        let mut down_nodes: Vec<String> = lost.map(|(node, _)| node.to_owned()).collect();
        down_nodes.dedup();
        Some(SchedulerView {
            state: info.state().to_owned(),
            reason: info.field("Reason").unwrap_or_default().to_owned(),
            preempted: info.field("PreemptTime").is_some_and(|time| time != "None"),
            down_nodes,
        })
    }
}

impl JobInfo {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    }

    /// A field that has a line to itself, and may hold spaces.
    pub fn path(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.trim_start().strip_prefix(name)?.strip_prefix('='))
    }

    pub fn state(&self) -> &str {
        self.field("JobState").unwrap_or_default()
    }

    fn goes_by(&self, name: &str) -> bool {
        let joined =
            |id: &str, mark: char, index: &str| Some(format!("{}{mark}{}", self.field(id)?, self.field(index)?));
        let others = [joined("ArrayJobId", '_', "ArrayTaskId"), joined("HetJobId", '+', "HetJobOffset")];
        self.field("JobId") == Some(name) || others.iter().flatten().any(|other| other == name)
    }
}

/// `[days-]hours:minutes:seconds`, or the end of that.
fn seconds(time: &str) -> Option<u64> {
    let parts = time.rsplit([':', '-']).zip([1, 60, 3600, 86400]);
    parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurm_times() {
        assert_eq!(
            ["1-02:03:04", "00:01:00", "5:00", "UNLIMITED"].map(seconds),
            [Some(93784), Some(60), Some(300), None]
        );
    }
}
