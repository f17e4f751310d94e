//! Decides when a running step's stacks are taken, and acts on what they show. No step is ended for being quiet:
//! only when its ranks are seen to wait for one that will never come.

use std::time::{Duration, Instant};

use mpi_check_analysis::diagnose;
use mpi_check_analysis::diagnose::Suspicion;
use mpi_check_analysis::logs::Signatures;
use mpi_check_model::record::{Record, Stop};
use mpi_check_model::text;
use mpi_check_protocol::{Micros, SECOND, now};

use super::follow::{State, Stopper};
use super::locate_crash;
use crate::{lines, sampling};

/// Most failing steps end by themselves within this time, and need no look.
const SETTLE: Duration = Duration::from_secs(5);
/// A step that is ending has news too. It is over within this time, and then no signatures need be loaded.
const NEWS_DELAY: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(1800);
/// Shorter steps never make us ask the controller for their time limit.
const LIMIT_ASKED_AFTER: Micros = 20 * SECOND;
/// How long before the limit the last stacks are taken.
const BEFORE_LIMIT: Micros = 20 * SECOND;

#[derive(Default)]
pub struct Vigil {
    signatures: Option<Signatures>,
    /// Since when there is news that has not been judged, and when the last of it came.
    news: Option<(Instant, Instant)>,
    suspect: Option<Suspect>,
    has_warned: bool,
    /// When to ask for the time limit next, once it has been asked.
    limit_check: Option<Micros>,
}

struct Suspect {
    why: Suspicion,
    since: Instant,
    next_look: Instant,
}

impl Vigil {
    pub fn keep(&mut self, state: &mut State, has_news: bool) {
        let Some(step) = state.step.as_ref().filter(|step| state.stop.is_none() && step.uses_mpi()) else { return };
        let grace = state.following.config.grace;
        let has_signs = !step.launcher_output.is_empty()
            || step.groups().any(|(_, group)| {
                group.status.real_exit().is_some() || !group.stderr.is_empty() || !group.stdout.is_empty()
            });
        if has_news && has_signs {
            self.news = Some((self.news.map_or_else(Instant::now, |(first, _)| first), Instant::now()));
        }
        let settle = grace.map_or(SETTLE, |grace| grace.min(SETTLE));
        let is_look_due =
            |suspect: &Option<Suspect>| suspect.as_ref().is_some_and(|suspect| suspect.next_look <= Instant::now());
        let is_due =
            |(first, _): &mut (Instant, _)| first.elapsed() >= NEWS_DELAY.min(settle) || is_look_due(&self.suspect);
        if let Some((since, last)) = self.news.take_if(is_due) {
            let signatures =
                self.signatures.get_or_insert_with(|| Signatures::load_or_built_in(&state.following.config));
            let (why, settled) = (diagnose::suspicion(step, signatures), last + settle);
            match &mut self.suspect {
                // Output that goes on after an error shows that the job has survived it so far.
                Some(suspect) if Some(suspect.why) == why => {
                    if suspect.why < Suspicion::RankGone && !step.launcher_output.is_empty() {
                        suspect.next_look = suspect.next_look.max(settled);
                    }
                }
                suspect => *suspect = why.map(|why| Suspect { why, since, next_look: settled }),
            }
        }
        if is_look_due(&self.suspect) {
            self.look(state);
        }
        self.mind_time_limit(state);
    }

    fn look(&mut self, state: &mut State) {
        take_stacks(state);
        if state.has_ended() {
            return;
        }
        let (Some(suspect), Some(step), Some(signatures)) =
            (self.suspect.as_mut(), state.step.as_mut(), self.signatures.as_ref())
        else {
            return;
        };
        let grace = state.following.config.grace.filter(|_| step.header.mode.enforces());
        let standstill = diagnose::standstill(step, signatures);
        let is_hopeless = standstill == diagnose::Standstill::Hopeless;
        let left = grace.filter(|_| is_hopeless).map(|grace| grace.saturating_sub(suspect.since.elapsed()));
        if left.is_some_and(|left| left.is_zero()) {
            return state.stop(Stop::Stuck);
        }
        let is_worth_telling = is_hopeless || standstill == diagnose::Standstill::Waiting;
        if is_worth_telling && !std::mem::replace(&mut self.has_warned, true) {
            locate_crash(step);
            (state.say)(&warning(step, signatures, left, &state.following.stopper));
        }
        let rest = if self.has_warned && grace.is_none() {
            LONGEST_REST
        } else {
            suspect.since.elapsed().clamp(SETTLE, LONGEST_REST)
        };
        suspect.next_look = Instant::now() + left.unwrap_or(rest);
    }

    fn mind_time_limit(&mut self, state: &mut State) {
        let header = &state.following.header;
        let due = self.limit_check.unwrap_or(header.header.started + LIMIT_ASKED_AFTER);
        let Some(slurm) = state.following.slurm.as_ref().filter(|_| now() >= due) else { return };
        let of_step = match &state.following.stopper {
            Stopper::Step(step) => slurm
                .step_time_limit(&header.header.key.job, step)
                .map(|seconds| header.header.started + seconds * SECOND),
            Stopper::Launcher(_) => None,
        };
        // Asked again when it draws near, since an admin may have extended it.
        let limit = slurm.time_limit(&header.header.key.job).into_iter().chain(of_step).min();
        let last_look = limit.map(|limit| limit.saturating_sub(BEFORE_LIMIT));
        let is_near = last_look.is_some_and(|last_look| last_look <= now() + 2 * SECOND);
        self.limit_check = Some(last_look.filter(|_| !is_near).unwrap_or(Micros::MAX));
        state.following.header.header.time_limit = limit;
        if is_near {
            take_stacks(state);
        } else if limit.is_some() {
            state.write_header();
        }
    }
}

fn take_stacks(state: &mut State) {
    let Some(step) = state.step.as_ref().filter(|step| !step.takes_requests || state.may_write()) else { return };
    let stacks = sampling::sample(step, &state.store, state.following.slurm.as_ref(), &|| state.has_ended());
    if state.has_ended() {
        return;
    }
    state.following.header.samples.clone_from(&stacks);
    state.write_header();
    state.refresh();
    if let Some(step) = state.step.as_mut() {
        step.samples = stacks;
    }
}

fn warning(step: &Record, signatures: &Signatures, left: Option<Duration>, stopper: &Stopper) -> Vec<String> {
    let verdict = diagnose::explain_step(step, true, signatures);
    let next = match (left, stopper) {
        (Some(left), _) => format!("Unless the ranks move on, mpi-check ends the step in {}.", text::duration(left)),
        (None, Stopper::Step(name)) => {
            format!("It will not end by itself. To end it: scancel {}.{name}", step.header.key.job)
        }
        (None, Stopper::Launcher(_)) => "It is unlikely to end by itself; cancel the job to free its nodes.".to_owned(),
    };
    let mut lines = lines::verdict::brief(&format!("job {}", step.name()), &verdict);
    lines.extend(verdict.cause.map(|_| format!("  {next}")));
    lines
}
