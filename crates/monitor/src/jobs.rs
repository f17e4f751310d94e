//! Finds a job's steps for the commands that are given one.

use anyhow::bail;
use mpi_check_host::slurm::Slurm;
use mpi_check_host::{process, slurm};
use mpi_check_model::config::Config;
use mpi_check_model::record::{JobSpec, LAUNCHER_STEP, Record, StepKey};
use mpi_check_store::Store;

use crate::{lines, user};

pub struct Jobs {
    pub store: Store,
    pub slurm: Slurm,
    /// Several clusters can share one home folder, and their job IDs overlap.
    cluster: Option<String>,
}

impl Jobs {
    pub fn new(config: &Config) -> Jobs {
        let environment = process::own_environment();
        let cluster = slurm::cluster_name(&environment);
        Jobs { store: user::store(config), slurm: Slurm::on_path(&environment), cluster }
    }

    pub fn on_cluster(store: Store, slurm: Slurm, cluster: &str) -> Jobs {
        Jobs { store, slurm, cluster: Some(cluster.to_owned()) }
    }

    /// The keys of the steps that a user means, oldest first. A launch by `mpirun` has to be opened to tell.
    pub fn keys(&self, spec: &JobSpec) -> anyhow::Result<Vec<StepKey>> {
        let mut keys = self.store.find(spec, self.cluster.as_deref())?;
        let is_launch_in = |key: &StepKey, name: &str| {
            key.step.starts_with(LAUNCHER_STEP) && self.store.load(key).is_ok_and(|step| step.is_named(name))
        };
        keys.retain(|key| spec.step_within(key).is_none_or(|name| key.step == name || is_launch_in(key, name)));
        Ok(keys)
    }

    /// Each step that opens. One that does not is reported, and is the error if there is no other.
    pub fn load<'a>(&'a self, keys: &'a [StepKey]) -> impl Iterator<Item = anyhow::Result<Record>> + 'a {
        let mut has_loaded = false;
        keys.iter().enumerate().filter_map(move |(index, key)| match self.store.load(key) {
            Ok(step) => {
                has_loaded = true;
                Some(Ok(step))
            }
            Err(error) if !has_loaded && index + 1 == keys.len() => Some(Err(error.into())),
            Err(error) => {
                lines::say(&[error.to_string()]);
                None
            }
        })
    }

    /// The recorded steps of a job that must have some, in the order of their starts.
    pub fn steps(&self, spec: &JobSpec) -> anyhow::Result<Vec<Record>> {
        let keys = self.keys(spec)?;
        if keys.is_empty() {
            bail!(
                "there is no record of job {spec} in {}; `mpi-check list` shows the jobs that have one",
                self.store.folder().display()
            );
        }
        let mut steps = self.load(&keys).collect::<anyhow::Result<Vec<Record>>>()?;
        steps.sort_by_key(|step| step.header.started);
        Ok(steps)
    }

    /// A record without an ending is of a running step, or of one whose supervisor was killed. Slurm knows which.
    pub fn is_running(&self, step: &Record) -> bool {
        if step.ending.is_some() || step.nodes_have_finished() {
            return false;
        }
        let is_slurms = step.header.job.scheduler.as_deref() == Some("slurm")
            && self.cluster.as_ref().is_none_or(|cluster| *cluster == step.header.key.cluster);
        let name = Some(step.header.key.step.as_str()).filter(|name| !name.starts_with(LAUNCHER_STEP));
        let job = step.header.job.id.as_ref().unwrap_or(&step.header.key.job);
        let own_process = step.supervisor.as_ref().filter(|(host, ..)| *host == process::host_name());
        let lives = own_process.map(|&(_, pid, birth)| process::stat(pid).is_some_and(|stat| stat.starttime == birth));
        lives.or_else(|| is_slurms.then(|| self.slurm.is_running(job, name)).flatten()).unwrap_or(true)
    }
}
