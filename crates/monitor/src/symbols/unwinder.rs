//! Gives the unwinder the knowledge of whose code a frame is.

use mpi_check_analysis::stacks::FrameExt;
use mpi_check_host::unwind::Unwinder;
use mpi_check_model::frame::Frame;

pub fn unwinder() -> Unwinder {
    Unwinder::new(Frame::is_own)
}
