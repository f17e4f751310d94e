//! Modules and environment variables that changed.

use std::collections::BTreeSet;

use mpi_check_model::record::{Record, Setup};

use super::difference::{Aspect, Difference};

const MODULES: &str = "LOADEDMODULES";
/// How the names start that a scheduler or launcher sets for each job, node or rank.
const SET_FOR_EACH_JOB: [&str; 24] = [
    "SLURM",
    "PMI_",
    "PMIX_NAMESPACE",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "OMPI_COMM_WORLD_",
    "OMPI_MCA_orte_",
    "OMPI_MCA_ess",
    "OMPI_MCA_initial_wdir",
    "OMPI_MCA_num_procs",
    "OMPI_MCA_cpu_type",
    "OMPI_MCA_mpi_oversubscribe",
    "OMPI_MCA_shmem_RUNTIME_QUERY",
    "PRTE_MCA_prte_",
    "PRTE_MCA_ess",
    "MPI_LOCAL",
    "MPIR_CVAR_CH3_INTERFACE_HOSTNAME",
    "MPICH_INTERFACE_HOSTNAME",
    "I_MPI_HYDRA_TOPOLIB",
    "I_MPI_PIN_MAPPING",
    "I_MPI_PIN_UNIT",
    "I_MPI_MPIRUN",
    "NCCL_COMM_ID",
    "FI_CXI_DEFAULT_VNI",
];
/// These choose files, and the files are compared themselves.
const SEARCH_PATHS: [&str; 6] = ["PATH", "LD_LIBRARY_PATH", "LD_RUN_PATH", "CONDA_PREFIX", "SPACK_ENV", "MPI_HOME"];

pub fn compare(old: (&Record, &Setup), new: (&Record, &Setup)) -> Vec<Difference> {
    let (before, after) = (&old.1.environment, &new.1.environment);
    if before.is_empty() || after.is_empty() {
        return Vec::new();
    }
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    // Each launcher sets dozens of its own, and the change of launcher is told.
    let launcher = |step: &Record| step.header.launch.launcher.as_ref().map(|launcher| launcher.path.clone());
    let changed = |name: &String| {
        let difference =
            Difference::of(Aspect::Environment, name, before.get(name).cloned(), after.get(name).cloned())?;
        let is_minor = SEARCH_PATHS.contains(&name.as_str()) || launcher(old.0) != launcher(new.0);
        (!varies(name, old) && !varies(name, new)).then(|| if is_minor { difference.minor() } else { difference })
    };
    let is_users = |name: &&String| *name != MODULES && !SET_FOR_EACH_JOB.iter().any(|start| name.starts_with(start));
    modules(old.1, new.1).into_iter().chain(names.into_iter().filter(is_users).filter_map(changed)).collect()
}

/// Whether a variable holds the job's ID or a node's name, or differs between the step's own ranks.
fn varies(name: &str, (step, setup): (&Record, &Setup)) -> bool {
    let Some(value) = setup.environment.get(name) else { return false };
    let words: BTreeSet<&str> = value.split(['/', '.', ':', ',', '_', ' ']).chain(value.split('-')).collect();
    let is_long = |id: &&String| id.len() > 3 || *id != value;
    let names_job = [&step.header.key.job].into_iter().filter(is_long).any(|id| words.contains(id.as_str()));
    let mut alike = step.setups.iter().filter(|other| other.basis == setup.basis && other.program == setup.program);
    names_job
        || step.nodes.iter().any(|node| words.contains(node.name.as_str()))
        || alike.any(|other| other.environment.get(name).is_some_and(|theirs| theirs != value))
}

fn modules(before: &Setup, after: &Setup) -> Vec<Difference> {
    fn loaded(setup: &Setup) -> BTreeSet<&str> {
        setup.environment.get(MODULES).into_iter().flat_map(|list| list.split_terminator(':')).collect()
    }
    fn name(module: &str) -> &str {
        module.rsplit_once('/').map_or(module, |(name, _)| name)
    }
    let (before, after) = (loaded(before), loaded(after));
    let names: BTreeSet<&str> = before.symmetric_difference(&after).map(|module| name(module)).collect();
    let changed = |wanted: &str| {
        let only = |these: &BTreeSet<&str>, those| {
            these.difference(those).find(|module| name(module) == wanted).map(|module| module.to_string())
        };
        let (then, now) = (only(&before, &after), only(&after, &before));
        let summary = match (&then, &now) {
            (Some(then), Some(now)) => format!("module {then} became {now}"),
            (Some(then), None) => format!("module {then} is no longer loaded"),
            (None, now) => format!("module {} is newly loaded", now.as_ref()?),
        };
        Some(Difference::of(Aspect::Module, wanted, then, now)?.saying(summary))
    };
    names.into_iter().filter_map(changed).collect()
}
