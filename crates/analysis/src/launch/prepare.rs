//! A task as it will start, once the site's rules have changed its environment.

use mpi_check_model::program::{Kind, Program};
use mpi_check_model::rules::{Change, Rule, Situation};
use mpi_check_model::variables::is_relevant;
use mpi_check_model::{Environment, rules};

use crate::inspect::Inspector;
use crate::inspect::command::Task;

#[derive(Clone, Debug)]
pub struct Prepared {
    pub program: Program,
    pub changes: Vec<Change>,
    pub environment: Environment,
}

/// Rules choose libraries and libraries choose rules. So the rules that name no MPI decide which MPI the others see.
pub fn prepare(
    inspector: &mut Inspector,
    rules: &[Rule],
    task: &Task,
    pmi: Option<&str>,
    partition: Option<&str>,
) -> Prepared {
    let apply = |mpi| {
        let mut environment = task.environment.clone();
        (rules::apply(rules, Situation { mpi, pmi, partition }, &mut environment), environment)
    };
    let (_, general) = apply(None);
    let first = inspector.predict(&task.command, &general, &task.directory);
    // A daemon's MPI is only a guess at that of the ranks which it will start.
    let (changes, environment) = apply(first.mpi.as_ref().filter(|_| first.kind != Kind::Daemon));
    let matters = |change: &Change| {
        is_relevant(&change.variable) && general.get(&change.variable) != environment.get(&change.variable)
    };
    let program = if changes.iter().any(matters) {
        inspector.predict(&task.command, &environment, &task.directory)
    } else {
        first
    };
    Prepared { program, changes, environment }
}

/// Whether a rule can change a task that has no MPI.
pub fn concerns_any_task(rules: &[Rule]) -> bool {
    !rules.iter().all(names_an_mpi)
}

/// Whether a task's environment is known only once its program has been inspected.
pub fn depends_on_mpi(rules: &[Rule]) -> bool {
    rules.iter().any(names_an_mpi)
}

fn names_an_mpi(rule: &Rule) -> bool {
    rule.when.family.is_some() || rule.when.version.is_some()
}

/// Whether the partition can decide which libraries a task gets, or how they start.
pub fn depends_on_partition(rules: &[Rule]) -> bool {
    let steers =
        |variable: &str| ["PATH", "LD_", "I_MPI_PMI", "OMPI_MCA_mca_"].iter().any(|start| variable.starts_with(start));
    rules.iter().any(|rule| rule.when.partition.is_some() && rule.changes(0).any(|change| steers(&change.variable)))
}
