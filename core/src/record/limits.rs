//! What a record may claim. A few bytes could otherwise cost its reader gigabytes or hours.

use super::Step;
use crate::rankset::RankSet;

/// Four times the largest steps that are run.
const MOST_RANKS: u32 = 1 << 22;

impl Step {
    /// The first thing that no real step has.
    pub(super) fn check_limits(&self) -> Result<(), String> {
        let launch = &self.launch;
        let counts = [launch.tasks, launch.nodes, Some(launch.least_tasks), self.job.unused_tasks];
        let sampled = self.stacks.iter().map(|snapshot| {
            let (read, unread) = (snapshot.groups.iter(), snapshot.unreadable.iter());
            fit(read.map(|group| &group.ranks).chain(unread.map(|group| &group.ranks)))
        });
        let mut sets_fit = sampled.chain([fit(self.groups().map(|(_, group)| &group.ranks))]);
        if counts.iter().any(|&count| count > Some(MOST_RANKS)) || !sets_fit.all(|fit| fit) {
            return Err(format!("it tells of more than {MOST_RANKS} ranks or nodes"));
        }
        match self.groups().find(|(_, group)| group.setup >= self.setups.len().max(1)) {
            Some((_, group)) => Err(format!("it has no setup {} for {}", group.setup, group.ranks.phrase())),
            None => Ok(()),
        }
    }
}

fn fit<'a>(mut sets: impl Iterator<Item = &'a RankSet>) -> bool {
    let (world, mut total) = (RankSet::world(MOST_RANKS), 0);
    sets.all(|set| {
        total += set.len();
        total <= world.len() && set.without(&world).is_empty()
    })
}
