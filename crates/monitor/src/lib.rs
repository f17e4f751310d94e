//! Follows a launch from its start to its verdict.
#![forbid(unsafe_code)]

pub mod channel;
pub mod debug;
mod instructions;
pub mod jobs;
pub mod lines;
pub mod preflight;
pub mod progress;
pub mod run;
pub mod session;
mod setup;
mod store_thread;
pub mod supervisor;
pub mod symbols;
mod usage;
pub mod user;
pub mod watcher;
