//! Puts a batch job back in the queue, without the nodes that have failed it. `analysis` decides whether.
//!
//! The watcher of the job's script has one, which all its sessions share. It acts while Slurm still counts the job as
//! running, so the job never has a failed state, and those that depend on it go on waiting.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use mpi_check_analysis::diagnose::requeue::{self, EarlierRun, Launch, Launches, NodeFault, Refusal, Request};
use mpi_check_host::process::output::JobOutput;
use mpi_check_host::slurm::Scheduler;
use mpi_check_model::config::Config;
use mpi_check_model::record::{BATCH, Exit, JobSpec, Record, Requeue, RequeueState, StepKey};
use mpi_check_model::verdict::Finding;
use mpi_check_model::{Micros, hostlist, now};
use mpi_check_store::Store;

use crate::lines;
use crate::store_thread::StoreThread;

/// Of the five seconds for which the plugin holds the script back.
const STORE_WAIT: Duration = Duration::from_secs(3);
/// A command that fails is tried so often, until this time has passed for all together.
const RETRIES: (u32, Duration) = (2, Duration::from_secs(10));
const BETWEEN_TRIES: Duration = Duration::from_millis(300);

/// Who wants the job requeued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum AskedBy {
    #[default]
    Nobody,
    Site,
    User,
}

pub struct Requeuer {
    pub key: StepKey,
    pub started: Micros,
    /// As Slurm writes it.
    allocation: String,
    most_requeues: u32,
    scheduler: Scheduler,
    output: Option<JobOutput>,
    earlier: Arc<OnceLock<Vec<EarlierRun>>>,
    run: Mutex<Run>,
    /// Locked while Slurm is being asked.
    done: Mutex<Option<Requeue>>,
}

#[derive(Default)]
struct Run {
    asked_by: AskedBy,
    launches: Launches,
}

impl Requeuer {
    pub fn new(
        key: StepKey,
        asked_by: AskedBy,
        allocation: String,
        config: &Config,
        scheduler: Scheduler,
        output: Option<JobOutput>,
    ) -> Self {
        let (earlier, done, most_requeues) = (Arc::default(), Mutex::default(), config.max_requeues);
        let run = Mutex::new(Run { asked_by, ..Run::default() });
        Requeuer { key, started: now(), allocation, most_requeues, scheduler, output, earlier, run, done }
    }

    fn run(&self) -> MutexGuard<'_, Run> {
        self.run.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn asked_by(&self) -> AskedBy {
        self.run().asked_by
    }

    /// An srun in the script has the option.
    pub fn ask(&self) {
        self.run().asked_by = AskedBy::User;
    }

    /// Before the script starts: reads how the earlier runs ended, and says so in the job's output.
    pub fn recall(&self, config: &Config) {
        if self.key.restart == 0 {
            return;
        }
        let (key, earlier, is_asked) = (self.key.clone(), Arc::clone(&self.earlier), self.asked_by() > AskedBy::Nobody);
        let output = self.output.clone();
        let told = StoreThread::new(config).ask(move |store| {
            let runs = earlier_runs(store, &key)?;
            let runs = earlier.get_or_init(|| runs);
            let opening = requeue::opening_lines(key.job_name(), runs);
            let is_wanted = is_asked || matches!(runs.last(), Some(EarlierRun::Requeued(_)));
            lines::say_in(output.as_ref().filter(|_| is_wanted), &opening);
            Ok(())
        });
        if is_asked {
            told.ends_within(STORE_WAIT);
        }
    }

    /// Straight to the job's output. A requeue kills every srun, and with it a line that its supervisor has yet to print.
    pub fn say(&self, line: String) {
        lines::say_in(self.output.as_ref(), &[line]);
    }

    pub fn note_running(&self, step: &str) {
        self.run().launches.note_running(step);
    }

    pub fn note_end(&self, launch: Launch) {
        self.run().launches.note_end(launch);
    }

    /// Whether nothing else in the job still works.
    pub fn note_hang(&self, step: &str, is_given_up: bool) -> bool {
        let launches = &mut self.run().launches;
        launches.note_hang(step, is_given_up);
        launches.all_hang()
    }

    /// For the record of the script, which gains what was done in this run. Gives the line to say, if any.
    pub fn conclude(&self, script: &mut Record, cause: Option<&Finding>) -> Option<String> {
        let exit = script.ending.as_ref().and_then(|ending| ending.exit).unwrap_or(Exit::Unknown);
        let fault = self.run().launches.fault(script, cause);
        let line =
            fault.filter(|_| self.asked_by() > AskedBy::Nobody).and_then(|fault| self.requeue(&fault, Some(exit)));
        script.requeue.clone_from(&self.done.lock().unwrap_or_else(PoisonError::into_inner));
        line
    }

