//! The `--mpi` that a launch should have had.

use mpi_check_model::launch::{Launch, Placement};
use mpi_check_model::program::{Fit, MpiStack, unversioned};

use super::srun::SrunLine;

/// The value of `--mpi` that suits every MPI of the launch and that this Slurm has.
pub fn best_pmi(launch: &Launch, placements: &[Placement]) -> Option<String> {
    let starters = placements.iter().map(|placed| placed.program).filter(|program| program.starts_mpi);
    let stacks: Vec<&MpiStack> = starters.filter_map(|program| program.mpi.as_ref()).collect();
    let suits = |pmi: &&String| stacks.iter().all(|mpi| matches!(mpi.fit(pmi), Fit::Works | Fit::Uneven));
    stacks.first()?.pmi.iter().filter(suits).find_map(|pmi| match &launch.pmi_available {
        Some(types) if !types.contains(pmi) => types.iter().rfind(|offered| unversioned(offered) == pmi).cloned(),
        _ => Some(pmi.clone()),
    })
}

pub fn line_with_pmi(launch: &Launch, pmi: &str) -> Option<Vec<String>> {
    let line = SrunLine::parse(&launch.line, launch.command_index).ok()?;
    (!line.components.is_empty()).then(|| line.with_pmi(pmi))
}
