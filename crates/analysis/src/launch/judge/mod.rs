//! Every problem of a launch, from its facts.

mod abi;
pub mod code;
mod files;
mod launcher;
mod nested;
mod pmi;
#[cfg(test)]
mod tests;
mod world;

use std::cmp::Reverse;

use mpi_check_model::hostlist;
use mpi_check_model::launch::{Launch, Placement};
use mpi_check_model::observation::{Observation, Role};
use mpi_check_model::program::{Kind, MpiStack, Program};
use mpi_check_model::rankset::RankSet;
use mpi_check_model::verdict::{Confidence, Evidence, Fix};

use crate::diagnose::weight;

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
    problems.extend(abi);
    match &launch.launcher {
        _ if is_misfit => {}
        _ if placed.program.kind == Kind::Launcher => problems.extend(nested::check(launch, placed)),
        Some(starter) => problems.extend(launcher::check(launch, starter, placed)),
        None => problems.extend(pmi::check(launch, placed, all)),
    }
    problems
}

/// An observation before the placements that share it are joined.
struct Problem {
    seen: Observation,
    /// Its summary goes on with the nodes where it was found.
    names_nodes: bool,
}

impl Problem {
    fn new(code: &str, role: Role, confidence: Confidence, summary: String) -> Problem {
        Problem { seen: Observation::new(code, role, confidence, summary), names_nodes: false }
    }

    fn certain(code: &str, summary: String) -> Problem {
        Problem::new(code, Role::Cause, Confidence::Certain, summary)
    }

    fn warning(code: &str, summary: String) -> Problem {
        Problem::new(code, Role::Warning, Confidence::Likely, summary)
    }

    /// Something that would make the launch fail loudly. Unless it is sure, a job that ends well has disproved it.
    fn loud(code: &str, is_sure: bool, summary: String) -> Problem {
        if is_sure { Problem::certain(code, summary) } else { Problem::warning(code, summary) }
    }

    /// Something that would leave the exit status 0 and the results wrong.
    fn silent(code: &str, is_sure: bool, summary: String) -> Problem {
        Problem::new(code, Role::Cause, if is_sure { Confidence::Certain } else { Confidence::Likely }, summary)
    }

    /// It may not be real, so anything that the job printed outweighs it.
    fn only_possible(mut self) -> Problem {
        (self.seen.role, self.seen.confidence, self.seen.weight) = (Role::Cause, Confidence::Possible, weight::VAGUE);
        self
    }

    fn on_nodes(self) -> Problem {
        Problem { names_nodes: true, ..self }
    }

    fn detail(mut self, line: impl Into<String>) -> Problem {
        self.seen.details.push(line.into());
        self
    }

    fn fix(mut self, text: impl Into<String>, command: Option<Vec<String>>) -> Problem {
        self.seen.fix = Some(Fix { text: text.into(), command });
        self
    }

    fn showing(mut self, program: &Program, mpi: &MpiStack) -> Problem {
        let source = format!("the MPI of {}", program.name);
        self.seen.evidence.push(Evidence { source, text: format!("{} in {}", mpi.title(), mpi.library) });
        self
    }

    fn at(mut self, placed: &Placement) -> Problem {
        self.seen.ranks = RankSet::union([&self.seen.ranks, &placed.ranks]);
        self.seen.nodes.extend(placed.nodes.iter().map(|&node| node.to_owned()));
        self
    }
}

/// One observation for each thing to say, with all the ranks and nodes that it is true of.
fn merge(problems: Vec<Problem>) -> Vec<Observation> {
    let mut groups: Vec<(Problem, Vec<RankSet>)> = Vec::new();
    for mut problem in problems {
        let ranks = std::mem::take(&mut problem.seen.ranks);
        let key = |problem: &Problem| (problem.seen.summary.clone(), problem.seen.confidence);
        match groups.iter_mut().find(|(kept, _)| kept.seen.code == problem.seen.code && key(kept) == key(&problem)) {
            Some((kept, all)) => {
                kept.seen.nodes.extend(problem.seen.nodes);
                all.push(ranks);
            }
            None => groups.push((problem, vec![ranks])),
        }
    }
    let finish = |(Problem { mut seen, names_nodes }, ranks): (Problem, Vec<RankSet>)| {
        seen.ranks = RankSet::union(&ranks);
        seen.nodes.sort();
        seen.nodes.dedup();
        if names_nodes && !seen.nodes.is_empty() {
            seen.summary += &format!(" on {}", hostlist::phrase(&seen.nodes));
        }
        seen
    };
    groups.into_iter().map(finish).collect()
}

/// "./solver uses MPICH 4.0.2".
fn uses(program: &Program, mpi: &MpiStack) -> String {
    format!("{} uses {}", program.name, mpi.title())
}

/// What becomes of ranks that cannot join one world.
fn each_alone(tasks: Option<u32>, noun: &str, placed: &Placement) -> String {
    let each = tasks.map_or(format!("Each {noun}"), |tasks| format!("Each of the {tasks} {noun}s"));
    format!("{each} {} alone as rank 0 of 1", if placed.ranks.is_empty() { "would run" } else { "runs" })
}
