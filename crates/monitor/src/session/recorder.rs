//! All that a session asks of the store. Nothing here waits, but for the last write.

use std::mem;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use mpi_check_host::slurm::Scheduler;
use mpi_check_model::config::Config;
use mpi_check_model::record::{Control, NodeReport, Record, StepKey};
use mpi_check_store::Store;

use super::input::Input;
use crate::jobs::Jobs;
use crate::store_thread::{Pending, StoreThread};

/// How long the first report of a batch waits for others, and how many it waits for.
const BATCH_TIME: Duration = Duration::from_millis(100);
const BATCH_REPORTS: usize = 256;
/// How long expiry may outlast the verdict. What is not done by then is taken up by a later launch.
const EXPIRY_TIMEOUT: Duration = Duration::from_millis(300);

pub struct Recorder {
    key: StepKey,
    control: Control,
    /// `None` in a process that Slurm must be able to kill, which a frozen store could prevent.
    store: Option<StoreThread>,
    inputs: Sender<Input>,
    version: u32,
    /// Reports that wait to be gathered into one file, with their senders.
    batch: Arc<Mutex<Vec<(u64, NodeReport)>>>,
    batches: u32,
    /// When the read began that is still out.
    polled: Option<Instant>,
    expiry: Option<Pending<()>>,
}

impl Recorder {
    pub fn new(key: StepKey, control: Control, store: Option<StoreThread>, inputs: Sender<Input>) -> Recorder {
        let batch = Arc::default();
        Recorder { key, control, store, inputs, version: 0, batch, batches: 0, polled: None, expiry: None }
    }

    fn run(&mut self, task: impl FnOnce(&Store) -> Result<Option<Input>> + Send + 'static) {
        let inputs = self.inputs.clone();
        // A store that fails is reported at the end, when the last write fails too.
        let answer = move |result: Result<Option<Input>>| {
            result.into_iter().flatten().for_each(|input| drop(inputs.send(input)))
        };
        if let Some(store) = &mut self.store {
            store.run(task, answer);
        }
    }

    /// The session's own part: what it knows beyond the nodes' reports, and how to reach it.
    pub fn write_header(&mut self, part: Record) {
        self.version += 1;
        let (control, version) = (self.control.clone(), self.version);
        self.run(move |store| Ok(store.write_header(part, &control, version).map(|()| None)?));
    }

    pub fn gather(&mut self, peer: u64, report: NodeReport) {
        let mut waiting = self.batch.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.push((peer, report));
        if waiting.len() % BATCH_REPORTS != 1 {
            return;
        }
        drop(waiting);
        self.batches += 1;
        let (batch, number, due) = (Arc::clone(&self.batch), self.batches, Instant::now() + BATCH_TIME);
        self.run(move |store| {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let waiting = mem::take(&mut *batch.lock().unwrap_or_else(PoisonError::into_inner));
            let (peers, reports) = waiting.into_iter().unzip();
            store.write_gathered(reports, number)?;
            Ok(Some(Input::Gathered(peers)))
        });
    }

    /// Starts its thread and looks up the user's home.
    pub fn open_store(&mut self) {
        self.run(|_| Ok(None));
    }

    /// Reads the reports of all watchers but these, unless the last such read is still out.
    pub fn poll(&mut self, without: Vec<String>) {
        let Some(store) = self.store.as_mut().filter(|_| self.polled.is_none()) else { return };
        self.polled = Some(Instant::now());
        let (key, inputs) = (self.key.clone(), self.inputs.clone());
        let load = move |store: &Store| Ok(store.load_reports(&key, &without)?);
        store.run(load, move |stored| drop(inputs.send(Input::Polled(stored.ok().flatten().map(Box::new)))));
    }

    pub fn polling_since(&self) -> Option<Instant> {
        self.polled
    }

    pub fn poll_has_returned(&mut self) {
        self.polled = None;
    }

    /// Old records expire by themselves: once a day, beside a launch that is recorded.
    pub fn start_expiry(&mut self, config: &Config, scheduler: &Scheduler) {
        if self.store.is_none() || self.expiry.is_some() {
            return;
        }
        let (own, limits, scheduler) = (self.key.clone(), config.clone(), scheduler.clone());
        self.expiry = Some(StoreThread::new(config).ask(move |store| {
            if store.claim_expiry() {
                let jobs = Jobs::in_store(store.clone(), scheduler, None);
                store.prune(&limits, false, |step| step.header.key != own && !jobs.is_running(step))?;
            }
            Ok(())
        }));
    }

    /// Stores the record in place of its parts, and then does `more`, whose result is that of the whole.
    pub fn finish<T: Send + 'static>(
        &mut self,
        record: Record,
        deadline: Instant,
        more: impl FnOnce(&Store, &Record) -> T + Send + 'static,
    ) -> Result<T> {
        let Some(store) = &mut self.store else { bail!("its srun is in a job that runs without mpi-check") };
        let key = self.key.clone();
        let finished = store.ask(move |store| {
            store.finish(&key, &record)?;
            Ok(more(store, &record))
        });
        let result = finished.wait(deadline)?;
        self.expiry.iter().for_each(|expiry| _ = expiry.ends_within(EXPIRY_TIMEOUT));
        Ok(result)
    }
}
