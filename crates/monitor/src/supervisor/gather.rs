//! Stores the parts that the nodes of a large step send.

use std::sync::mpsc;
use std::thread;

use mpi_check_host::slurm;
use mpi_check_model::Environment;
use mpi_check_model::config::Config;
use mpi_check_model::record::Record;

use super::awaited::may_write;
use super::terminal::Terminal;
use crate::gather::{GatherPoint, Gatherer};
use crate::user;

/// `None` where there is no port to be had, and then each node writes for itself.
pub fn start(step: &str, config: &Config, environment: &Environment, terminal: &Terminal) -> Option<GatherPoint> {
    let (step, config, ports) = (step.to_owned(), config.clone(), slurm::srun_ports(environment));
    let (isolate, (tell, told)) = (terminal.isolation(), mpsc::channel());
    let gather = move || {
        isolate();
        let Ok(gatherer) = Gatherer::open(ports) else { return };
        let _ = tell.send(gatherer.point.clone());
        let store = user::store(&config);
        gatherer.serve(|parts: Vec<(String, Record)>, batch| {
            may_write(&parts[0].1.header.key) && store.write_gathered(parts, &step, batch).is_ok()
        });
    };
    thread::Builder::new().spawn(gather).ok()?;
    told.recv().ok()
}
