//! The kinds of evidence in logs, as values of [`Observation::weight`](super::Observation::weight).
//!
//! From [`MESSAGE`] up, an observation says *why* the job failed. From [`SIGNAL`] down to [`LOST_PEER`] it says only
//! *how* the job ended, which victims report too. Below that it is a guess.

/// The scheduler or the kernel states what it did: a memory kill, a failed node.
pub const DECISIVE: u8 = 90;
/// A message with one meaning: the loader, PMI, locked memory, a full disk, a fabric that does not start.
pub const PRECISE: u8 = 80;
/// The program's own error: an exception, a runtime error, an application's error marker.
pub const MESSAGE: u8 = 70;
/// A report of a signal that a process brought on itself, such as a segmentation fault.
pub const SIGNAL: u8 = 60;
/// A network error in mid-run, which the death of a peer causes too.
pub const TRANSPORT: u8 = 50;
/// A banner of `MPI_Abort`, or a report of SIGABRT.
pub const ABORT: u8 = 45;
/// A launcher's line about an exit status or a kill.
pub const EXIT: u8 = 40;
/// The scheduler or a person ended the job. A failure that came before it is the cause.
pub const ENDED: u8 = 35;
/// A survivor has lost its peer.
pub const LOST_PEER: u8 = 30;
/// The general rule: a last line that reads like an error.
pub const LAST_WORDS: u8 = 20;
/// Something failed.
pub const VAGUE: u8 = 10;
