//! Folds the ranks at one place by what they wait for.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};

use mpi_check_model::rankset::RankSet;
use mpi_check_model::sample::{Communicator, Pending, Request, RequestKind};
use mpi_check_model::verdict::PendingRequest;

use crate::stacks::StackGroup;

/// Ranks at one place that wait for the same thing.
pub struct Waiters<'a> {
    pub group: &'a StackGroup,
    pub ranks: RankSet,
    pub target: Target<'a>,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target<'a> {
    pub communicator: Option<&'a Communicator>,
    /// The program's own.
    pub requests: Vec<PendingRequest>,
    /// Where there is only one.
    pub peer: Option<u32>,
    pub tag: Option<i32>,
}

/// What each rank waits for, where that is known. They are made one at a time, as there may be a million.
fn targets(group: &StackGroup) -> impl Iterator<Item = (u32, Target<'_>)> {
    let is_own = |request: &&Request| matches!(request.kind, RequestKind::Receive | RequestKind::Send);
    let requests = group.pending.iter().flat_map(|pending| &pending.requests);
    let read: RankSet = requests.filter(is_own).map(|request| request.rank).collect();
    let stated = LazyCell::new(|| HashMap::<_, _>::from_iter(group.envelopes.iter().map(|it| (it.rank, it))));
    let of_ranks = group.pending.iter().flat_map(|pending| {
        pending.requests.chunk_by(|a, b| a.rank == b.rank).map(|of_rank| (pending.communicator.as_ref(), of_rank))
    });
    let of_requests = of_ranks.filter_map(move |(communicator, of_rank)| {
        let own =
            of_rank.iter().filter(is_own).map(|&Request { kind, peer, tag, .. }| PendingRequest { kind, peer, tag });
        let (rank, requests) = (of_rank[0].rank, own.collect::<Vec<_>>());
        let (peer, tag) = match requests[..] {
            [] => return None,
            [only] => (only.peer, only.tag),
            _ => stated.get(&rank).map(|it| (it.peer, it.tag)).unwrap_or_default(),
        };
        Some((rank, Target { communicator, requests, peer, tag }))
    });
    let only_stated = group.envelopes.iter().filter(move |it| !read.contains(it.rank));
    of_requests.chain(only_stated.map(|it| (it.rank, Target { peer: it.peer, tag: it.tag, ..Target::default() })))
}

/// Where the ranks wait for more than `most` different things, only the `featured` ones are told apart.
pub fn fold<'a>(group: &'a StackGroup, most: usize, featured: &RankSet) -> Vec<Waiters<'a>> {
    let mut like: BTreeMap<Target, Vec<u32>> = BTreeMap::new();
    let are_few = targets(group).all(|(rank, target)| {
        like.entry(target).or_default().push(rank);
        like.len() <= most
    });
    let mut shared_tag = None;
    if !are_few {
        shared_tag = like.keys().next().and_then(|target| target.tag);
        like.clear();
        let mut count = 0;
        for (rank, target) in targets(group) {
            (count, shared_tag) = (count + 1, shared_tag.filter(|_| shared_tag == target.tag));
            if featured.contains(rank) {
                like.entry(target).or_default().push(rank);
            }
        }
        shared_tag.take_if(|_| count != group.ranks.len());
    }
    let known = |(target, ranks): (Target<'a>, Vec<u32>)| Waiters { group, ranks: ranks.into_iter().collect(), target };
    let mut waiters: Vec<Waiters> = like.into_iter().map(known).collect();
    let mut rest = group.ranks.without(&RankSet::union(waiters.iter().map(|known| &known.ranks)));
    let by_communicator = || group.pending.iter().filter(|pending| pending.communicator.is_some());
    let are_few = by_communicator().count() <= most;
    for Pending { communicator, ranks, .. } in
        by_communicator().filter(|it| are_few || !it.ranks.common(featured).is_empty())
    {
        let target = Target { communicator: communicator.as_ref(), tag: shared_tag, ..Target::default() };
        waiters.push(Waiters { group, ranks: ranks.common(&rest), target });
        rest = rest.without(ranks);
    }
    waiters.push(Waiters { group, ranks: rest, target: Target { tag: shared_tag, ..Target::default() } });
    waiters.retain(|waiters| !waiters.ranks.is_empty());
    waiters.sort_by_key(|waiters| waiters.ranks.first());
    waiters
}
