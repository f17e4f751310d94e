//! What slurmstepd said while it ended a step.

use mpi_check_model::Micros;
use mpi_check_model::record::Record;

/// When and on which node Slurm said that it kills the step, as it does for a failed rank and for `scancel` alike.
pub fn announcement(step: &Record) -> Option<(Micros, &str)> {
    first_message(step, |line, node| line.contains(" CANCELLED AT ").then_some(node))
}

/// When Slurm began to end the step because a rank has failed. Other nodes may get the signal before it says so.
pub fn ended_for_a_failure(step: &Record) -> Option<Micros> {
    let when = |words: &str| first_message(step, |line, _| line.contains(words).then_some(())).map(|(at, ())| at);
    when(" DUE TO TASK FAILURE").map(|announced| when("_errhandler").map_or(announced, |lost| lost.min(announced)))
}

/// The rank whose lost connection made Slurm's PMIx plugin end the step: `source = [slurm.pmix.4711.0:2]`.
pub fn lost_by_pmix(step: &Record) -> Option<u32> {
    let source =
        |line: &str| line.split_once("_errhandler")?.1.trim_end().strip_suffix(']')?.rsplit_once(':')?.1.parse().ok();
    let (at, rank) = first_message(step, |line, _| source(line))?;
    // It also speaks up when ranks die of a kill that was ordered before.
    announcement(step).is_none_or(|(announced, _)| at < announced).then_some(rank)
}

fn first_message<'a, T>(step: &'a Record, read: impl Fn(&str, &'a str) -> Option<T>) -> Option<(Micros, T)> {
    let messages =
        step.nodes.iter().flat_map(|node| node.slurm_messages.iter().map(move |message| (message, &node.name)));
    messages.filter_map(|((at, line), node)| Some((*at, read(line, node)?))).min_by_key(|(at, _)| *at)
}
