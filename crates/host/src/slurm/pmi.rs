//! The values of `srun --mpi` that this Slurm has.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use mpi_check_model::logged::Logged;
use mpi_check_model::{Environment, INSIDE_VARIABLE};

use crate::command::ask;

/// A configless `srun` asks the controller for its config, and the controller may be down.
const TIMEOUT: Duration = Duration::from_secs(3);

/// `None` if `srun` is missing or does not answer.
pub fn available(srun: &Path, variables: Environment) -> Option<Vec<String>> {
    let reply = ask(Command::new(srun).arg("--mpi=list").env_clear().envs(variables), TIMEOUT);
    parse(&reply.or_log("srun does not start")?.text())
}

/// Why a listed type does not load, as when libpmix is missing. srun loads it before it asks the controller anything.
pub fn load_error(srun: &Path, pmi: &str) -> Option<String> {
    let mut command = Command::new(srun);
    command.args([&format!("--mpi={pmi}"), "--test-only", "true"]).env(INSIDE_VARIABLE, "1");
    let text = ask(&mut command, TIMEOUT).or_log("srun does not start")?.text();
    let has_failed = ["Invalid MPI type", "Cannot create context for mpi"].iter().any(|sign| text.contains(sign));
    has_failed.then(|| text.lines().next().unwrap_or_default().rsplit(": ").next().unwrap_or_default().to_owned())
}

fn parse(text: &str) -> Option<Vec<String>> {
    let (_, list) = text.split_once("types are...")?;
    let names = list.lines().flat_map(|line| line.rsplit(':').next().unwrap_or(line).split(',')).map(str::trim);
    let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let mut types: Vec<String> = names.filter(is_name).chain(["none"]).map(String::from).collect();
    types.sort();
    types.dedup();
    Some(types)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_the_list() {
        let new = "MPI plugin types are...\n\tpmix\n\tpmi2\nspecific pmix plugin versions available: pmix_v3,pmix_v4";
        assert_eq!(parse(new).unwrap(), ["none", "pmi2", "pmix", "pmix_v3", "pmix_v4"]);
        assert_eq!(parse("srun: MPI types are...\nsrun: none\nsrun: pmi2\n").unwrap(), ["none", "pmi2"]);
        assert_eq!(parse("srun: fatal: Could not establish a configuration source"), None);
    }
}
