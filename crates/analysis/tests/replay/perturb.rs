//! What a real cluster would have made of a record from the lab, whose nodes share one clock and the newest kernel.

use std::collections::BTreeSet;

use mpi_check_model::record::{ClockOffset, Ending, Exit, Group, Node, Record, SchedulerView, Stop};
use mpi_check_model::{Micros, SECOND};

/// How much longer a large rank takes to die.
const SLOW_DEATH: Micros = 5 * SECOND / 2;
/// A network's complaint about a peer that was killed.
const NETWORK_WARNING: &str = "[1700000000.1] [n1:4242:0] ucp_ep.c:1504 UCX  ERROR ep 0x7f00: Endpoint timeout\n";

#[derive(Clone, Debug)]
pub enum Perturbation {
    Clock { node: String, ahead: i64, is_measured: bool },
    SlowDeath { rank: u32 },
    SlowDeathsBut { rank: u32 },
    UnknownExits { of_launcher: bool },
    UnknownExit { rank: u32 },
    MissingNode { node: String },
    LaterCancel { with_network_warning: bool },
    HungLauncher,
}

use Perturbation::*;

impl Perturbation {
    /// Those that apply to a job with these steps.
    pub fn all(steps: &[Record]) -> Vec<Perturbation> {
        let groups = || steps.iter().flat_map(Record::groups);
        let nodes: BTreeSet<&String> = groups().map(|(node, _)| &node.name).collect();
        let ranks: BTreeSet<u32> = groups().filter_map(|(_, group)| group.ranks.first()).collect();
        let mut all = vec![UnknownExits { of_launcher: false }, UnknownExits { of_launcher: true }, HungLauncher];
        all.extend([false, true].map(|with_network_warning| LaterCancel { with_network_warning }));
        for &node in &nodes {
            let clock = |(ms, is_measured): (i64, bool)| Clock { node: node.clone(), ahead: ms * 1000, is_measured };
            all.extend([(5000, true), (-5000, true), (5000, false), (-2500, false)].map(clock));
            all.extend((nodes.len() > 1).then(|| MissingNode { node: node.clone() }));
        }
        for rank in ranks {
            all.extend([SlowDeath { rank }, SlowDeathsBut { rank }, UnknownExit { rank }]);
        }
        all
    }

    /// Whether it takes no evidence away, so that the cause must stay.
    pub fn keeps_evidence(&self) -> bool {
        matches!(self, Clock { is_measured: true, .. } | LaterCancel { .. })
    }

    pub fn hides_exits(&self) -> bool {
        matches!(self, UnknownExits { .. } | UnknownExit { .. } | HungLauncher)
    }

    pub fn apply(&self, mut step: Record) -> Record {
        match *self {
            Clock { ref node, ahead, is_measured } => set_clock(&mut step, node, ahead, is_measured),
            SlowDeath { rank } => delay_deaths(&mut step, |own| own == rank),
            SlowDeathsBut { rank } => delay_deaths(&mut step, |own| own != rank),
            UnknownExits { of_launcher } => {
                groups(&mut step).for_each(hide_exit);
                let is_seen_from_outside = of_launcher && step.header.launch.launcher.is_some();
                step.ending.iter_mut().filter(|_| is_seen_from_outside).for_each(|it| it.exit = Some(Exit::Unknown));
            }
            UnknownExit { rank } => groups(&mut step).filter(|group| group.ranks.contains(rank)).for_each(hide_exit),
            MissingNode { ref node } => remove_node(&mut step, node),
            LaterCancel { with_network_warning } => cancel_later(&mut step, with_network_warning),
            HungLauncher => hang_launcher(&mut step),
        }
        step
    }
}

fn groups(step: &mut Record) -> impl Iterator<Item = &mut Group> {
    step.nodes.iter_mut().flat_map(|node| &mut node.groups)
}

fn set_clock(step: &mut Record, name: &str, ahead: i64, is_measured: bool) {
    let offset = |node: &str| if node == name { ahead } else { 0 };
    for node in &mut step.nodes {
        let ahead = offset(&node.name);
        node.clock_offset = is_measured.then_some(ClockOffset { ahead, uncertainty: 500 });
        let lives =
            node.groups.iter_mut().flat_map(|group| &mut group.lives).flat_map(|life| [&mut life.1, &mut life.2]);
        let times = lives.chain(node.slurm_messages.iter_mut().map(|(at, _)| at)).chain(&mut node.first_alarm);
        times.filter(|at| **at != 0).for_each(|at| *at = at.saturating_add_signed(ahead));
    }
    // Joined samples have the latest of their times.
    for sample in &mut step.samples {
        let most = sample.groups.iter().flat_map(|group| &group.nodes).map(|node| offset(node)).max();
        sample.taken = sample.taken.saturating_add_signed(most.unwrap_or(0));
    }
}

