//! Answers each task before its program starts, and follows it from then on.

use std::collections::BTreeMap;

use mpi_check_analysis::inspect::command::rank_of;
use mpi_check_model::program::Kind;
use mpi_check_protocol::{Answer, INSIDE_VARIABLE, Mode, TICKET_VARIABLE, TaskStart};

use super::plan::Plan;
use super::report::{Rank, RankId};
use super::tree::Place;
use super::{OWN, Watcher};
use crate::ticket::Tasks;

impl Watcher<'_> {
    pub(super) fn start_task(&mut self, start: &TaskStart) -> Answer {
        if self.reports.is_empty() {
            self.take_assignment(start);
        }
        let mut variables = BTreeMap::from([(TICKET_VARIABLE.to_owned(), None)]);
        if self.assignment.mode == Mode::Off {
            return Answer { variables, ..Answer::default() };
        }
        let kind = self.assignment.ticket.kind;
        let plan = self.plan_for(start);
        let Plan { setup, refuse, ref changes, .. } = self.plans[plan];
        let mut environment = start.environment.clone();
        for change in changes {
            change.apply(&mut environment);
            variables.insert(change.variable.clone(), environment.get(&change.variable).cloned());
        }
        if kind == Tasks::Daemons {
            self.tree.add(start.pid, Place::Launcher(OWN));
            return Answer { variables, ..Answer::default() };
        }
        // Without word from its srun there is no launch to file a daemon's ranks under, and it is no rank itself.
        if self.reports[OWN].step.setups[setup].program.kind == Kind::Daemon {
            return Answer { variables, ..Answer::default() };
        }
        let told = rank_of(&start.environment)
            .map(|(rank, _)| rank)
            .filter(|_| kind == Tasks::RunRank && self.reports[OWN].step.header.launch.pmi.is_none());
        let number =
            told.or_else(|| start.environment.get("SLURM_PROCID")?.parse().ok()).unwrap_or(start.component_task);
        let mut rank = Rank::new(number, setup, start.pid);
        rank.marks.extend(
            start.environment.get_key_value(INSIDE_VARIABLE).map(|(name, value)| (name.clone(), value.clone())),
        );
        if self.config.capture || kind == Tasks::BatchScript {
            rank.files.clone_from(&start.output_files);
        }
        let id = RankId { report: OWN, index: self.reports[OWN].add_rank(rank) };
        self.tasks.insert(start.task, id);
        if kind != Tasks::RunRank {
            self.follow_rank(id, start.pid);
        }
        Answer { refuse, variables, capture: self.config.capture, ..Answer::default() }
    }
}
