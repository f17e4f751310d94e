//! Batch jobs.

use std::fs;

use crate::{Cluster, Ran, TIMEOUT, holds_within};

pub struct Job<'a> {
    pub id: String,
    cluster: &'a Cluster,
    script: String,
}

impl Cluster {
    /// Submits lines of bash as alice. The job's output must stay in the default file, `slurm-ID.out`.
    #[track_caller]
    pub fn sbatch(&self, options: &str, script: impl Into<String>) -> Job<'_> {
        let script = script.into();
        let submitted =
            self.shell(format!("sbatch --parsable {options}")).stdin(format!("#!/bin/bash\n{script}\n")).run();
        Job { id: submitted.succeeds().stdout.trim().to_owned(), cluster: self, script }
    }
}

impl Job<'_> {
    /// The job's output so far, all of it as `stdout`, with a status of -1.
    pub fn so_far(&self) -> Ran {
        let output = fs::read(self.cluster.home(&format!("slurm-{}.out", self.id))).unwrap_or_default();
        let stdout = String::from_utf8_lossy(&output).into_owned();
        Ran { line: format!("job {}: {}", self.id, self.script), status: -1, stdout, stderr: String::new() }
    }

    /// As `squeue` spells it: `RUNNING`, `TIMEOUT`.
    #[track_caller]
    pub fn state(&self) -> String {
        self.field("State")
    }

    /// Waits until the job's output holds a text.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> Ran {
        holds_within(TIMEOUT, || self.so_far().stdout.contains(text));
        let ran = self.so_far();
        ran.prints(text);
        ran
    }

    /// Waits until the job has left its nodes, for long enough to reach the shortest time limit.
    #[track_caller]
    pub fn wait(&self) -> Ran {
        let ended = || !["PENDING", "CONFIGURING", "RUNNING", "COMPLETING"].contains(&self.state().as_str());
        assert!(holds_within(TIMEOUT * 2, ended), "the job did not end in time: {}", self.so_far());
        let shown = self.cluster.run(format!("scontrol show job {} | grep -oPm1 ' ExitCode=\\K\\S+'", self.id)).stdout;
        let numbers: Vec<i32> = shown.trim().split(':').map(|number| number.parse().unwrap()).collect();
        Ran { status: if numbers[1] == 0 { numbers[0] } else { 128 + numbers[1] }, ..self.so_far() }
    }

    #[track_caller]
    fn field(&self, name: &str) -> String {
        let listed = self.cluster.run(format!("squeue -h -t all -j {} -O {name}", self.id));
        listed.succeeds().stdout.split_whitespace().next().unwrap_or_default().to_owned()
    }
}
