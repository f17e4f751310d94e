//! The node's check of a command, and what follows for the tasks that run it: their environment, or a refusal.

use std::mem;
use std::path::Path;
use std::time::{Duration, Instant};

use mpi_check_analysis::inspect::command::Task;
use mpi_check_analysis::inspect::may_be_mpi;
use mpi_check_analysis::launch;
use mpi_check_analysis::launch::{Prepared, multi_prog};
use mpi_check_host::slurm;
use mpi_check_model::launch::{Basis, Launch, Placement};
use mpi_check_model::observation::Observation;
use mpi_check_model::program::{Fault, Program};
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::{Record, Setup};
use mpi_check_model::rules::{Change, Operation, Situation};
use mpi_check_model::variables::recordable;
use mpi_check_model::{Environment, rules};
use mpi_check_protocol::{Mode, TaskStart, View};

use super::assignment::Assignment;
use super::courier::Courier;
use super::report::SOON;
use super::{OWN, Watcher};
use crate::ticket::Tasks;

/// How long a refusal waits for the store. One that cannot be recorded cannot be explained, so it is not made.
const REFUSAL_DEADLINE: Duration = Duration::from_secs(3);

/// By then the ranks have loaded their libraries, so the check finds those in memory and takes no CPU from the loader.
const POSTPONEMENT: Duration = Duration::from_millis(100);

/// The answer for all tasks that run one command in the same surroundings.
pub struct Plan {
    command: Vec<String>,
    surroundings: (String, Environment),
    pub setup: usize,
    pub changes: Vec<Change>,
    pub refuse: bool,
}

/// A check that its tasks did not wait for. Until it is made, their setup holds only the program's path.
pub struct Postponed {
    due: Instant,
    setup: usize,
    view: View,
    task: Task,
}