fn delay_deaths(step: &mut Record, is_slow: impl Fn(u32) -> bool) {
    let first_death = |node: &Node| node.groups.iter().flat_map(Group::deaths).min().map(|(at, _)| at);
    for node in &mut step.nodes {
        let first = first_death(node);
        for Group { ranks, lives, .. } in &mut node.groups {
            let slow = ranks.iter().zip(lives).filter(|(rank, life)| is_slow(*rank) && life.ended().is_some());
            slow.for_each(|(_, life)| life.2 += SLOW_DEATH);
        }
        // A watcher connects a death only with a signal that came just before it.
        if first_death(node) > first.map(|first| first + SECOND / 2) {
            node.signalled_first = node.signalled_first.and(Some(false));
        }
    }
    step.ending.iter_mut().for_each(|ending| ending.at += SLOW_DEATH);
}

fn hide_exit(group: &mut Group) {
    let status = &mut group.status;
    [&mut status.exit, &mut status.inner_exit].into_iter().flatten().for_each(|exit| *exit = Exit::Unknown);
}

fn remove_node(step: &mut Record, name: &str) {
    let gone: Vec<Group> = step.nodes.extract_if(.., |node| node.name == name).flat_map(|node| node.groups).collect();
    for Group { ranks, .. } in gone {
        step.crashes.retain(|crash| !ranks.contains(crash.rank));
        for sample in &mut step.samples {
            sample.groups.iter_mut().for_each(|group| group.ranks = group.ranks.without(&ranks));
            sample.groups.iter_mut().for_each(|group| group.nodes.retain(|node| node != name));
            sample.groups.retain(|group| !group.ranks.is_empty());
        }
    }
    step.samples.retain(|sample| !sample.groups.is_empty());
    step.usage.retain(|usage| usage.nodes != [name]);
}

/// `scancel JOB` in place of mpi-check's own stop, or else just as the last rank of a failed step has gone.
fn cancel_later(step: &mut Record, with_network_warning: bool) {
    let has_failed = step.has_failed_rank();
    let Some(ending) = step.ending.as_mut().filter(|ending| has_failed && ending.stopped != Some(Stop::Refused)) else {
        return;
    };
    let mut messages = step.nodes.iter().flat_map(|node| &node.slurm_messages);
    if messages.any(|(_, line)| line.contains(" DUE TO ") && !line.contains("TASK FAILURE"))
        || step.launcher_output.contains(" CANCELLED AT ")
    {
        return;
    }
    let warning = if with_network_warning { NETWORK_WARNING } else { "" };
    let line = "slurmstepd-n1: error: *** JOB 1 ON n1 CANCELLED AT 2026-06-01T10:00:00 ***";
    let has_launcher = step.header.launch.launcher.is_some();
    if let Some(stopped_at) = ending.stopped.take().and(ending.stopped_at.take()) {
        ending.exit = Some(Exit::Code(143));
        for group in groups(step).filter(|group| group.deaths().all(|(at, _)| at > stopped_at)) {
            group.status.exit = Some(Exit::Signal(15));
            group.stderr += if has_launcher { "" } else { warning };
        }
    } else {
        let view = ending.scheduler.take().unwrap_or_default();
        ending.scheduler = Some(SchedulerView { state: "CANCELLED".into(), ..view });
        ending.at += 3 * SECOND;
        step.nodes.iter_mut().take(1).for_each(|node| node.slurm_messages.push((ending.at, line.into())));
    }
    if has_launcher {
        step.launcher_output += &format!("\n{line}\n{warning}");
    }
}

/// The launcher of failed ranks never returns, so that mpi-check ends it.
fn hang_launcher(step: &mut Record) {
    let has_failed = step.header.launch.launcher.is_some() && step.has_failed_rank();
    let is_untouched = step.nodes.iter().all(|node| node.complete && node.slurm_messages.is_empty());
    let has_returned = |ending: &&mut Ending| ending.stopped.is_none() && ending.interrupted_by.is_none();
    if let Some(ending) = step.ending.as_mut().filter(has_returned).filter(|_| has_failed && is_untouched) {
        ending.at += 20 * SECOND;
        (ending.exit, ending.stopped, ending.stopped_at) = (Some(Exit::Unknown), Some(Stop::Stuck), Some(ending.at));
    }
}

/// The step as its session knew it when its samples were taken. `None` if it has none.
pub fn while_sampled(step: &Record) -> Option<Record> {
    let taken = step.samples.iter().map(|sample| sample.taken).max()?;
    let mut step = Record { ending: None, ..step.clone() };
    for node in &mut step.nodes {
        node.slurm_messages.retain(|(at, _)| *at < taken);
        for group in node.groups.iter_mut().filter(|group| group.deaths().any(|(at, _)| at > taken)) {
            group.status = Default::default();
            group.lives.iter_mut().for_each(|life| life.2 = 0);
            (node.complete, node.signalled_first) = (false, None);
        }
    }
    Some(step)
}
