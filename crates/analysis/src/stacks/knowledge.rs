//! The names in `knowledge/stacks.toml`.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use crate::knowledge::built_in;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Knowledge {
    pub mpi_libraries: Names,
    pub waiting_calls: Names,
    pub system_libraries: Names,
    pub system_functions: Names,
    pub system_sources: Names,
    pub signal_trampolines: Names,
    pub idle_libraries: Names,
    pub idle_functions: Names,
}

pub static KNOWN: LazyLock<Knowledge> = LazyLock::new(|| built_in!("stacks"));

#[derive(Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Names(Regex);

impl Names {
    pub fn has(&self, name: Option<&str>) -> bool {
        name.is_some_and(|name| self.0.is_match(name))
    }
}

impl TryFrom<Vec<String>> for Names {
    type Error = regex::Error;

    fn try_from(patterns: Vec<String>) -> Result<Names, regex::Error> {
        Regex::new(&format!("^(?:{})$", patterns.join("|"))).map(Names)
    }
}
