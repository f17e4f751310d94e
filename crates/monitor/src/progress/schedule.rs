//! When to look. Looking at all ranks is rationed, as healthy jobs have ranks that wait for a while again and again.

use std::time::Duration;

const LONGEST_TICK: Duration = Duration::from_secs(2);
const SHORTEST_TICK: Duration = Duration::from_millis(250);
/// CPU time for looks at all ranks: this much is earned in each `hang_after`, and this much can be saved up.
const EARNED: Duration = Duration::from_millis(40);
const SAVED: Duration = Duration::from_millis(400);
const LONG_WAIT: Duration = Duration::from_secs(6);
/// Where the site has turned `hang_after` off, hangs are still remembered for the verdict.
const USUAL_HANG_AFTER: Duration = Duration::from_secs(120);

pub struct Schedule {
    hang_after: Option<Duration>,
    /// Seconds of CPU time; below zero after looks that could not wait.
    credit: f64,
}

/// What is known of a node whose sentinel stands still.
pub struct Stillness {
    pub of_sentinel: Duration,
    /// How long all ranks have been followed, and how long ago they were last looked at.
    pub followed: Option<(Duration, Duration)>,
    /// How long none has moved, if the last look at all of them still holds.
    pub of_node: Option<Duration>,
    pub is_told: bool,
}

impl Schedule {
    pub fn new(hang_after: Option<Duration>) -> Schedule {
        Schedule { hang_after, credit: SAVED.as_secs_f64() }
    }

    fn period(&self) -> Duration {
        self.hang_after.unwrap_or(USUAL_HANG_AFTER).max(SHORTEST_TICK)
    }

    /// The time between looks at the sentinel.
    pub fn tick(&self) -> Duration {
        (self.period() / 4).clamp(SHORTEST_TICK, LONGEST_TICK)
    }

    pub fn account(&mut self, passed: Duration, used: Duration) {
        let earned = EARNED.as_secs_f64() * passed.div_duration_f64(self.period().min(USUAL_HANG_AFTER));
        self.credit = (self.credit + earned - used.as_secs_f64()).min(SAVED.as_secs_f64());
    }

    pub fn is_full_look_due(&self, still: &Stillness) -> bool {
        let Some((followed, ago)) = still.followed else {
            // Short waits may use up only half of the savings, so that a real hang finds some left.
            let kept = if still.of_sentinel < LONG_WAIT { SAVED.as_secs_f64() / 2.0 } else { 0.0 };
            return self.credit > kept || still.of_sentinel >= self.period() / 2;
        };
        let has_hung = self.hang_after.is_some_and(|limit| still.of_node.is_some_and(|time| time >= limit));
        // Counters cover the whole time between two looks, so these can grow ever rarer.
        let is_wanted = ago >= (still.of_node.unwrap_or_default().min(followed) / 2).min(self.period() / 2);
        (has_hung && !still.is_told)
            || (is_wanted && self.credit > 0.0)
            || (still.of_node.is_none() && ago >= self.period() / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replays an hour in which ranks stand still for `waits` seconds again and again. Gives the share of a CPU that
    /// looks of 100 ms take, and when a hang was first told.
    fn replay(waits: u64) -> (f64, Option<u64>) {
        let mut schedule = Schedule::new(Some(Duration::from_secs(120)));
        let (mut used, mut told, mut looks) = (Duration::ZERO, None, Vec::new());
        for now in (2..3600).step_by(2) {
            if now % waits == 0 {
                looks.clear();
            }
            let since = |time: &u64| Duration::from_secs(now - time);
            let of_node = looks.first().filter(|_| looks.len() > 1).map(since);
            let followed = looks.first().map(since).zip(looks.last().map(since));
            let still =
                Stillness { of_sentinel: Duration::from_secs(now % waits), followed, of_node, is_told: told.is_some() };
            let is_due = now % waits > 0 && schedule.is_full_look_due(&still);
            let cost = Duration::from_millis(if is_due { 100 } else { 0 });
            looks.extend(is_due.then_some(now));
            told = told.or((is_due && of_node >= Some(Duration::from_secs(120))).then_some(now));
            used += cost;
            schedule.account(schedule.tick(), cost);
        }
        (used.as_secs_f64() / 3600.0, told)
    }

    #[test]
    fn ranks_that_often_wait_cost_little() {
        for waits in [6, 20, 50, 4000] {
            assert!(replay(waits).0 < 0.0006, "{waits}: {:?}", replay(waits));
        }
    }

    #[test]
    fn a_hang_is_told_on_time() {
        assert_eq!(replay(4000).1, Some(122));
    }
}
