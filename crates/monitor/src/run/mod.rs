//! Supervises a launch without the plugin. Each rank gets a parent of ours, which does for it what the plugin does
//! for a task, on whichever host the launcher starts it.

mod identity;
mod launch;
mod line;
mod rank;
mod relay;

pub use launch::run;
pub use rank::parent_rank;
