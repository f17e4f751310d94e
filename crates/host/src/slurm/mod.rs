//! What we learn from Slurm's files and commands.

pub mod conf;
pub mod plugstack;
pub mod pmi;

mod control;

use std::ops::RangeInclusive;

use mpi_check_model::{Environment, INSIDE_VARIABLE, SLURMS_VARIABLES};

pub use control::Slurm;

/// What Slurm's commands get of an environment. The plugin leaves those commands alone.
pub fn variables(environment: &Environment) -> Environment {
    let names = SLURMS_VARIABLES.into_iter().chain(["SLURM_JWT"]);
    let kept = names.filter_map(|name| Some((name.to_owned(), environment.get(name)?.clone())));
    kept.chain([(INSIDE_VARIABLE.to_owned(), "1".to_owned())]).collect()
}

pub fn cluster_name(environment: &Environment) -> Option<String> {
    conf::SlurmConf::find(environment)?.get("ClusterName").map(str::to_lowercase)
}

/// The ports on which nodes can reach an srun, where a firewall leaves only those. Port 0 stands for any.
pub fn srun_ports(environment: &Environment) -> RangeInclusive<u16> {
    let named = || {
        let conf = conf::SlurmConf::find(environment)?;
        let (first, last) = conf.get("SrunPortRange")?.split_once('-')?;
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    named().unwrap_or(0..=0)
}

/// Whether the site runs a script in each task that may still change its environment.
pub fn has_task_prolog(environment: &Environment) -> bool {
    conf::SlurmConf::find(environment).is_some_and(|conf| conf.get("TaskProlog").is_some())
}

/// The config that the plugin is given, so that commands look for records where it puts them.
pub fn plugin_config() -> Option<std::path::PathBuf> {
    let environment = crate::process::own_environment();
    plugstack::find(&plugstack::file(&environment)?)?.config.filter(|config| config.exists())
}
