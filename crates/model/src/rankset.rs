//! A set of ranks, kept as ranges so that a million ranks cost a few bytes.

use std::cell::Cell;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The most separate ranges that a parsed set may hold. A stride could otherwise make gigabytes of a few bytes.
const MAX_RANGES: usize = 1 << 22;

thread_local! {
    /// How many more ranges strides may unfold into, while a document is parsed.
    static ALLOWANCE: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs a parser under one limit for all the sets that it reads: a document can hold any number of them.
pub fn within_allowance<T>(parse: impl FnOnce() -> T) -> T {
    ALLOWANCE.set(Some(2 * MAX_RANGES));
    let parsed = parse();
    ALLOWANCE.set(None);
    parsed
}

/// Written as Slurm writes it: `0-1,3`. Stored sets may also use its stride form, `0-12:4`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RankSet {
    /// Inclusive, ascending, and neither overlapping nor adjacent.
    ranges: Vec<(u32, u32)>,
}

impl RankSet {
    pub fn one(rank: u32) -> RankSet {
        RankSet::from(rank..=rank)
    }

    /// All ranks of a world of `size`.
    pub fn world(size: u32) -> RankSet {
        size.checked_sub(1).map_or_else(RankSet::default, |last| RankSet::from(0..=last))
    }

    pub fn union<'a>(sets: impl IntoIterator<Item = &'a RankSet>) -> RankSet {
        RankSet::from_ranges(sets.into_iter().flat_map(|set| set.ranges.iter().copied()).collect())
    }

    fn from_ranges(mut ranges: Vec<(u32, u32)>) -> RankSet {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        ranges.shrink_to_fit();
        RankSet { ranges }
    }

    pub fn insert(&mut self, rank: u32) {
        let at = self.ranges.partition_point(|range| range.1.saturating_add(1) < rank);
        match self.ranges.get_mut(at) {
            Some(range) if range.0 <= rank.saturating_add(1) => *range = (range.0.min(rank), range.1.max(rank)),
            _ => self.ranges.insert(at, (rank, rank)),
        }
        if self.ranges.get(at + 1).is_some_and(|next| next.0 - 1 == self.ranges[at].1) {
            self.ranges[at].1 = self.ranges.remove(at + 1).1;
        }
    }

    pub fn without(&self, other: &RankSet) -> RankSet {
        let mut ranges = Vec::new();
        for &(first, last) in &self.ranges {
            let mut next = Some(first);
            let holes = &other.ranges[other.ranges.partition_point(|hole| hole.1 < first)..];
            for hole in holes.iter().take_while(|hole| hole.0 <= last) {
                ranges.extend(next.filter(|&next| next < hole.0).map(|next| (next, hole.0 - 1)));
                next = hole.1.checked_add(1);
            }
            ranges.extend(next.filter(|&next| next <= last).map(|next| (next, last)));
        }
        RankSet { ranges }
    }

    pub fn common(&self, other: &RankSet) -> RankSet {
        self.without(&self.without(other))
    }

    /// How many ranges it takes to write it.
    pub fn runs(&self) -> usize {
        self.ranges.len()
    }

    pub fn contains(&self, rank: u32) -> bool {
        self.ranges.get(self.ranges.partition_point(|range| range.1 < rank)).is_some_and(|range| range.0 <= rank)
    }

    pub fn len(&self) -> u64 {
        self.ranges.iter().map(|(first, last)| u64::from(last - first) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.ranges.first().map(|range| range.0)
    }

    pub fn last(&self) -> Option<u32> {
        self.ranges.last().map(|range| range.1)
    }

    /// The rank, if there is exactly one.
    pub fn only(&self) -> Option<u32> {
        self.first().filter(|_| self.len() == 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranges.iter().flat_map(|&(first, last)| first..=last)
    }

    /// "rank 2" or "ranks 0-1,3", cut short where the list would not fit a sentence.
    pub fn phrase(&self) -> String {
        const SHOWN: usize = 6;
        match self.only() {
            Some(rank) => format!("rank {rank}"),
            None if self.ranges.len() <= SHOWN => format!("ranks {self}"),
            None => format!("{} ranks ({},…)", self.len(), RankSet { ranges: self.ranges[..SHOWN].to_vec() }),
        }
    }
}

impl From<RangeInclusive<u32>> for RankSet {
    fn from(range: RangeInclusive<u32>) -> RankSet {
        RankSet { ranges: if range.is_empty() { Vec::new() } else { vec![range.into_inner()] } }
    }
}

impl FromIterator<u32> for RankSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> RankSet {
        RankSet::from_ranges(ranks.into_iter().map(|rank| (rank, rank)).collect())
    }
}

