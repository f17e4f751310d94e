//! The one channel between a launch's session and its watchers: lines of JSON over TCP.
//!
//! A watcher connects when it first has something to report, and again whenever the connection breaks. While it has
//! none, the session finds its reports in the store.

mod clock;
mod connection;
mod hub;
mod message;
mod queues;
mod wire;

pub use clock::Measurement;
pub use connection::Connection;
pub use hub::{Delivery, Hub, Peer};
pub use message::{FromSession, RankOutput, ToSession};
pub use wire::{Reader, connect, send};
