//! The watcher: one per step and node, as the user. It checks and prepares the node's tasks, sees its ranks live and
//! die, and reports to the launch's session. Read `event_loop` first.

mod assignment;
mod checks;
mod deaths;
mod discovery;
mod draft;
mod event_loop;
mod inbox;
mod leftovers;
mod loaded;
mod rank;
mod report;
mod script;
mod sender;
mod tree;
mod workers;

pub use event_loop::watch;
