//! The supervisor: one per launch, as the user. Before the launch it checks, refuses or repairs; while it runs it
//! follows what the nodes write; afterwards it merges their parts and gives the verdict.

mod awaited;
mod conclude;
mod crash_site;
mod expiry;
mod follow;
mod own_logs;
mod srun;
mod summarize;
mod vigil;

pub use conclude::{Concluded, Conclusion};
pub use crash_site::locate_crash;
pub use follow::{Follower, Following, LAUNCHER_TAIL_BYTES, Stopper};
use mpi_check_core::config::Config;
use mpi_check_core::diagnose::{Confidence, Observation, Role};
use mpi_check_core::launch::Basis;
use mpi_check_core::logs::Signatures;
use mpi_check_core::record::{Setup, Step};
use mpi_check_protocol::Mode;
pub use srun::supervise;

use crate::preflight::Preflight;
use crate::render;
use crate::watcher::recordable;

/// A note in the store that tells the watchers that their launch is over.
pub const OVER_NOTE: &str = "over";

/// Says what is wrong with a launch, unless `said` has its code already, and tells whether to refuse it.
pub fn admit(problems: Vec<Observation>, mode: Mode, said: &mut Vec<String>) -> (Vec<String>, bool) {
    let refuse = mode.enforces() && problems.iter().any(Observation::is_fatal);
    let is_news = |seen: &Observation| {
        seen.role != Role::Harmless && seen.confidence > Confidence::Possible && (refuse || !said.contains(&seen.code))
    };
    let news: Vec<Observation> = problems.into_iter().filter(is_news).collect();
    said.extend(news.iter().map(|seen| seen.code.clone()));
    (render::problem::lines(&news, refuse), refuse)
}

/// The supervisor's own part of a record, from what was known before the launch.
pub fn header(preflight: &Preflight, directory: &str, mut step: Step) -> Step {
    for prepared in preflight.prepared() {
        let (program, environment) = (prepared.program.clone(), recordable(&prepared.environment));
        step.add_setup(Setup {
            program,
            basis: Basis::Submission,
            directory: directory.to_owned(),
            environment,
            ..Setup::default()
        });
    }
    Step { supervised: true, launch: preflight.launch.clone(), ..step }
}

/// A fault in the site's knowledge files must not cost a job its verdict; `doctor` reports it.
fn signatures(config: &Config) -> Option<Signatures> {
    Signatures::load(config).or_else(|_| Signatures::load(&Config::default())).ok()
}
