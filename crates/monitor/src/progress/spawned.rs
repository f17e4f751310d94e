//! Finds processes of `MPI_Comm_spawn`, which talk to a step's ranks without being among them.

use mpi_check_host::process;
use mpi_check_model::Environment;

fn is_spawned(variables: &Environment) -> bool {
    variables.contains_key("OMPI_PARENT_PORT") || variables.get("PMI_SPAWNED").is_some_and(|value| value != "0")
}

/// Whether this node has one in the same job as the process `rank`.
pub fn has_spawned_process(rank: u32) -> bool {
    let Some(rank) = process::open(rank) else { return false };
    let (user, job) = (rank.uid().ok(), process::environment(&rank).remove("SLURM_JOB_ID"));
    let all = procfs::process::all_processes().into_iter().flatten().flatten();
    let mut environments = all.filter(|other| other.uid().ok() == user).map(|other| process::environment(&other));
    environments.any(|variables| is_spawned(&variables) && variables.get("SLURM_JOB_ID") == job.as_ref())
}
