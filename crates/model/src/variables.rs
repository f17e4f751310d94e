//! The variables that a record may keep.

use crate::Environment;

const NAMES: [&str; 22] = [
    "PATH",
    "LOADEDMODULES",
    "CONDA_PREFIX",
    "VIRTUAL_ENV",
    "PYTHONPATH",
    "SPACK_ENV",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "SLURMD_NODENAME",
    "SLURM_MPI_TYPE",
    "SLURM_OVERLAP",
    "SLURM_JOB_ID",
    "SLURM_TASKS_PER_NODE",
    "SLURM_JOB_CPUS_PER_NODE",
    "PMI_SIZE",
    "PMIX_NAMESPACE",
    "OMPI_COMM_WORLD_SIZE",
    "OPAL_PREFIX",
];
const STARTS: [&str; 21] = [
    "LD_",
    "OMPI_MCA_",
    "PRTE_MCA_",
    "PMIX_MCA_",
    "I_MPI_",
    "HYDRA_",
    "MPICH_",
    "MPIR_CVAR_",
    "MV2_",
    "MVP_",
    "MPI_",
    "MPI4PY_",
    "JULIA_MPI",
    "UCX_",
    "FI_",
    "PSM",
    "NCCL_",
    "RCCL_",
    "GLOO_",
    "TORCH_NCCL_",
    "OMP_",
];
/// Secrets and credentials that launchers hand down, and what they set anew for each launch or rank.
const EXCLUDED_PARTS: [&str; 16] = [
    "SECRET",
    "TOKEN",
    "PASSW",
    "KEY",
    "CRED",
    "AUTH",
    "UUID",
    "PRECONDITION",
    "_URI",
    "_ESS_",
    "SESSION_DIR",
    "RANK",
    "CONTROL_FD",
    "I_MPI_INFO_",
    "I_MPI_PIN_INFO",
    "_BOUND_AT_LAUNCH",
];

/// Whether a variable bears on how MPI programs load and start, and holds no secret. Only these are recorded.
pub fn is_relevant(variable: &str) -> bool {
    let is_excluded = || EXCLUDED_PARTS.iter().any(|part| variable.to_ascii_uppercase().contains(part));
    NAMES.contains(&variable) || (STARTS.iter().any(|start| variable.starts_with(start)) && !is_excluded())
}

/// The variables that a record keeps. The node's name would make every node's setup a different one.
pub fn recordable(environment: &Environment) -> Environment {
    let kept = environment.iter().filter(|(name, _)| is_relevant(name));
    kept.map(|(name, value)| {
        (name.clone(), if name == "SLURMD_NODENAME" { "(the node)".into() } else { value.clone() })
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_stay_out() {
        assert!(["LD_PRELOAD", "I_MPI_PMI_LIBRARY", "OMPI_MCA_btl", "LOADEDMODULES"].into_iter().all(is_relevant));
        let secrets =
            ["PMI_SHARED_SECRET", "OMPI_MCA_orte_precondition_transports", "FI_PSM2_UUID", "AWS_SECRET", "HOME"];
        assert!(!secrets.into_iter().any(is_relevant));
    }
}