impl Watcher<'_> {
    /// The index of the task's plan, made now if it is the first of its kind.
    pub(super) fn plan_for(&mut self, start: &TaskStart) -> usize {
        let command = match start.command.as_slice() {
            [_file, text, extra @ ..] if self.assignment.ticket.several_programs && text.contains('\n') => {
                multi_prog::command_of(text, start.component_task, extra).unwrap_or_default()
            }
            command => command.to_vec(),
        };
        let surroundings = (start.directory.clone(), recordable(&start.environment));
        let known = self.plans.iter().position(|plan| plan.command == command && plan.surroundings == surroundings);
        known.unwrap_or_else(|| {
            let plan = self.make_plan(start, command, surroundings);
            self.plans.push(plan);
            self.plans.len() - 1
        })
    }

    fn make_plan(&mut self, start: &TaskStart, command: Vec<String>, surroundings: (String, Environment)) -> Plan {
        let task = Task { command, environment: start.environment.clone(), directory: start.directory.clone().into() };
        let (setup, refuse) = match self.stand_in(start.view, &task) {
            Some(stand_in) => {
                let setup = self.reports[OWN].add_setup(stand_in);
                self.postponed.push(Postponed {
                    due: Instant::now() + POSTPONEMENT,
                    setup,
                    view: start.view,
                    task: task.clone(),
                });
                (setup, false)
            }
            None => {
                let (setup, is_fatal) = self.check(start.view, &task);
                let setup = self.reports[OWN].add_setup(setup);
                (setup, is_fatal && self.may_refuse() && self.record_refusal())
            }
        };
        let changes = self.reports[OWN].step.setups[setup].injected.clone();
        Plan { command: task.command, surroundings, setup, changes, refuse }
    }

    /// A check that can neither refuse a task nor change it holds nobody up, if we know which process to follow.
    fn stand_in(&self, view: View, task: &Task) -> Option<Setup> {
        let Assignment { mode, ref ticket, .. } = self.assignment;
        let can_wait = mode == Mode::Warn && !launch::depends_on_mpi(&self.config.env) && !is_contained(view);
        let path = ticket.program.clone().filter(|_| can_wait)?;
        let mut prepared = self.without_inspection(task);
        (prepared.program.path, prepared.program.starts_mpi) = (Some(path), true);
        Some(setup_of(prepared, Basis::NodeUnsure, task))
    }

    pub(super) fn next_check(&self) -> Option<Instant> {
        self.postponed.first().map(|check| check.due)
    }

    /// When one is due, and at the latest before a setup is written.
    pub(super) fn make_postponed_checks(&mut self) {
        for Postponed { setup: index, view, task, .. } in mem::take(&mut self.postponed) {
            let (setup, _) = self.check(view, &task);
            let report = &mut self.reports[OWN];
            // Its file may have been removed since it started.
            let has_run = report.ranks.iter().any(|rank| rank.setup == index && rank.mpi_pid.is_some());
            if !has_run || !setup.program.faults.contains(&Fault::NoProgram) {
                let stand_in = &mut report.step.setups[index];
                *stand_in = Setup { limits: mem::take(&mut stand_in.limits), ..setup };
            }
        }
    }

    /// The task's setup, and whether it is certain to fail.
    fn check(&mut self, view: View, task: &Task) -> (Setup, bool) {
        let (mut prepared, basis) = self.predict(view, task);
        let report = &mut self.reports[OWN];
        if self.assignment.mode == Mode::Fix {
            let repair = launch::repair(&report.step.header.launch, &[placement(&prepared, basis)]);
            for (variable, value) in
                repair.into_iter().filter(|repair| repair.line.is_none()).flat_map(|repair| repair.variables)
            {
                let change = Change { rule: None, operation: Operation::Set, variable, value: Some(value) };
                change.apply(&mut prepared.environment);
                prepared.changes.push(change);
            }
        }
        let problems = launch::judge(&report.step.header.launch, &[placement(&prepared, basis)]);
        report.wanted |= lacks_its_mpi(&prepared.program) || may_strand_others(&report.step.header.launch, &problems);
        if !problems.is_empty() {
            report.write_within(SOON);
        }
        (setup_of(prepared, basis, task), basis == Basis::Node && problems.iter().any(Observation::is_fatal))
    }

    fn predict(&mut self, view: View, task: &Task) -> (Prepared, Basis) {
        if self.assignment.ticket.kind == Tasks::BatchScript {
            let program = Program { name: "the batch script".into(), ..Program::default() };
            return (
                Prepared { program, changes: Vec::new(), environment: task.environment.clone() },
                Basis::NodeUnsure,
            );
        }
        if is_contained(view) {
            // Our files say nothing of what a container holds; the running process will.
            return (self.without_inspection(task), Basis::NodeUnsure);
        }
        let pmi = self.reports[OWN].step.header.launch.pmi.as_deref();
        let prepared = launch::prepare(&mut self.inspector, &self.config.env, task, pmi, partition_of(task));
        let has_findings = prepared.program.mpi.is_some() || !prepared.program.faults.is_empty();
        let is_garbled = task
            .command
            .iter()
            .chain(recordable(&task.environment).values())
            .any(|text| text.contains(char::REPLACEMENT_CHARACTER));
        let has_prolog = || self.assignment.ticket.task_prolog || slurm::has_task_prolog(&task.environment);
        let may_change = self.assignment.ticket.kind != Tasks::RunRank
            && has_findings
            && (view.mounts != View::of("self").mounts || has_prolog());
        (prepared, if may_change || is_garbled { Basis::NodeUnsure } else { Basis::Node })
    }

    /// With the rules that name no MPI.
    fn without_inspection(&self, task: &Task) -> Prepared {
        let (pmi, mut environment) = (self.reports[OWN].step.header.launch.pmi.as_deref(), task.environment.clone());
        let situation = Situation { mpi: None, pmi, partition: partition_of(task) };
        let changes = rules::apply(&self.config.env, situation, &mut environment);
        let program = Program { name: task.command.first().cloned().unwrap_or_default(), ..Program::default() };
        Prepared { program, changes, environment }
    }

    /// Without a supervisor nobody would say why, or end the other nodes' tasks.
    fn may_refuse(&self) -> bool {
        let Assignment { mode, supervised, ref ticket, .. } = self.assignment;
        mode.enforces() && supervised && self.reports[OWN].wanted && ticket.kind != Tasks::Daemons
    }

    fn record_refusal(&mut self) -> bool {
        let report = &mut self.reports[OWN];
        let (probe, writer) =
            (Record::new(report.step.header.key.clone(), report.step.header.started), report.writer.clone());
        report.version += 1;
        report.courier = Courier::default();
        let version = report.version;
        let written = self
            .scribe
            .ask(Instant::now() + REFUSAL_DEADLINE, move |store| store.write_part(&probe, &writer, version).is_ok());
        report.node.refused |= written == Some(true);
        report.node.refused
    }
}

fn is_contained(view: View) -> bool {
    view.root != View::of("self").root
}

fn partition_of(task: &Task) -> Option<&str> {
    task.environment.get("SLURM_JOB_PARTITION").map(String::as_str)
}

fn setup_of(prepared: Prepared, basis: Basis, task: &Task) -> Setup {
    Setup {
        program: prepared.program,
        basis,
        directory: task.directory.to_string_lossy().into_owned(),
        environment: recordable(&prepared.environment),
        injected: prepared.changes,
        ..Setup::default()
    }
}

fn placement(prepared: &Prepared, basis: Basis) -> Placement<'_> {
    Placement {
        program: &prepared.program,
        basis,
        environment: &prepared.environment,
        ranks: RankSet::default(),
        nodes: Vec::new(),
    }
}

fn lacks_its_mpi(program: &Program) -> bool {
    program
        .faults
        .iter()
        .any(|fault| matches!(fault, Fault::NoLibrary { library, .. } if may_be_mpi(Path::new(library))))
}

/// A node that cannot start the program cannot tell whether it uses MPI, but under a PMI the others may wait for it.
fn may_strand_others(launch: &Launch, problems: &[Observation]) -> bool {
    let offers_pmi = launch.pmi.as_ref().is_some_and(|pmi| pmi != "none");
    offers_pmi && launch.nodes > Some(1) && problems.iter().any(Observation::is_fatal)
}
