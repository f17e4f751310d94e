//! What we learn from Slurm's files and commands.

pub mod conf;
pub mod plugstack;
pub mod pmi;

mod control;

pub use control::Slurm;
use mpi_check_core::Environment;

/// Whether the site runs a script in each task that may still change its environment.
pub fn has_task_prolog(environment: &Environment) -> bool {
    conf::SlurmConf::find(environment).is_some_and(|conf| conf.get("TaskProlog").is_some())
}

/// The config that the plugin is given, so that commands look for records where it puts them.
pub fn plugin_config() -> Option<std::path::PathBuf> {
    let environment = crate::process::lossy_environment(std::env::vars_os());
    plugstack::find(&plugstack::file(&environment)?)?.config.filter(|config| config.exists())
}
