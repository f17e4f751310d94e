//! The supervisor of an srun in a batch script is one of the job's processes. Were it to block for good on a frozen
//! store, Slurm could not end the job and would drain the node. Watchers are outside the job, and reading does not
//! block, so it writes only once it has seen that they can.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use mpi_check_core::record::{Ending, Exit, SUPERVISOR, Step};

use super::conclude::NODE_PATIENCE;
use super::follow::State;

/// A part younger than this shows that the store takes writes.
const FRESH: Duration = Duration::from_secs(1);

pub fn runs_in_a_step() -> bool {
    std::fs::read_to_string("/proc/self/cgroup").is_ok_and(|cgroups| cgroups.contains("/step_"))
}

impl State {
    /// Whether a node has written around the launch's end.
    pub(super) fn store_shows_life(&self, ending: &Ending) -> bool {
        if self.step.as_ref().is_some_and(Step::nodes_have_finished)
            || self.last_news.is_some_and(|news| news.elapsed() < FRESH)
        {
            return true;
        }
        let deadline = Instant::now() + if ending.exit == Some(Exit::Code(0)) { FRESH } else { NODE_PATIENCE };
        let known: HashSet<&String> = self.parts.iter().collect();
        loop {
            let parts = self.store.part_names(&self.following.header.key).unwrap_or_default();
            let has_news = parts.iter().any(|name| !name.starts_with(SUPERVISOR) && !known.contains(name));
            if has_news || Instant::now() > deadline {
                return has_news;
            }
            thread::sleep(Duration::from_millis(20));
        }
    }
}