fn range_text((first, last): (u32, u32)) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

impl fmt::Display for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.ranges.iter().copied().map(range_text).collect::<Vec<_>>().join(","))
    }
}

/// The stored form, where strides keep a cyclic layout as short as a block layout.
impl From<RankSet> for String {
    fn from(set: RankSet) -> String {
        let mut parts = Vec::new();
        let mut rest = set.ranges.as_slice();
        while let [head, tail @ ..] = rest {
            let stride = tail.first().map_or(0, |next| next.0 - head.0);
            let follows = |pair: &&[(u32, u32)]| pair.iter().all(|r| r.0 == r.1) && pair[1].0 - pair[0].0 == stride;
            let steps = Some(rest.windows(2).take_while(follows).count()).filter(|&steps| steps >= 3);
            parts.push(steps.map_or_else(|| range_text(*head), |n| format!("{}-{}:{stride}", head.0, rest[n].0)));
            rest = &tail[steps.unwrap_or(0)..];
        }
        parts.join(",")
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadRankSet {
    #[error("{0:?} is not a rank or a range of ranks")]
    Malformed(String),
    #[error("the ranks fall into more than {MAX_RANGES} separate ranges")]
    TooLarge,
}

impl FromStr for RankSet {
    type Err = BadRankSet;

    fn from_str(text: &str) -> Result<RankSet, BadRankSet> {
        let mut ranges = Vec::new();
        for part in text.split_terminator(',') {
            let (span, stride) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = span.split_once('-').unwrap_or((span, span));
            match [first, last, stride].map(|number| number.trim().parse::<u32>()) {
                [Ok(first), Ok(last), Ok(1)] if first <= last => ranges.push((first, last)),
                [Ok(first), Ok(last), Ok(stride @ 2..)] if first <= last => {
                    let more = ((last - first) / stride) as usize;
                    if ranges.len() + more >= MAX_RANGES || ALLOWANCE.get().is_some_and(|left| left < more) {
                        return Err(BadRankSet::TooLarge);
                    }
                    ALLOWANCE.set(ALLOWANCE.get().map(|left| left - more));
                    ranges.extend((first..=last).step_by(stride as usize).map(|rank| (rank, rank)));
                }
                _ => return Err(BadRankSet::Malformed(part.to_owned())),
            }
        }
        Ok(RankSet::from_ranges(ranges))
    }
}

impl TryFrom<String> for RankSet {
    type Error = BadRankSet;

    fn try_from(text: String) -> Result<RankSet, BadRankSet> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn written_as_slurm_writes_it() {
        let set: RankSet = [3, 0, 1].into_iter().collect();
        assert_eq!(set.phrase(), "ranks 0-1,3");
        assert_eq!(String::from((0..1000).step_by(8).collect::<RankSet>()), "0-992:8");
    }

    #[test]
    fn bad_sets_are_refused() {
        assert_eq!("3-1".parse::<RankSet>(), Err(BadRankSet::Malformed("3-1".into())));
        assert_eq!("0-4000000000:2".parse::<RankSet>(), Err(BadRankSet::TooLarge));
    }

    fn ranks() -> impl Strategy<Value = Vec<u32>> {
        prop::collection::vec(prop_oneof![0..40u32, u32::MAX - 3..=u32::MAX], 0..30)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn behaves_as_a_plain_set(left in ranks(), right in ranks()) {
            let mut set = RankSet::default();
            left.iter().for_each(|&rank| set.insert(rank));
            prop_assert_eq!(&set, &left.iter().copied().collect());
            prop_assert_eq!(String::from(set.clone()).parse(), Ok(set.clone()));
            let rest: BTreeSet<u32> = left.iter().copied().filter(|rank| !right.contains(rank)).collect();
            prop_assert_eq!(set.without(&right.into_iter().collect()), rest.into_iter().collect());
        }
    }
}
