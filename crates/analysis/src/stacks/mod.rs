//! Where ranks are: their call stacks, grouped, and what those say about a job that may be stuck or has crashed.

mod activity;
mod assess;
mod attribution;
mod call;
mod core_file;
mod digraph;
mod envelope;
mod frame;
mod giving_up;
mod graph;
mod group;
mod knowledge;
mod names;
mod printed;
mod proof;
mod python;
pub mod requests;
mod snapshot;
#[cfg(test)]
pub(crate) mod testing;
mod training;

pub use activity::{Activity, activities, varying_frames};
pub use assess::{Assessment, assess};
pub use attribution::{Attribution, is_pool_thread};
pub use call::{is_collective, is_transferring, mpi_call, mpi_entry, own_frames, place, place_has_line, polling_call};
pub use core_file::why_no_core;
pub use envelope::{EnvelopeArguments, is_c_function_of};
pub use frame::FrameExt;
pub use giving_up::gives_up_in_mpi;
pub use graph::{Collective, Graph, needs_only_one};
pub use group::StackGroup;
pub(crate) use knowledge::KNOWN;
pub use names::{
    connection_counter, installs_a_handler, is_gpu_device, is_mpi_function, is_mpi_library, is_polled_by_mpi,
    is_working_code, reaches_outside,
};
pub use printed::parse_backtrace;
pub use proof::{Doubt, Missing, waiting_frame};
pub use python::{is_interpreter, with_python_frames};
pub use snapshot::Snapshot;
pub use training::{is_helper_thread, serves_collectives, waits_for_device, waits_for_loader, waits_to_meet};
