use super::*;

const NONE: Ended = Ended { ranks: false, launcher: false };
const RANKS: Ended = Ended { ranks: true, launcher: false };
const LAUNCHER: Ended = Ended { ranks: false, launcher: true };
const BOTH: Ended = Ended { ranks: true, launcher: true };

struct Launch {
    lifecycle: Lifecycle,
    now: Instant,
}

impl Launch {
    fn new(ended_by: EndedBy, enforces: bool) -> Launch {
        let now = Instant::now();
        Launch { lifecycle: Lifecycle::new(ended_by, enforces, now), now }
    }

    fn on(&mut self, event: Event, ended: Ended) -> Vec<Action> {
        self.lifecycle.decide(self.now, event, ended)
    }

    /// How long it is until something is due, and what is then done.
    fn next(&mut self, ended: Ended) -> Option<(Duration, Vec<Action>)> {
        let before = std::mem::replace(&mut self.now, self.lifecycle.next_due()?);
        Some((self.now - before, self.on(Event::Tick, ended)))
    }
}

#[test]
fn a_burst_of_news_makes_one_report() {
    let mut launch = Launch::new(EndedBy::Slurm, false);
    for delay in [SETTLE, SOON, SOON * 3] {
        launch.lifecycle.send_within(launch.now, delay);
    }
    assert_eq!(launch.next(NONE), Some((SOON, vec![Action::Send])));
    assert_eq!(launch.next(NONE), None);
}

#[test]
fn endless_news_is_sent_twice_a_minute_but_a_request_at_once() {
    let mut launch = Launch::new(EndedBy::Slurm, false);
    (0..1000).for_each(|_| launch.lifecycle.count_send());
    launch.lifecycle.send_within(launch.now, SOON);
    assert_eq!(launch.next(NONE).unwrap().0.as_secs(), 30);
    launch.lifecycle.send_at_once(launch.now);
    assert_eq!(launch.next(NONE), Some((Duration::ZERO, vec![Action::Send])));
}

#[test]
fn what_slurm_ends_is_closed_only_with_its_step_and_only_once() {
    let mut launch = Launch::new(EndedBy::Slurm, true);
    for event in [Event::ProcessEnded, Event::AllRanksEnded, Event::LaunchOver] {
        assert_eq!((launch.on(event, RANKS), launch.next(RANKS)), (vec![], None));
    }
    assert_eq!(launch.on(Event::StepEnded, RANKS), [Action::Close]);
    launch.lifecycle.send_within(launch.now, SOON);
    assert_eq!((launch.on(Event::StepEnded, RANKS), launch.next(RANKS)), (vec![], None));
}

#[test]
fn ranks_get_a_moment_to_die_after_their_launcher() {
    let mut launch = Launch::new(EndedBy::Launcher, true);
    assert_eq!(launch.on(Event::ProcessEnded, LAUNCHER), []);
    assert_eq!(launch.next(LAUNCHER), Some((SETTLE, vec![Action::Close])));

    let mut launch = Launch::new(EndedBy::Launcher, true);
    assert_eq!(launch.on(Event::ProcessEnded, LAUNCHER), []);
    assert_eq!(launch.on(Event::ProcessEnded, BOTH), [Action::Close]);
}

#[test]
fn a_failed_launch_waits_for_its_relayed_output_or_the_end_of_its_step() {
    for step_ends in [false, true] {
        let mut launch = Launch::new(EndedBy::Launcher, true);
        launch.lifecycle.await_output(launch.now);
        assert_eq!(launch.on(Event::ProcessEnded, BOTH), []);
        match step_ends {
            true => assert_eq!(launch.on(Event::StepEnded, BOTH), [Action::Close]),
            false => assert_eq!(launch.next(BOTH), Some((SHARED_TAIL_DELAY + SETTLE, vec![Action::Close]))),
        }
    }
}

#[test]
fn leftovers_may_be_ended_only_under_strict_while_they_hold_up_the_launcher() {
    let check = |may_end| vec![Action::CheckLeftovers { may_end }];
    for enforces in [false, true] {
        let mut launch = Launch::new(EndedBy::Launcher, enforces);
        launch.on(Event::ProcessEnded, RANKS);
        assert_eq!(launch.next(RANKS), Some((SETTLE, check(false))), "other nodes' ranks may still run");
        launch.on(Event::AllRanksEnded, RANKS);
        assert_eq!(launch.next(RANKS), Some((Duration::ZERO, check(enforces))));
        launch.on(Event::LeftoversRemain, RANKS);
        assert_eq!(launch.next(RANKS), Some((SETTLE / 4, check(enforces))));
        launch.on(Event::LaunchOver, RANKS);
        launch.on(Event::AllRanksEnded, RANKS);
        assert_eq!(launch.next(RANKS), Some((Duration::ZERO, check(false))));
        assert_eq!(launch.next(RANKS), None);
    }
}

#[test]
fn under_run_a_rank_is_followed_until_the_launcher_is_gone() {
    let mut launch = Launch::new(EndedBy::Watcher, false);
    launch.on(Event::AllRanksEnded, RANKS);
    assert_eq!(launch.next(RANKS).unwrap().1, [Action::CheckLeftovers { may_end: false }]);
    launch.on(Event::LaunchOver, NONE);
    assert_eq!(launch.next(NONE), Some((Duration::ZERO, vec![Action::Close])));
}

#[test]
fn reports_that_were_asked_for_do_not_delay_that_of_a_failure() {
    let now = Instant::now();
    let mut lifecycle = Lifecycle::new(EndedBy::Slurm, false, now);
    for _ in 0..100 {
        lifecycle.send_at_once(now);
        assert_eq!(lifecycle.decide(now, Event::Tick, Ended::default()), [Action::Send]);
        lifecycle.count_send();
    }
    lifecycle.send_within(now, SOON);
    assert_eq!(lifecycle.next_due(), Some(now + SOON));
}
