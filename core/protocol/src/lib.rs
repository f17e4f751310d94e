//! What the plugin and the command agree on. It is a crate of its own so that the plugin, which runs as
//! root, links nothing else of the core.
#![forbid(unsafe_code)]

mod mode;

pub use mode::{Choice, Mode, UnknownMode};

/// Where the config is unless `config=FILE` or `MPI_CHECK_CONFIG` names another.
pub const DEFAULT_CONFIG: &str = "/etc/mpi-check/config.toml";

/// The exit status of a refused launch: `EX_CONFIG` of `sysexits.h`.
pub const REFUSED: u8 = 78;
