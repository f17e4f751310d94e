//! Watches whether a node's ranks move, without their feeling it.
//!
//! While any rank moves, only that one is looked at. Once it stands still all are, until one of them moves.

mod details;
mod node;
mod rank;
mod schedule;
mod spawned;
mod thread;
mod traffic;
mod watch;

pub use watch::{Progress, ProgressWatch};
