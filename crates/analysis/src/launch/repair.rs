//! What `fix` changes to make a launch work.

use mpi_check_model::Environment;
use mpi_check_model::launch::{Basis, Launch, Placement};
use mpi_check_model::program::{Fit, MpiStack, unversioned};
use mpi_check_model::verdict::Confidence;

use super::judge::{code, judge};
use super::srun::SrunLine;

/// What `fix` changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Repair {
    /// The whole line to run instead, if it changes.
    pub line: Option<Vec<String>>,
    /// What the tasks need in their environment under the repaired line.
    pub variables: Environment,
    /// One line that says what changed and why.
    pub summary: String,
}

/// `None` if nothing needs repair or no repair exists.
pub fn repair(launch: &Launch, placements: &[Placement]) -> Option<Repair> {
    let placements: Vec<Placement> =
        placements.iter().filter(|placed| placed.basis != Basis::Observed).cloned().collect();
    let problems = judge(launch, &placements);
    let has = |code: &str| problems.iter().any(|seen| seen.code == code && seen.confidence > Confidence::Possible);
    let program = placements.iter().map(|placed| placed.program).find(|program| program.starts_mpi)?;
    let mpi = program.mpi.as_ref()?;
    let uses = format!("{} uses {}", program.name, mpi.title());
    let mut repaired = launch.clone();
    let (mut line, mut variables) = (None, Environment::new());
    let mut changes = Vec::new();
    if has(code::RANKS_ALONE) || has(code::PMI_UNSUPPORTED) {
        // With one task nobody means a farm, and the library only needs something to talk to.
        if launch.is_farm() && launch.has_several_tasks() {
            return None;
        }
        let pmi = best_pmi(launch, &placements)?;
        line = Some(line_with_pmi(launch, &pmi)?);
        changes.push(format!("added --mpi={pmi}"));
        repaired.pmi = Some(pmi);
    } else if has(code::PMI_LEAK) && launch.launcher.is_some() {
        variables.insert("SLURM_MPI_TYPE".into(), "none".into());
    } else if !has(code::UNEVEN_LAYOUT) {
        return None;
    }
    let cure = mpi.cure.as_ref().filter(|cure| repaired.pmi.as_ref() == Some(&cure.pmi));
    variables.extend(cure.and_then(|cure| Some((cure.variable.clone(), cure.value.clone()?))));
    changes.extend(variables.iter().map(|(variable, value)| format!("set {variable}={value}")));
    let is_enough = judge(&repaired, &placements).iter().all(|seen| !seen.is_fatal() || seen.code == code::PMI_LEAK);
    let summary = format!("{}, because {uses}", changes.join(" and "));
    (is_enough && !changes.is_empty()).then_some(Repair { line, variables, summary })
}

/// The value of `--mpi` that suits every MPI of the launch and that this Slurm has.
pub(super) fn best_pmi(launch: &Launch, placements: &[Placement]) -> Option<String> {
    let starters = placements.iter().map(|placed| placed.program).filter(|program| program.starts_mpi);
    let stacks: Vec<&MpiStack> = starters.filter_map(|program| program.mpi.as_ref()).collect();
    let suits = |pmi: &&String| stacks.iter().all(|mpi| matches!(mpi.fit(pmi), Fit::Works | Fit::Uneven));
    stacks.first()?.pmi.iter().filter(suits).find_map(|pmi| match &launch.pmi_available {
        Some(types) if !types.contains(pmi) => types.iter().rfind(|offered| unversioned(offered) == pmi).cloned(),
        _ => Some(pmi.clone()),
    })
}

pub(super) fn line_with_pmi(launch: &Launch, pmi: &str) -> Option<Vec<String>> {
    let line = SrunLine::parse(&launch.line, launch.command_index).ok()?;
    (!line.components.is_empty()).then(|| line.with_pmi(pmi))
}
