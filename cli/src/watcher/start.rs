//! Answers each task before its program starts: the node's check, the site's environment, and the repair.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use mpi_check_core::Environment;
use mpi_check_core::diagnose::Observation;
use mpi_check_core::inspect::command::{Task, rank_of};
use mpi_check_core::inspect::{Fault, Kind, Program, may_be_mpi};
use mpi_check_core::launch::rules::{self, Change, Operation, Situation};
use mpi_check_core::launch::{self, Basis, Launch, Placement, Prepared, multi_prog, recordable};
use mpi_check_core::rankset::RankSet;
use mpi_check_core::record::{Setup, Step};
use mpi_check_protocol::{Answer, INSIDE_VARIABLE, Mode, TICKET_VARIABLE, TaskStart, View};

use super::assignment::Assignment;
use super::courier::Courier;
use super::report::{Rank, RankId, SOON};
use super::tree::Place;
use super::{OWN, Watcher};
use crate::slurm;
use crate::ticket::{Tasks, Ticket};

/// How long a refusal waits for the store. One that cannot be recorded cannot be explained, so it is not made.
const REFUSAL_DEADLINE: Duration = Duration::from_secs(3);

/// The answer for all tasks that run one command in the same surroundings.
pub struct Plan {
    command: Vec<String>,
    surroundings: (String, Environment),
    setup: usize,
    changes: Vec<Change>,
    refuse: bool,
}

impl Watcher<'_> {
    /// The inspector remembers what it has read, so the tasks then wait only for what differs.
    pub(super) fn read_ahead(&mut self, ticket: &[u8]) {
        let Ok(Ticket { expected: Some((program, library)), .. }) = serde_json::from_slice(ticket) else { return };
        let folder = library.rsplit_once('/').map(|(folder, _)| ("LD_LIBRARY_PATH".to_owned(), folder.to_owned()));
        self.inspector.predict(&[program], &folder.into_iter().collect(), Path::new("/"));
    }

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
            .filter(|_| kind == Tasks::RunRank && self.reports[OWN].step.launch.pmi.is_none());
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

    /// The index of the task's plan, made now if it is the first of its kind.
    fn plan_for(&mut self, start: &TaskStart) -> usize {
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
        let (mut prepared, basis) = self.predict(start.view, &task);
        let Assignment { mode, supervised, ref ticket, .. } = self.assignment;
        let report = &mut self.reports[OWN];
        if mode == Mode::Fix {
            let repair = launch::repair(&report.step.launch, &[placement(&prepared, basis)]);
            for (variable, value) in
                repair.into_iter().filter(|repair| repair.line.is_none()).flat_map(|repair| repair.variables)
            {
                let change = Change { rule: None, operation: Operation::Set, variable, value: Some(value) };
                change.apply(&mut prepared.environment);
                prepared.changes.push(change);
            }
        }
        let problems = launch::judge(&report.step.launch, &[placement(&prepared, basis)]);
        report.wanted |= lacks_its_mpi(&prepared.program) || may_strand_others(&report.step.launch, &problems);
        let Prepared { program, changes, environment } = prepared;
        let setup = Setup {
            program,
            basis,
            directory: start.directory.clone(),
            environment: recordable(&environment),
            injected: changes.clone(),
            ..Setup::default()
        };
        let setup = report.add_setup(setup);
        if !problems.is_empty() {
            report.write_within(SOON);
        }
        // Without a supervisor nobody would say why, or end the other nodes' tasks.
        let may_refuse =
            mode.enforces() && supervised && report.wanted && basis == Basis::Node && ticket.kind != Tasks::Daemons;
        let refuse = may_refuse && problems.iter().any(Observation::is_fatal) && self.record_refusal();
        Plan { command: task.command, surroundings, setup, changes, refuse }
    }

    fn predict(&mut self, view: View, task: &Task) -> (Prepared, Basis) {
        let pmi = self.reports[OWN].step.launch.pmi.clone();
        let partition = task.environment.get("SLURM_JOB_PARTITION").map(String::as_str);
        let own = View::of("self");
        if self.assignment.ticket.kind == Tasks::BatchScript || view.root != own.root {
            // Our files say nothing of what a container holds; the running process will.
            let mut environment = task.environment.clone();
            let situation = Situation { mpi: None, pmi: pmi.as_deref(), partition };
            let changes = if self.assignment.ticket.kind == Tasks::BatchScript {
                Vec::new()
            } else {
                rules::apply(&self.config.env, situation, &mut environment)
            };
            let name = task.command.first().filter(|_| self.assignment.ticket.kind != Tasks::BatchScript).cloned();
            let program = Program { name: name.unwrap_or_else(|| "the batch script".into()), ..Program::default() };
            return (Prepared { program, changes, environment }, Basis::NodeUnsure);
        }
        let prepared = launch::prepare(&mut self.inspector, &self.config.env, task, pmi.as_deref(), partition);
        let has_findings = prepared.program.mpi.is_some() || !prepared.program.faults.is_empty();
        let is_garbled = task
            .command
            .iter()
            .chain(recordable(&task.environment).values())
            .any(|text| text.contains(char::REPLACEMENT_CHARACTER));
        let has_prolog = || self.assignment.ticket.task_prolog || slurm::has_task_prolog(&task.environment);
        let may_change = self.assignment.ticket.kind != Tasks::RunRank
            && has_findings
            && (view.mounts != own.mounts || has_prolog());
        (prepared, if may_change || is_garbled { Basis::NodeUnsure } else { Basis::Node })
    }

    fn record_refusal(&mut self) -> bool {
        let report = &mut self.reports[OWN];
        let (probe, writer) = (Step::new(report.step.key.clone(), report.step.started), report.writer.clone());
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
