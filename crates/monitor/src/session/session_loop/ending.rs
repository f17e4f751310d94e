//! A launch that has ended: the nodes' last reports, the rest of its output, and the verdict.

use std::mem;
use std::time::{Duration, Instant};

use mpi_check_model::record::{Ending, Record};

use super::{SessionLoop, has_only_leftovers};
use crate::channel::FromSession;
use crate::session::conclusion::ended_well;
use crate::session::following;
use crate::session::input::Concluded;
use crate::session::last_word::LastWord;
use crate::session::shutdown::{Known, Next, Shutdown};

/// The least time that the store gets for each of the last read and the last write.
const STORE_WAIT: Duration = Duration::from_secs(1);
/// The process that hosts a session may end at its deadline, so the store is given up on this much sooner.
const TIME_TO_SPEAK: Duration = Duration::from_millis(700);

impl SessionLoop {
    pub fn conclude(mut self, ending: Ending, deadline: Instant) -> Concluded {
        self.following.release_files();
        self.wait_for_last_reports(&ending);
        let concluded = self.give_last_word(ending, deadline);
        self.nodes.peers().for_each(|peer| peer.hang_up());
        concluded
    }

    /// Waits, within reason, until every node has told how its ranks ended.
    fn wait_for_last_reports(&mut self, ending: &Ending) {
        let mut shutdown = Shutdown::new(Instant::now(), &self.plan.record, ending);
        // Under `run`, a watcher stays with what its rank has left until it hears this.
        let mut is_over_sent = false;
        loop {
            // What is on its way on the channel needs no read of the store.
            self.receive(Instant::now());
            let record = self.nodes.record(&self.plan.record);
            if has_only_leftovers(&record) && !mem::replace(&mut is_over_sent, true) {
                self.nodes.send_to_all(&FromSession::Over);
            }
            let known = Known {
                has_news: self.review_due.take().is_some(),
                is_recorded: self.plan.is_recorded,
                nodes_have_finished: record.nodes_have_finished(),
            };
            match shutdown.decide(Instant::now(), known) {
                Next::ReadStore => self.read_store(),
                Next::EndRemains => self.end_remains(&record),
                Next::Wait(until) => self.receive(until),
                Next::Conclude => return,
            }
        }
    }

    fn read_store(&mut self) {
        self.recorder.poll(self.nodes.current(false));
        while self.recorder.polling_since().is_some() && Instant::now() < self.store_deadline() {
            self.receive(self.store_deadline());
        }
    }

    /// A store that still owes an answer gets no new time, or none would be left for the verdict.
    fn store_deadline(&self) -> Instant {
        self.recorder.polling_since().unwrap_or_else(Instant::now) + STORE_WAIT
    }

    fn end_remains(&mut self, record: &Record) {
        self.nodes.send_to_all(&FromSession::Over);
        let Some(job) = record.slurm_job().filter(|_| record.header.mode.enforces()) else { return };
        let mut steps: Vec<_> =
            record.nodes.iter().filter(|node| !node.complete).flat_map(|node| &node.daemon_step).collect();
        steps.dedup();
        for step in steps {
            self.setting.scheduler.cancel_step(job, step).unwrap_or_else(|error| log::debug!("{error:#}"));
        }
    }

    fn await_reading(&mut self, latest: Instant) {
        while let Some(until) = self.following.awaited_until().filter(|_| Instant::now() < latest) {
            self.receive(until.min(latest));
        }
    }

    fn give_last_word(&mut self, mut ending: Ending, deadline: Instant) -> Concluded {
        if !self.plan.is_recorded {
            log::debug!("no node has seen a parallel program, so the step leaves no record");
            return Concluded::default();
        }
        self.plan.record.launcher_output = self.output.read();
        if let Some((why, at)) = self.stopped {
            (ending.stopped, ending.stopped_at) = (Some(why), Some(at));
        }
        let mut record = self.nodes.last_record(&self.plan.record);
        self.await_reading(deadline - TIME_TO_SPEAK - STORE_WAIT);
        self.following.describe(&record);
        self.following.read_last(ended_well(&record, &ending));
        self.await_reading(deadline - TIME_TO_SPEAK - STORE_WAIT);
        record.followed = following::kept(self.plan.record.followed.take());
        let store_deadline = (deadline - TIME_TO_SPEAK).max(self.store_deadline());
        let Self { setting, signatures, recorder, advice, plan, stuck_samples, requeue, .. } = self;
        let (said, stuck_samples) = (&mut plan.said, stuck_samples.take());
        LastWord { setting, signatures, recorder, advice, said, stuck_samples, requeue: requeue.as_ref() }.give(
            record,
            ending,
            store_deadline,
        )
    }
}
