//! The one channel between a launch's session and its watchers: lines of JSON over TCP.
//!
//! A watcher connects when it first has something to report. Where it cannot, the session finds its reports in the store.

mod hub;
mod message;
mod wire;

pub use hub::{Delivery, Hub, Peer};
pub use message::{FromSession, ToSession};
pub use wire::{Lines, connect, send};
