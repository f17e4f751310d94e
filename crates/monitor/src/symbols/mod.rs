//! Names and source lines for the frames in a record.

mod crash_site;
mod lines;
mod unwinder;

pub use crash_site::locate_crash;
pub use lines::{add_lines, serve_lines};
pub use unwinder::unwinder;
