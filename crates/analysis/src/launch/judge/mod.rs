//! Every problem of a launch, from its facts.

mod abi;
mod files;
mod launcher;
mod nested;
mod pmi;
mod problem;
#[cfg(test)]
mod tests;
mod threads;
mod training;
mod world;

use std::cmp::Reverse;

use mpi_check_model::launch::{Launch, Placement};
use mpi_check_model::observation::{Observation, Role};
use mpi_check_model::program::Kind;
use mpi_check_model::record::Record;

use problem::{Problem, each_alone, merge, uses};

/// [`judge`] for the launch of a recorded step.
pub fn judge_step(step: &Record) -> Vec<Observation> {
    judge(&step.header.launch, &step.placements())
}

/// Every problem of a launch, worst first. A pure function of facts, so `explain` can ask again later.
///
/// Causes that are only `Possible` and notes that are `Harmless` are for `explain`: a launch says nothing of them.
pub fn judge(launch: &Launch, placements: &[Placement]) -> Vec<Observation> {
    let mut problems = Vec::new();
    problems.extend(pmi::not_installed(launch));
    // What stops the loader comes before what stops MPI, and a library that does not fit before its PMI.
    for placed in placements {
        let own = match placed.program.kind {
            Kind::Daemon => launcher::check_daemon(launch, placed),
            _ => check_program(launch, placed, placements),
        };
        problems.extend(own.into_iter().map(|problem| problem.at(placed)));
    }
    problems.extend(world::check(launch, placements));
    problems.extend(training::check(launch, placements));
    problems.extend(launcher::check_spread(launch, placements));
    let mut observations = merge(problems);
    observations.sort_by_key(|seen| (!seen.is_fatal(), seen.role == Role::Harmless, Reverse(seen.confidence)));
    observations.iter_mut().zip(0..).for_each(|(seen, order)| seen.order = order);
    observations
}

fn check_program(launch: &Launch, placed: &Placement, all: &[Placement]) -> Vec<Problem> {
    let mut problems = files::check(launch, placed);
    let abi = abi::check(placed);
    let is_misfit = abi.iter().any(|problem| problem.seen.role == Role::Cause);
    problems.extend(abi.into_iter().chain(threads::check(launch, placed)));
    match &launch.launcher {
        _ if is_misfit => {}
        _ if placed.program.kind == Kind::Launcher => problems.extend(nested::check(launch, placed)),
        Some(starter) => problems.extend(launcher::check(launch, starter, placed)),
        None => problems.extend(pmi::check(launch, placed, all)),
    }
    problems
}
