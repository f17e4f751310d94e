//! The one way to start, follow and conclude a launch, whether `srun`, `mpirun` or `run` began it.
//!
//! Read `session_loop` first. `policy` decides when to act and `shutdown` when to conclude. `nodes` holds what the
//! watchers have reported, and `recorder` has the store.

mod advice;
mod ask;
mod asker;
mod conclusion;
mod following;
mod handle;
mod hosting;
mod input;
mod last_word;
mod launch_log;
mod launcher_output;
mod lingering;
mod nodes;
mod own_logs;
mod plan;
mod policy;
mod recorder;
mod requests;
mod requeue;
mod session_loop;
mod setting;
mod shutdown;
mod stacks;
mod summarize;
mod usage_round;

pub use ask::{ask_for_output, ask_for_stacks, ask_for_usage};
pub use following::Sources;
pub use handle::Session;
pub use hosting::{FromHost, Host, ToHost, job_socket, task_socket};
pub use input::{Concluded, Input};
pub use launch_log::{LaunchLog, read_aside};
pub use launcher_output::LAUNCHER_TAIL_BYTES;
pub use plan::{Plan, Target};
pub use setting::Setting;
