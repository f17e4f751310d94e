//! Stores the parts that the nodes of a large step send.

use std::sync::mpsc;
use std::thread;

use mpi_check_core::Environment;
use mpi_check_core::config::Config;
use mpi_check_core::record::{GatherPoint, Gatherer, Step};

use super::awaited::may_write;
use super::terminal::Terminal;
use crate::{slurm, user};

/// `None` where there is no port to be had, and then each node writes for itself.
pub fn start(step: &str, config: &Config, environment: &Environment, terminal: &Terminal) -> Option<GatherPoint> {
    let (step, config, ports) = (step.to_owned(), config.clone(), slurm::srun_ports(environment));
    let (isolate, (tell, told)) = (terminal.isolation(), mpsc::channel());
    let gather = move || {
        isolate();
        let Ok(gatherer) = Gatherer::open(ports) else { return };
        let _ = tell.send(gatherer.point.clone());
        let store = user::store(&config);
        gatherer.serve(|parts: Vec<(String, Step)>, batch| {
            may_write(&parts[0].1.key) && store.write_gathered(parts, &step, batch).is_ok()
        });
    };
    thread::Builder::new().spawn(gather).ok()?;
    told.recv().ok()
}
