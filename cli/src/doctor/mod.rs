//! The checks of `doctor`: one file for each thing that it examines.

mod config;
mod julia;
mod plugin;
mod pmi;
mod shell;
mod store;
mod trial;

use std::path::Path;
use std::time::Duration;

use mpi_check_host::slurm::plugstack;
use mpi_check_model::Environment;
use serde::Serialize;

/// For a tool that only has to say what it is. Python on a cold shared file system takes seconds.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Serialize)]
pub struct Check {
    pub topic: Topic,
    pub status: Status,
    pub summary: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Plugin,
    Config,
    Store,
    Pmi,
    Shell,
    Run,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Advice,
    Warning,
    /// Certain.
    Problem,
}

impl Topic {
    pub fn title(self) -> &'static str {
        match self {
            Topic::Plugin => "Slurm and the plugin",
            Topic::Config => "The config",
            Topic::Store => "The store",
            Topic::Pmi => "How srun starts MPI programs",
            Topic::Shell => "The MPI of this shell",
            Topic::Run => "A real job",
        }
    }

    fn ok(self, summary: impl Into<String>) -> Check {
        Check { topic: self, status: Status::Ok, summary: summary.into(), fix: None }
    }

    fn found(self, status: Status, summary: impl Into<String>, fix: impl Into<String>) -> Check {
        Check { status, fix: Some(fix.into()), ..self.ok(summary) }
    }
}

/// `named` is the config that the other commands would read.
pub fn examine(named: Option<&Path>, environment: &Environment, directory: &Path, with_job: bool) -> Vec<Check> {
    let line = plugstack::file(environment).and_then(|file| plugstack::find(&file));
    let mut checks = Vec::new();
    let slurm = plugin::examine(line.as_ref(), environment, &mut checks);
    let config = config::examine(named, line.as_ref(), &mut checks);
    checks.push(store::examine(&config));
    let shell = shell::Shell::examine(&config, environment, directory);
    let types = if slurm.has_srun { pmi::examine(&shell.stacks, environment, &mut checks) } else { Vec::new() };
    let trial = with_job.then(|| trial::run(&shell, &slurm, &types, &config));
    checks.extend(shell.checks);
    checks.extend(trial.into_iter().flatten());
    checks
}
