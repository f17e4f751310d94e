//! Times with their uncertainty. A step's diagnosis compares times only through these.
//!
//! Each node has a clock of its own. A watcher notices a death late, and a large rank takes seconds to die. So a death
//! before a kill request proves that the rank was not killed for it, but of two deaths the earlier need not be the cause.

use std::time::Duration;

use mpi_check_model::record::{Node, Record};
use mpi_check_model::{Micros, SECOND};

/// How far a clock may be off that nobody has measured.
const UNMEASURED: Micros = 5 * SECOND;
/// How late a busy watcher notices a death. It also connects a death with Slurm's signal only within this time.
pub const NOTICE: Micros = SECOND / 2;
/// How much sooner a kill request may reach one node than the node that reports it.
const DELIVERY: Micros = 2 * SECOND;
/// How long a rank may take to free its memory or dump its core.
pub const DYING: Micros = 10 * SECOND;
/// Ranks that fail alike within this time fail together.
pub const TOGETHER: Micros = SECOND;
/// The least time that Slurm leaves between SIGTERM and SIGKILL.
pub const KILL_WAIT: Micros = SECOND;

/// When an event was noted.
#[derive(Clone, Copy, Debug)]
pub struct Time<'a> {
    /// On the session's clock, as well as that is known.
    at: Micros,
    /// The node by whose clock it was noted, and how far `at` may be off for that.
    clock: Option<&'a str>,
    uncertainty: Micros,
    /// How much sooner it may have happened.
    lag: Micros,
}

/// Whether one event came before another. What is only probable holds if the clocks are as good as they seem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lead {
    No,
    Improbable,
    Probable,
    Proven,
}

impl<'a> Time<'a> {
    pub fn of_session(at: Micros) -> Time<'a> {
        Time { at, clock: None, uncertainty: 0, lag: 0 }
    }

    pub fn on(node: &'a Node, at: Micros) -> Time<'a> {
        let (ahead, uncertainty) = node.clock_offset.map_or((0, UNMEASURED), |it| (it.ahead, it.uncertainty));
        Time { at: at.saturating_add_signed(ahead.saturating_neg()), clock: Some(&node.name), uncertainty, lag: 0 }
    }

    pub fn of_death(node: &'a Node, at: Micros) -> Time<'a> {
        Time { lag: node.end_lag, ..Time::on(node, at) }
    }

    /// That of a kill request which was noted at this time, and may have reached other nodes before.
    pub fn delivered(self) -> Time<'a> {
        Time { lag: DELIVERY, ..self }
    }

    pub fn is_on(self, node: &Node) -> bool {
        self.clock == Some(&node.name)
    }

    /// Whether it came more than `margin` before the other.
    pub fn leads(self, other: Time, margin: Micros) -> Lead {
        let gap = i128::from(other.at) - i128::from(self.at) - i128::from(other.lag) - i128::from(margin);
        let doubt = if self.clock == other.clock { 0 } else { self.uncertainty.saturating_add(other.uncertainty) };
        match gap {
            _ if gap > doubt.into() => Lead::Proven,
            1.. => Lead::Probable,
            _ if -gap < doubt.into() => Lead::Improbable,
            _ => Lead::No,
        }
    }

    pub fn probably_leads(self, other: Time, margin: Micros) -> bool {
        self.leads(other, margin) >= Lead::Probable
    }

    /// For sorting by the best estimate, which proves nothing.
    pub fn estimate(self) -> Micros {
        self.at
    }

    pub fn since_start(self, step: &Record) -> Duration {
        Duration::from_micros(self.at.saturating_sub(step.header.started))
    }
}

/// The first death in a group of ranks.
#[derive(Clone, Copy, Debug)]
pub struct Death<'a> {
    pub time: Time<'a>,
    pub rank: u32,
    pub leads_its_node: bool,
    /// Whether Slurm had just signalled the node's ranks, where that was seen. It takes no clock to tell.
    pub was_signalled: Option<bool>,
}

/// Where a death stands to a kill request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Before,
    /// The request was on its way to the nodes.
    During,
    After,
}

#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub phase: Phase,
    /// Whether the death was `Before` the request, or was not, holds however the clocks were off.
    pub is_proven: bool,
}

impl Death<'_> {
    pub fn order_to(&self, request: Time) -> Order {
        let noted = Time { lag: 0, ..request };
        let lead = self.time.leads(request, 0);
        let (phase, is_proven) = match (lead, self.was_signalled) {
            // Slurm's accounting looks like a signal now and then, so the times count first.
            (Lead::Proven, _) => (Phase::Before, true),
            (_, Some(true)) => (Phase::After, true),
            (_, Some(false)) if !noted.probably_leads(self.time, NOTICE) => (Phase::Before, false),
            (Lead::Probable, _) => (Phase::Before, false),
            _ if self.time.probably_leads(noted, 0) => (Phase::During, lead == Lead::No),
            _ => (Phase::After, lead == Lead::No),
        };
        Order { phase, is_proven }
    }
}

/// The deaths that no other one precedes for sure. They are gone through twice, as a million would fill much memory.
pub fn earliest<'a, Deaths: Iterator<Item = (Time<'a>, u32)>>(
    deaths: impl Fn() -> Deaths,
    margin: Micros,
) -> impl Iterator<Item = (Time<'a>, u32)> {
    let first = deaths().map(|(time, _)| time).min_by_key(|time| time.at);
    deaths().filter(move |&(time, _)| first.is_some_and(|first| first.leads(time, margin) != Lead::Proven))
}

#[cfg(test)]
mod tests {
    use mpi_check_model::record::ClockOffset;

    use super::*;

    fn node(name: &str, ahead: Option<i64>) -> Node {
        let clock_offset = ahead.map(|ahead| ClockOffset { ahead, uncertainty: 1000 });
        Node { name: name.into(), clock_offset, ..Node::default() }
    }

    #[test]
    fn a_lead_is_proven_only_beyond_what_the_clocks_may_be_off() {
        let (right, ahead, unmeasured) = (node("a", Some(0)), node("b", Some(4_000_000)), node("c", None));
        let lead = |a, b| Time::on(a, 100 * SECOND).leads(Time::on(b, 103 * SECOND), 0);
        assert_eq!([lead(&right, &ahead), lead(&ahead, &right)], [Lead::No, Lead::Proven]);
        assert_eq!([lead(&right, &unmeasured), lead(&unmeasured, &ahead)], [Lead::Probable, Lead::Improbable]);
        assert_eq!(lead(&unmeasured, &unmeasured), Lead::Proven);
    }

    #[test]
    fn deaths_that_one_poll_has_found_are_in_no_order() {
        let polled = Node { end_lag: SECOND / 4, ..node("a", Some(0)) };
        let deaths = || [900_000, 1_000, 1_001].into_iter().map(|at| Time::of_death(&polled, at)).zip(0..);
        assert_eq!(Vec::from_iter(earliest(deaths, 0).map(|(_, rank)| rank)), [1, 2]);
    }
}
