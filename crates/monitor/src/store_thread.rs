//! The store is touched only on threads of its own, so that a slow or frozen one holds up nothing else.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use mpi_check_host::{descriptors, user};
use mpi_check_model::config::Config;
use mpi_check_store::Store;

use crate::user::open_store;

/// It must hold no descriptor: the thread has closed them all.
type Task = Box<dyn FnOnce(Result<&Store>) + Send>;

pub struct StoreThread {
    config: Config,
    /// Started by the first task: most steps write nothing.
    tasks: Option<Sender<Task>>,
}

/// What a task will yield.
pub struct Pending<T>(Receiver<Result<T>>);

impl StoreThread {
    pub fn new(config: &Config) -> StoreThread {
        StoreThread { config: config.clone(), tasks: None }
    }

    /// Tasks run in the order given. `then` gets the result, on the same thread.
    pub fn run<T>(
        &mut self,
        task: impl FnOnce(&Store) -> Result<T> + Send + 'static,
        then: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        let tasks = self.tasks.get_or_insert_with(|| {
            let ((tasks, queue), config) = (mpsc::channel::<Task>(), self.config.clone());
            let serve = move || {
                descriptors::close_all_in_this_thread().unwrap_or_else(|error| log::debug!("{error}"));
                let store = open_store(&config, user::own_id());
                queue.into_iter().for_each(|task| task(store.as_ref().map_err(|error| anyhow!("{error:#}"))));
            };
            drop(thread::Builder::new().spawn(serve).inspect_err(|error| log::debug!("no thread: {error}")));
            tasks
        });
        // The thread is gone only after a panic, and then the step goes unrecorded.
        let _ = tasks.send(Box::new(move |store| {
            then(store.and_then(task).inspect_err(|error| log::debug!("{error:#}")));
        }));
    }

    pub fn ask<T: Send + 'static>(&mut self, task: impl FnOnce(&Store) -> Result<T> + Send + 'static) -> Pending<T> {
        let (reply, replied) = mpsc::channel();
        self.run(task, move |result| drop(reply.send(result)));
        Pending(replied)
    }
}

impl<T> Pending<T> {
    pub fn ends_within(&self, time: Duration) -> bool {
        self.0.recv_timeout(time).is_ok()
    }

    pub fn wait(&self, deadline: Instant) -> Result<T> {
        let replied = self.0.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        replied.map_err(|_| anyhow!("the store of records does not answer"))?
    }
}
