//! What all commands share.

use std::cell::Cell;
use std::path::PathBuf;

use mpi_check_host::slurm;
use mpi_check_model::config::Config;
use mpi_check_monitor::jobs::Jobs;

/// The exit status of `check` and `doctor` on a certain problem.
pub const FOUND_PROBLEM: u8 = 1;
pub const COULD_NOT_ANSWER: u8 = 2;

/// What every command is given besides its own arguments.
pub struct Context {
    pub json: bool,
    pub config: Config,
    /// Whose jobs are meant.
    pub user: Cell<u32>,
}

impl Context {
    pub fn jobs(&self) -> anyhow::Result<Jobs> {
        Jobs::of_user(&self.config, self.user.get())
    }
}

/// `None` stands for the default file.
pub fn config_file() -> Option<PathBuf> {
    std::env::var_os("MPI_CHECK_CONFIG")
        .filter(|name| !name.is_empty())
        .map(PathBuf::from)
        .or_else(slurm::plugin_config)
}
