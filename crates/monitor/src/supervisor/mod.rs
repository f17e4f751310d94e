//! The supervisor: one beside each `srun`, as the user. It checks, refuses or repairs the launch, has a session follow
//! it, and prints what that says.

mod check;
mod host_link;
mod srun;

pub use srun::supervise;
