//! The supervisor: one per launch, as the user. Before the launch it checks, refuses or repairs; while it runs it
//! follows what the nodes write; afterwards it merges their parts and gives the verdict.

mod awaited;
mod conclude;
mod expiry;
mod follow;
mod gather;
mod header;
mod own_logs;
mod srun;
mod summarize;
mod terminal;
mod vigil;

use mpi_check_model::observation::Observation;
use mpi_check_protocol::Mode;

use crate::lines;
pub use crate::symbols::locate_crash;
pub use awaited::vouch_for_store;
pub use conclude::{Concluded, Conclusion};
pub use follow::{Follower, Following, LAUNCHER_TAIL_BYTES, Stopper};
pub use header::{header, launcher_header};
pub use srun::supervise;

/// A note in the store that tells the watchers that their launch is over.
pub const OVER_NOTE: &str = "over";

/// Says what is wrong with a launch, unless `said` has its code already, and tells whether to refuse it.
pub fn admit(problems: Vec<Observation>, mode: Mode, said: &mut Vec<String>) -> (Vec<String>, bool) {
    let refuse = mode.enforces() && problems.iter().any(Observation::is_fatal);
    let is_news = |seen: &Observation| seen.is_worth_saying() && (refuse || !said.contains(&seen.code));
    let news: Vec<Observation> = problems.into_iter().filter(is_news).collect();
    said.extend(news.iter().map(|seen| seen.code.clone()));
    (lines::problem::lines(&news, refuse), refuse)
}
