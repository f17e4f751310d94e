//! The one way to start, follow and conclude a launch, whether `srun`, `mpirun` or `run` began it.
//!
//! Read `flow` first. `policy` decides when to act, `nodes` holds what the watchers told, and `recorder` has the store.

mod advice;
mod conclusion;
mod flow;
mod handle;
mod hosting;
mod input;
mod nodes;
mod own_logs;
mod plan;
mod policy;
mod recorder;
mod setting;
mod stacks;
mod summarize;

pub use handle::Session;
pub use hosting::{FromHost, Host, ToHost, job_socket, task_socket};
pub use input::{Concluded, Input};
pub use plan::{LAUNCHER_TAIL_BYTES, Plan, Target};
pub use setting::Setting;
pub use stacks::ask_for_stacks;
