//! Where ranks are: their call stacks, grouped, and what those say about a job that may be stuck or has crashed.

mod activity;
mod assess;
mod frame;
mod knowledge;
mod printed;
mod snapshot;

pub use activity::{Activity, Thread, activity, mpi_entry};
pub use assess::{Assessment, assess, parked, stuck};
pub use frame::{FrameExt, own_frames, place};
pub use printed::parse_backtrace;
pub use snapshot::{RankStack, SnapshotExt, StackGroupExt};
