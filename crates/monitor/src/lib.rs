//! Follows a launch from its start to its verdict.

pub mod gather;
pub mod jobs;
pub mod lines;
pub mod preflight;
pub mod progress;
pub mod run;
pub mod sampling;
pub mod setup;
pub mod supervisor;
pub mod symbols;
pub mod ticket;
pub mod user;
pub mod watcher;
