//! The values of `srun --mpi` that this Slurm has.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use mpi_check_core::Environment;

/// A configless `srun` asks the controller for its config, and the controller may be down.
const PATIENCE: Duration = Duration::from_secs(3);

/// `None` if `srun` is missing or does not answer.
pub fn available(srun: &Path, variables: Environment) -> Option<Vec<String>> {
    // Some releases print the list on standard error.
    let (mut reader, writer) = std::io::pipe().ok()?;
    let mut command = Command::new(srun);
    command.env_clear().envs(variables);
    command.args(["--mpi=list"]).stdin(Stdio::null()).stdout(writer.try_clone().ok()?).stderr(writer);
    let mut child = command.spawn().ok()?;
    drop(command);
    let started = Instant::now();
    while matches!(child.try_wait(), Ok(None)) && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
    // It has ended already unless it is late.
    let _ = child.kill().and_then(|()| child.wait());
    rustix::io::ioctl_fionbio(&reader, true).ok()?;
    let mut text = Vec::new();
    // What a child of srun has not yet written is not waited for.
    let _ = reader.read_to_end(&mut text);
    parse(&String::from_utf8_lossy(&text))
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
