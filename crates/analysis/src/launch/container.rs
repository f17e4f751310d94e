//! Whether Slurm or a plugin of it will start the tasks in a container or image, where the host's files say nothing.

use mpi_check_model::Environment;

/// Of Slurm, pyxis, the Singularity plugin and uenv.
const VARIABLES: [&str; 8] = [
    "SLURM_CONTAINER",
    "SLURM_CONTAINER_ID",
    "SRUN_CONTAINER",
    "SRUN_CONTAINER_ID",
    "PYXIS_CONTAINER_IMAGE",
    "PYXIS_CONTAINER_NAME",
    "SLURM_SINGULARITY_CONTAINER",
    "SLURM_UENV",
];
/// Slurm hands each option of a plugin down in a variable: this, the plugin's name, `_` and the option's name.
const PLUGIN_OPTION: &str = "_SLURM_SPANK_OPTION_";
/// Parts of the names of such options: those of Slurm and pyxis, which may be cut short, Shifter, uenv and EDF.
const OPTION_WORDS: [&str; 4] = ["conta", "image", "uenv", "environment"];

/// Going by the environment of `srun` or of a task.
pub fn enters_container(environment: &Environment) -> bool {
    environment.iter().filter(|(_, value)| !value.is_empty()).any(|(name, value)| {
        VARIABLES.contains(&name.as_str())
            || (["SRUN_RUNTIME", "SLURM_RUNTIME"].contains(&name.as_str()) && is_foreign_runtime(value))
            || name.split_once(PLUGIN_OPTION).is_some_and(|(_, option)| names_container(option))
    })
}

pub(super) fn is_container_option(word: &str) -> bool {
    word.strip_prefix("--").and_then(|option| option.split('=').next()).is_some_and(names_container)
}

/// A value of `--runtime`. Slurm's own two start a container only with `--container`; another may always do so.
pub(super) fn is_foreign_runtime(name: &str) -> bool {
    !["none", "oci"].contains(&name.trim_start_matches("runtime/"))
}

fn names_container(option: &str) -> bool {
    OPTION_WORDS.iter().any(|word| option.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_container_counts() {
        let enters = |name: &str, value: &str| enters_container(&[(name.into(), value.into())].into());
        assert!(enters("PYXIS_CONTAINER_IMAGE", "a") && enters("_SLURM_SPANK_OPTION_pyxis_container_name", "a"));
        assert!(!enters("PYXIS_CONTAINER_IMAGE", "") && !enters("PYXIS_CONTAINER_MOUNTS", "a"));
        assert!(!enters("_SLURM_SPANK_OPTION_mpi_check_mpi_check", "strict"));
        assert!(["--container=a", "--conta", "--singularity-container=a"].into_iter().all(is_container_option));
        assert!(!["--job-name=image", "--contiguous", "image"].into_iter().any(is_container_option));
    }
}
