//! Which rank waits for which. An edge means that a rank cannot go on before the other has done something.

use std::collections::{BTreeMap, HashMap};

use mpi_check_model::rankset::RankSet;
use mpi_check_model::sample::{Communicator, Request, RequestKind};

use super::digraph::Digraph;
use super::group::StackGroup;
use super::requests::is_synchronizing;

/// From how many ranks of a circle a shorter one is searched for.
const SHORTCUTS: usize = 4;

/// A collective call that no rank can leave before all have entered it.
pub struct Collective<'a> {
    pub call: &'a str,
    pub communicator: &'a Communicator,
    pub present: RankSet,
    pub awaited: RankSet,
}

/// A collective is a node of its own, so that a million ranks that wait for a million others take two million edges.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Node {
    Rank(u32),
    Collective(u32),
}

pub struct Graph<'a> {
    pub collectives: Vec<Collective<'a>>,
    edges: Digraph<Node>,
}

/// Whether a call returns once any of its requests is complete.
pub fn needs_only_one(call: &str) -> bool {
    matches!(
        call,
        "MPI_Waitany" | "MPI_Waitsome" | "MPI_Testany" | "MPI_Testsome" | "MPI_Test" | "MPI_Iprobe" | "MPI_Improbe"
    )
}

impl<'a> Graph<'a> {
    pub fn new(groups: &'a [StackGroup]) -> Graph<'a> {
        let collectives = collectives_of(groups);
        let mut edges = edges_of(&collectives);
        let placed = RankSet::union(collectives.iter().map(|collective| &collective.present));
        for group in groups.iter().filter(|group| group.activity.waits_in_mpi()) {
            let needs_only_one = group.call.as_deref().is_some_and(needs_only_one);
            let of_ranks = group.pending.iter().flat_map(|pending| pending.requests.chunk_by(|a, b| a.rank == b.rank));
            for requests in of_ranks.filter(|requests| !placed.contains(requests[0].rank)) {
                let awaited = || requests.iter().filter(|request| request.kind != RequestKind::Unreceived);
                let edge = |request: &Request| Some((Node::Rank(request.rank), Node::Rank(request.peer?)));
                if !needs_only_one || awaited().zip(awaited().skip(1)).all(|(a, b)| a.peer == b.peer) {
                    edges.extend(awaited().filter_map(edge));
                }
            }
            edges.extend(group.envelopes.iter().filter_map(|it| Some((Node::Rank(it.rank), Node::Rank(it.peer?)))));
        }
        Graph { collectives, edges: Digraph::new(edges) }
    }

    /// With only the edges that follow from who is a member of what. Those of a collective's own receives come and go.
    pub fn of_collectives(groups: &'a [StackGroup]) -> Graph<'a> {
        let collectives = collectives_of(groups);
        Graph { edges: Digraph::new(edges_of(&collectives)), collectives }
    }

    pub fn collective_of(&self, rank: u32) -> Option<&Collective<'a>> {
        self.collectives.iter().find(|collective| collective.present.contains(rank))
    }

    /// The ranks that any of these wait for.
    pub fn awaited_by(&self, ranks: &RankSet) -> RankSet {
        let mut next: Vec<Node> = ranks.iter().flat_map(|rank| self.edges.after(Node::Rank(rank))).collect();
        next.sort_unstable();
        next.dedup();
        let behind = next.iter().filter(|node| node.rank().is_none()).flat_map(|&node| self.edges.after(node));
        next.iter().copied().chain(behind).filter_map(Node::rank).collect()
    }

    /// Ranks of which each waits for the next, and the last for the first. The lowest is the first.
    pub fn circle(&self) -> Option<Vec<u32>> {
        let mut circle = self.circle_through(self.edges.node_on_a_circle()?)?;
        for rank in circle.iter().copied().take(SHORTCUTS).collect::<Vec<_>>() {
            let has_choice = self.edges.after(Node::Rank(rank)).nth(1).is_some() && circle.len() > 2;
            let other = has_choice.then(|| self.circle_through(Node::Rank(rank))).flatten();
            circle = other.filter(|other| other.len() < circle.len()).unwrap_or(circle);
        }
        let lowest = (0..circle.len()).min_by_key(|&index| circle[index])?;
        circle.rotate_left(lowest);
        Some(circle)
    }

    fn circle_through(&self, start: Node) -> Option<Vec<u32>> {
        let spread = self.edges.spread([start].into_iter());
        let between = spread.back_from(start).take_while(|&node| node != start);
        let mut circle: Vec<u32> = between.chain([start]).filter_map(Node::rank).collect();
        circle.reverse();
        spread.back_from(start).next().map(|_| circle)
    }

    /// The ranks whose waits lead to `ends`, which wait for nobody; and the longest way there.
    pub fn leading_to(&self, ends: &RankSet) -> (RankSet, Vec<u32>) {
        let backwards = self.edges.reversed();
        let spread = backwards.spread(ends.iter().map(Node::Rank));
        let farthest = spread.reached().rfind(|node| node.rank().is_some());
        let way = farthest.into_iter().flat_map(|first| [first].into_iter().chain(spread.back_from(first)));
        (spread.reached().filter_map(Node::rank).collect(), way.filter_map(Node::rank).collect())
    }
}

fn collectives_of<'a>(groups: &'a [StackGroup]) -> Vec<Collective<'a>> {
    let ranks_where = |wanted: &dyn Fn(&StackGroup) -> bool| {
        RankSet::union(groups.iter().filter(|it| wanted(it)).map(|it| &it.ranks))
    };
    let (stuck, outside) = (ranks_where(&StackGroup::is_stuck), ranks_where(&|group| !group.activity.waits_in_mpi()));
    let (mut entered, mut placed) = (BTreeMap::<_, Vec<&RankSet>>::new(), Vec::new());
    for group in groups.iter().filter(|group| group.is_stuck()) {
        let Some(call) = group.call.as_deref().filter(|call| is_synchronizing(call)) else { continue };
        for (communicator, ranks) in group.pending.iter().filter_map(|it| Some((it.communicator.as_ref()?, &it.ranks)))
        {
            entered.entry((call, communicator)).or_default().push(ranks);
            placed.push(ranks);
        }
    }
    let (placed, mut unsure) = (RankSet::union(placed), HashMap::new());
    let collective = |((call, communicator), present): ((&'a str, &'a Communicator), Vec<&RankSet>)| {
        // These may be in this very call.
        let unsure = unsure.entry(call).or_insert_with(|| {
            ranks_where(&|group| group.call.as_deref().is_none_or(|other| other == call)).without(&placed)
        });
        let present = RankSet::union(present);
        let absent = communicator.members.without(&present);
        // One that was stopped or died in the middle of the call may have let some members finish it.
        let awaited = if absent.without(&stuck).is_empty() { absent.without(unsure) } else { absent.common(&outside) };
        Collective { call, communicator, present, awaited }
    };
    entered.into_iter().map(collective).collect()
}

fn edges_of(collectives: &[Collective]) -> Vec<(Node, Node)> {
    let mut edges = Vec::new();
    for (node, collective) in (0..).map(Node::Collective).zip(collectives).filter(|(_, it)| !it.awaited.is_empty()) {
        edges.extend(collective.present.iter().map(|rank| (Node::Rank(rank), node)));
        edges.extend(collective.awaited.iter().map(|rank| (node, Node::Rank(rank))));
    }
    edges
}

impl Node {
    fn rank(self) -> Option<u32> {
        if let Node::Rank(rank) = self { Some(rank) } else { None }
    }
}
