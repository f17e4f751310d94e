//! Finds a job's steps for the commands that are given one.

use anyhow::{Context, bail};
use mpi_check_host::slurm::Scheduler;
use mpi_check_host::{process, slurm};
use mpi_check_model::config::Config;
use mpi_check_model::logged::Logged;
use mpi_check_model::record::{JobSpec, LAUNCHER_STEP, Record, StepKey};
use mpi_check_store::Store;

use crate::{lines, session, symbols, user};

pub struct Jobs {
    pub store: Store,
    pub slurm: Scheduler,
    /// False where we read with more rights than the job's user has, and tell that user the answer. Nothing that the job
    /// names is then opened.
    pub may_open_files: bool,
    /// Several clusters can share one home folder, and their job IDs overlap.
    cluster: Option<String>,
}

impl Jobs {
    pub fn of_user(config: &Config, uid: u32) -> anyhow::Result<Jobs> {
        let environment = process::own_environment();
        let store = user::open_with_earlier(config, uid)?;
        Ok(Jobs::in_store(store, Scheduler::on_path(&environment), slurm::cluster_name(&environment)))
    }

    pub fn in_store(store: Store, slurm: Scheduler, cluster: Option<String>) -> Jobs {
        Jobs { store, slurm, may_open_files: true, cluster }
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
        if !steps.iter().all(Record::is_bare_script) {
            steps.retain(|step| !step.is_bare_script());
        }
        steps.sort_by_key(|step| step.header.started);
        Ok(steps)
    }

    /// A record without an ending is of a running step, or of one whose session was killed. Where nobody can tell which,
    /// it counts as running.
    pub fn is_running(&self, step: &Record) -> bool {
        let key = &step.header.key;
        if step.ending.is_some() || step.nodes_have_finished() || self.store.is_finished(key) {
            return false;
        }
        let own_process =
            self.store.control(key).or_log("its supervisor is unknown").and_then(|control| control.supervisor);
        if let Some((_, pid, birth)) = own_process.filter(|(host, ..)| *host == process::host_name()) {
            return process::stat(pid).is_some_and(|stat| stat.starttime == birth);
        }
        let name = Some(key.step.as_str()).filter(|name| !name.starts_with(LAUNCHER_STEP));
        let answer = step.slurm_job().map(|job| self.slurm.of_cluster(&key.cluster).is_running(job, name));
        answer.is_none_or(|answer| answer.or_log("it is taken to run").unwrap_or(true))
    }

    /// Gives a running step what its output shows at this moment. Without an answer it keeps what was stored.
    pub fn follow(&self, step: &mut Record) {
        session::ask_for_output(&self.store, step).or_log("its output is that of the last time that it was stored");
    }

    /// The same, and its present figures of usage.
    pub fn follow_and_measure(&self, step: &mut Record) {
        let measured = session::ask_for_output(&self.store, step)
            .and_then(|()| session::ask_for_usage(&self.store, &step.header.key));
        if measured.or_log("it is shown as stored").is_some() {
            self.reload_usage(step);
        }
    }

    fn reload_usage(&self, step: &mut Record) {
        self.store.load(&step.header.key).into_iter().for_each(|newer| step.usage = newer.usage);
    }

    /// Gives a running step the samples of this moment. Without an answer it keeps those that its nodes have stored.
    pub fn sample(&self, step: &mut Record) -> anyhow::Result<()> {
        let asked = session::ask_for_stacks(&self.store, &step.header.key).map(|samples| step.samples = samples);
        self.reload_usage(step);
        symbols::add_lines(step);
        asked.with_context(|| format!("the stacks of job {} cannot be taken", step.name()))
    }
}
