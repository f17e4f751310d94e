//! The end of a batch job. A time limit or `scancel` kills the script's sruns, and their supervisors with them, so
//! the verdicts that they owe are given from here.

use std::time::{Duration, Instant};

use mpi_check_host::process::output::JobOutput;
use mpi_check_model::record::Ending;
use mpi_check_protocol::now;

use super::{OWN, Watcher};
use crate::lines;
use crate::supervisor::Conclusion;

/// Within the five seconds that the plugin grants.
const DEADLINE: Duration = Duration::from_millis(4500);

impl Watcher<'_> {
    pub(super) fn finish_batch(mut self) -> anyhow::Result<()> {
        let deadline = Instant::now() + DEADLINE;
        if !self.assignment.has_launched {
            let tasks = self.assignment.environment.get("SLURM_NTASKS").and_then(|count| count.parse().ok());
            self.reports[OWN].step.header.job.unused_tasks = tasks;
        }
        let output = self.reports[OWN]
            .ranks
            .iter()
            .flat_map(|script| script.files.iter().flatten())
            .next_back()
            .map(JobOutput::from);
        if !self.config.capture {
            self.reports[OWN].ranks.iter_mut().for_each(|script| script.files = Default::default());
        }
        self.close_reports(deadline)?;
        let own = &self.reports[OWN];
        let Some(script) = own.ranks.first().filter(|_| own.wanted || self.assignment.has_launched) else {
            return Ok(());
        };
        let (job, exit) = (own.step.header.key.clone(), script.status.exit);
        let (config, slurm) = (self.config.clone(), self.assignment.slurm.clone());
        self.scribe.ask(deadline, move |store| {
            let mut unfinished = store.live_steps().unwrap_or_default();
            unfinished.retain(|key| key.is_same_job(&job) && key.restart == job.restart && !store.is_finished(key));
            for key in unfinished {
                let ending = Ending { at: now(), exit: exit.filter(|_| key == job), ..Ending::default() };
                let conclusion = Conclusion { store, config: &config, slurm: slurm.as_ref(), said: &[] };
                let lines = conclusion.conclude(&key, None, ending).lines;
                output.iter().for_each(|output| output.append(&lines::prefixed(&lines)));
            }
        });
        Ok(())
    }
}
