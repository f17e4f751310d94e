//! Where ranks are: their call stacks, grouped, and what those say about a job that may be stuck or has crashed.

mod activity;
mod assess;
mod frame;
mod knowledge;
mod printed;
mod snapshot;

pub use activity::{Activity, Thread, activity, mpi_entry};
pub use assess::{Assessment, assess, parked, stuck};
pub use frame::{Frame, own_frames, place};
pub use printed::{PrintedFrame, parse_backtrace};
pub use snapshot::{RankStack, Snapshot, StackGroup, Unreadable};
