//! Sends the `log` macros to Slurm's log.

use std::ffi::CString;

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::raw;

struct SlurmLog;

impl Log for SlurmLog {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let Ok(text) = CString::new(record.args().to_string()) else { return };
        let write = match record.level() {
            Level::Error => raw::slurm_error,
            Level::Warn | Level::Info => raw::slurm_info,
            Level::Debug | Level::Trace => raw::slurm_debug,
        };
        // SAFETY: the format is constant and takes the one C string given.
        unsafe { write(c"%s".as_ptr(), text.as_ptr()) }
    }

    fn flush(&self) {}
}

/// Once tasks exist, slurmstepd copies errors into the job's output; lower levels reach only the node's log.
pub fn log_to_slurm() {
    if log::set_logger(&SlurmLog).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}
