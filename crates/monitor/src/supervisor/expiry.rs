//! Old records expire by themselves: once a day, beside a launch that is recorded.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use mpi_check_model::record::Record;

use super::Following;
use crate::jobs::Jobs;
use crate::user;

/// How long it may outlast the verdict. What is not done by then is taken up by a later launch.
const PATIENCE: Duration = Duration::from_millis(300);

pub struct Expiry(Receiver<()>);

impl Expiry {
    pub fn start(following: &Following) -> Expiry {
        let (running, ended) = mpsc::channel();
        let (config, slurm, own) =
            (following.config.clone(), following.slurm.clone(), following.header.header.key.clone());
        // Without a thread, the next launch tries again.
        let _ = thread::Builder::new().spawn(move || {
            let (_running, store) = (running, user::store(&config));
            if store.claim_expiry() {
                let jobs = slurm.map(|slurm| Jobs::on_cluster(store.clone(), slurm, &own.cluster));
                let is_over =
                    |step: &Record| step.header.key != own && jobs.as_ref().is_some_and(|jobs| !jobs.is_running(step));
                // `mpi-check prune` tells what is wrong; a job is not the place.
                let _ = store.prune(&config, false, is_over);
            }
        });
        Expiry(ended)
    }

    pub fn wait(&self) {
        let _ = self.0.recv_timeout(PATIENCE);
    }
}