    /// `exit` is the script's, unless it hangs. Gives the line to say, if any.
    pub fn requeue(&self, fault: &NodeFault, exit: Option<Exit>) -> Option<String> {
        let mut done = self.done.lock().unwrap_or_else(PoisonError::into_inner);
        if done.as_ref().is_some_and(|done| done.state != RequeueState::Unconfirmed) {
            return None;
        }
        let unknown = || vec![EarlierRun::Unknown; self.key.restart as usize];
        let earlier = &self.earlier.get().cloned().unwrap_or_else(unknown);
        let allocation = &hostlist::expand(&self.allocation)?;
        let request = Request { fault, exit, allocation, earlier, most_requeues: self.most_requeues };
        let job = self.key.job_name();
        match self.carry_out(&request) {
            Ok((requeue, excluded)) => Some(requeue::outcome_line(job, done.insert(requeue), &excluded)),
            Err(refusal) => {
                log::debug!("job {job} is not requeued: {refusal:?}");
                requeue::refusal_line(job, &fault.nodes, &refusal)
            }
        }
    }

    /// With all nodes that the job is to do without. Wherever this is cut short, the job is as it was or in the queue.
    fn carry_out(&self, request: &Request) -> Result<(Requeue, Vec<String>), Refusal> {
        let (slurm, name, until) = (&self.scheduler, self.key.job_name(), Instant::now() + RETRIES.1);
        let failed = |error: anyhow::Error| Refusal::Failed(format!("{error:#}"));
        let job = persist(until, || slurm.queued_job(name)).map_err(failed)?;
        let is_slurms = request.is_requeued(&job);
        let excluded = request.check_job(&job, now()).and_then(|()| {
            let partition = persist(until, || slurm.nodes_of_partition(&job.partition)).map_err(failed)?;
            request.nodes_to_exclude(&job, &partition)
        });
        // Then it runs again whatever we think of that.
        let excluded = excluded.map_err(|refusal| if is_slurms { Refusal::Ended } else { refusal })?;
        let requeued = if is_slurms { Ok(()) } else { persist(until, || slurm.requeue(name)) };
        // A command that got no answer may have been carried out, and one that succeeded may have come too late.
        let state = match persist(until, || slurm.exclude(name, &excluded)) {
            Ok(()) => RequeueState::Excluded,
            Err(_) => match slurm.queued_job(name) {
                Ok(job) if request.is_requeued(&job) => RequeueState::NotExcluded,
                Ok(_) => return Err(requeued.err().map_or(Refusal::Ended, failed)),
                Err(_) => RequeueState::Unconfirmed,
            },
        };
        let NodeFault { code, summary, nodes } = request.fault.clone();
        Ok((Requeue { code: code.to_string(), reason: summary, nodes, state, is_slurms }, excluded))
    }
}

/// A busy controller often answers a moment later. Each of our commands does no harm when it is run twice.
fn persist<T>(until: Instant, command: impl Fn() -> Result<T>) -> Result<T> {
    let command = || command().inspect_err(|error| log::debug!("{error:#}"));
    (0..RETRIES.0).fold(command(), |result, _| match result {
        Err(_) if Instant::now() < until => {
            thread::sleep(BETWEEN_TRIES);
            command()
        }
        result => result,
    })
}

fn earlier_runs(store: &Store, own: &StepKey) -> Result<Vec<EarlierRun>> {
    let mut keys = store.find(&JobSpec { job: own.job_name().to_owned(), step: None }, Some(&own.cluster))?;
    keys.retain(|key| key.is_same_job(own));
    let run = |restart| {
        let mut steps = keys.iter().filter(|key| key.restart == restart).peekable();
        match steps.clone().find(|key| key.step == BATCH).and_then(|key| store.load(key).ok()) {
            Some(Record { requeue: Some(requeue), .. }) => EarlierRun::Requeued(requeue),
            Some(Record { ending: Some(_), .. }) => EarlierRun::Ended,
            _ if steps.peek().is_none() => EarlierRun::Unknown,
            _ if steps.all(|key| store.is_finished(key)) => EarlierRun::Ended,
            _ => EarlierRun::BrokeOff,
        }
    };
    Ok((0..own.restart).map(run).collect())
}
