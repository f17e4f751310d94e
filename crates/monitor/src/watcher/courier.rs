//! The way of a node's parts into the store: through the supervisor of a large step, or else directly.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mpi_check_model::record::Record;
use mpi_check_store::Store;

use crate::gather::GatherPoint;

#[derive(Clone, Default)]
pub struct Courier {
    supervisor: Option<(GatherPoint, IpAddr)>,
    /// A part in a file of its own hides any gathered one, so there is no way back.
    has_given_up: Arc<AtomicBool>,
}

impl Courier {
    pub fn to(supervisor: Option<(GatherPoint, IpAddr)>) -> Courier {
        Courier { supervisor, ..Courier::default() }
    }

    pub fn bring(&self, store: &Store, part: &Record, writer: &str, version: u32) {
        let supervisor = self.supervisor.as_ref().filter(|_| !self.has_given_up.load(Ordering::Relaxed));
        if supervisor.is_none_or(|(point, host)| point.deliver(*host, writer, part).is_err()) {
            self.has_given_up.store(true, Ordering::Relaxed);
            // The supervisor tells the user of a store that cannot be written.
            let _ = store.write_part(part, writer, version);
        }
    }
}
