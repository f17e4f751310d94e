//! Reads the site's config.

use std::path::Path;
use std::{fs, io};

use mpi_check_model::DEFAULT_CONFIG;
use mpi_check_model::config::{Config, ConfigError};

/// Reads the file that was named, or else the default one, which need not exist.
pub fn load(named: Option<&Path>) -> Result<Config, ConfigError> {
    let file = named.unwrap_or(Path::new(DEFAULT_CONFIG));
    match fs::read_to_string(file) {
        Ok(text) => Config::parse(file, &text),
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => Ok(Config::default()),
        Err(error) => Err(ConfigError::at(file, "", None, &format!("cannot read the config: {error}"))),
    }
}
