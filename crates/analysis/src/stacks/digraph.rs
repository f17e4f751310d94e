//! A directed graph that is searched in arrays, so that a million nodes take tens of milliseconds.

use std::iter;

pub struct Digraph<N> {
    /// Sorted. The other fields know a node by its index here.
    nodes: Vec<N>,
    /// Where each node's edges begin in `targets`, and where the last one's end.
    starts: Vec<usize>,
    targets: Vec<u32>,
}

/// What a search in breadth has found.
pub struct Spread<'g, N> {
    nodes: &'g [N],
    /// For each node, the one from which it was reached.
    sources: Vec<Option<u32>>,
    /// The nearest first.
    reached: Vec<u32>,
}

impl<N: Copy + Ord> Digraph<N> {
    pub fn new(mut edges: Vec<(N, N)>) -> Digraph<N> {
        edges.sort_unstable();
        edges.dedup();
        let mut nodes: Vec<N> = edges.iter().map(|edge| edge.0).chain(edges.iter().map(|edge| edge.1)).collect();
        nodes.sort();
        nodes.dedup();
        nodes.shrink_to_fit();
        let mut starts = vec![0];
        for node in &nodes {
            let start = starts[starts.len() - 1];
            starts.push(start + edges[start..].iter().take_while(|edge| edge.0 == *node).count());
        }
        let targets = edges.iter().map(|edge| nodes.partition_point(|node| *node < edge.1) as u32).collect();
        Digraph { nodes, starts, targets }
    }

    pub fn reversed(&self) -> Digraph<N> {
        let into = |(from, &node): (u32, &N)| self.targets_of(from).iter().map(move |&to| (self.node(to), node));
        Digraph::new((0..).zip(&self.nodes).flat_map(into).collect())
    }

    fn node(&self, index: u32) -> N {
        self.nodes[index as usize]
    }

    fn targets_of(&self, index: u32) -> &[u32] {
        &self.targets[self.starts[index as usize]..self.starts[index as usize + 1]]
    }

    pub fn after(&self, node: N) -> impl Iterator<Item = N> {
        index_in(&self.nodes, node).into_iter().flat_map(|index| self.targets_of(index)).map(|&next| self.node(next))
    }

    /// By a search in depth.
    pub fn node_on_a_circle(&self) -> Option<N> {
        let (mut is_seen, mut is_on_path) = (vec![false; self.nodes.len()], vec![false; self.nodes.len()]);
        for start in 0..self.nodes.len() as u32 {
            let mut path = Vec::from_iter((!is_seen[start as usize]).then_some((start, 0_u32)));
            while let Some((index, followed)) = path.pop() {
                let next = self.targets_of(index).get(followed as usize);
                (is_seen[index as usize], is_on_path[index as usize]) = (true, next.is_some());
                let Some(&next) = next else { continue };
                if is_on_path[next as usize] {
                    return Some(self.node(next));
                }
                path.push((index, followed + 1));
                path.extend((!is_seen[next as usize]).then_some((next, 0)));
            }
        }
        None
    }

    /// A start counts as reached only if an edge leads back to it.
    pub fn spread(&self, starts: impl Iterator<Item = N>) -> Spread<'_, N> {
        let mut queue: Vec<u32> = starts.filter_map(|start| index_in(&self.nodes, start)).collect();
        let (start_count, mut sources, mut done) = (queue.len(), vec![None; self.nodes.len()], 0);
        while let Some(&index) = queue.get(done) {
            for &next in self.targets_of(index) {
                sources[next as usize].get_or_insert_with(|| {
                    queue.push(next);
                    index
                });
            }
            done += 1;
        }
        queue.drain(..start_count);
        Spread { nodes: &self.nodes, sources, reached: queue }
    }
}

impl<N: Copy + Ord> Spread<'_, N> {
    /// The nearest first.
    pub fn reached(&self) -> impl DoubleEndedIterator<Item = N> {
        self.reached.iter().map(|&index| self.nodes[index as usize])
    }

    /// The node from which this one was reached, the one from which that was, and so on. It may go round a circle once.
    pub fn back_from(&self, node: N) -> impl Iterator<Item = N> {
        let way = iter::successors(index_in(self.nodes, node), |&index| self.sources[index as usize]);
        way.skip(1).take(self.reached.len()).map(|index| self.nodes[index as usize])
    }
}

fn index_in<N: Ord + Copy>(nodes: &[N], node: N) -> Option<u32> {
    nodes.binary_search(&node).ok().map(|index| index as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ways_that_meet_again_are_no_circle() {
        let diamond = vec![(1, 2), (1, 3), (2, 9), (3, 9)];
        assert_eq!(Digraph::new(diamond.clone()).node_on_a_circle(), None);
        assert_eq!(Digraph::new([diamond, vec![(9, 3)]].concat()).node_on_a_circle(), Some(9));
        assert_eq!(Digraph::new(vec![(4, 4)]).node_on_a_circle(), Some(4));
    }

    #[test]
    fn a_spread_finds_the_shortest_ways() {
        let graph = Digraph::new(vec![(1, 2), (2, 3), (1, 3), (3, u32::MAX), (7, 1)]).reversed();
        let spread = graph.spread([u32::MAX, 5].into_iter());
        assert_eq!(Vec::from_iter(spread.reached()), [3, 1, 2, 7]);
        assert_eq!(Vec::from_iter(spread.back_from(7)), [1, 3, u32::MAX]);
    }
}
