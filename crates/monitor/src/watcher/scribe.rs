//! Writes parts on a thread of its own, so that a slow or frozen store never delays the watching.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Instant;

use mpi_check_model::config::Config;
use mpi_check_store::Store;

use crate::user;

type Errand = Box<dyn FnOnce(&Store) + Send>;

pub struct Scribe {
    config: Config,
    /// Started by the first errand: most steps write nothing.
    errands: Option<Sender<Errand>>,
}

impl Scribe {
    pub fn new(config: &Config) -> Scribe {
        Scribe { config: config.clone(), errands: None }
    }

    /// Errands run in the order given.
    pub fn send(&mut self, errand: impl FnOnce(&Store) + Send + 'static) {
        let errands = self.errands.get_or_insert_with(|| {
            let (errands, queue) = mpsc::channel::<Errand>();
            let config = self.config.clone();
            thread::spawn(move || {
                let store = user::store(&config);
                queue.into_iter().for_each(|errand| errand(&store));
            });
            errands
        });
        // The thread is gone only after a panic, and then the step goes unrecorded.
        let _ = errands.send(Box::new(errand));
    }

    /// What an errand yields, unless that takes until after `deadline`.
    pub fn ask<T: Send + 'static>(
        &mut self,
        deadline: Instant,
        errand: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, replied) = mpsc::channel();
        self.send(move |store| drop(reply.send(errand(store))));
        replied.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
    }

    /// Waits for the errands sent so far.
    pub fn wait(&mut self, deadline: Instant) {
        if self.errands.is_some() {
            self.ask(deadline, |_| ());
        }
    }
}
