//! Whether Slurm loads the plugin, and the plugin then accepts this Slurm and its command.

use std::path::{Path, PathBuf};
use std::process::Command;

use mpi_check_host::command::ask;
use mpi_check_host::slurm::conf::SlurmConf;
use mpi_check_host::slurm::plugstack;
use mpi_check_host::slurm::plugstack::{PLUGIN, PluginLine};
use mpi_check_model::Environment;
use mpi_check_protocol::{SLURM_RELEASES, command_of, trust};

use super::Status::{Advice, Problem, Warning};
use super::Topic::Plugin;
use super::{Check, TIMEOUT};

const PYXIS: &str = "spank_pyxis.so";
const WITHOUT_PLUGIN: &str = "`mpi-check run -- COMMAND` and `mpi-check explain FILE` work without the plugin.";

#[derive(Default)]
pub struct Found {
    pub has_srun: bool,
    pub is_loaded: bool,
}

pub fn examine(line: Option<&PluginLine>, environment: &Environment, checks: &mut Vec<Check>) -> Found {
    let srun = |option| ask(Command::new("srun").arg(option), TIMEOUT);
    let Ok(help) = srun("--help") else {
        checks.push(Plugin.found(Advice, "there is no srun on the PATH", WITHOUT_PLUGIN));
        return Found::default();
    };
    // Only a plugin that has loaded can add its option to the help.
    let is_loaded = help.text().lines().any(|line| line.trim_start().starts_with("--mpi-check"));
    checks.extend(srun("--version").ok().and_then(|reply| release(&reply.text())));
    match (line, plugstack::file(environment)) {
        (Some(line), _) if is_loaded => {
            checks.push(Plugin.ok(format!("srun loads the plugin, listed at {}", line.place)))
        }
        (None, _) if is_loaded => checks.push(Plugin.ok("srun loads the plugin")),
        (Some(line), _) => {
            let why = match line.plugin.is_absolute().then(|| std::fs::File::open(&line.plugin)) {
                Some(Err(error)) => error.to_string(),
                _ => {
                    let said = help.stderr.lines().find(|line| line.starts_with("srun: "));
                    said.unwrap_or("`srun -vv true` tells why").to_owned()
                }
            };
            let summary = format!("{}: srun does not load {}: {why}", line.place, line.plugin.display());
            let status = if help.is_late { Warning } else { Problem };
            checks.push(Plugin.found(status, summary, "Correct the path, or install mpi-check on this host."));
        }
        (None, Some(file)) => checks.push(unlisted(&file)),
        (None, None) => checks.push(Plugin.found(
            Warning,
            "srun does not load the plugin, and this host has no slurm.conf",
            WITHOUT_PLUGIN,
        )),
    }
    if let Some(line) = line {
        let fix = "Write `optional`: then a missing file costs only the checks.";
        let summary = format!("{}: the plugin is `required`, so a node that lacks it fails every job", line.place);
        checks.extend(line.is_required.then(|| Plugin.found(Advice, summary, fix)));
        checks.extend(plugstack::file(environment).and_then(|file| order(&plugstack::lines(&file))));
        checks.extend(locate(&line.plugin, environment).map(|plugin| command(&plugin)));
    }
    Found { has_srun: help.succeeded, is_loaded }
}

fn order(lines: &[PluginLine]) -> Option<Check> {
    let mut from_ours = lines.iter().skip_while(|line| !line.is_of(PLUGIN));
    let ours = &from_ours.next()?.place;
    let later = from_ours.find(|line| line.is_of(PLUGIN) || line.is_of(PYXIS))?;
    let (summary, fix) = match later.is_of(PLUGIN) {
        true => (format!("the plugin is listed twice, at {ours} and at {}", later.place), "Remove the first."),
        false => (
            format!(
                "{ours}: the plugin comes before pyxis ({}), so it sees tasks before they enter their container",
                later.place
            ),
            "Move its line below that of pyxis, or link zz-mpi-check.conf into plugstack.conf.d in its place.",
        ),
    };
    Some(Plugin.found(Warning, summary, fix))
}

/// From "slurm-wlm 22.05.8".
fn release(text: &str) -> Option<Check> {
    let version = text.lines().rfind(|line| line.starts_with("slurm"))?.split_whitespace().nth(1)?;
    let mut numbers = version.split('.').map(str::parse::<u32>);
    let release = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    if SLURM_RELEASES.contains(&release) {
        return Some(Plugin.ok(format!("Slurm {version} is a release that the plugin knows")));
    }
    let [first, .., last] = SLURM_RELEASES.map(|(year, month)| format!("{year}.{month:02}"));
    if SLURM_RELEASES.iter().all(|known| *known < release) {
        let summary = format!("the plugin knows Slurm up to {last}, so on {version} it only records and warns");
        return Some(Plugin.found(
            Warning,
            summary,
            "For `strict` and `fix`, install an mpi-check that knows this release.",
        ));
    }
    let summary = format!("the plugin does nothing on Slurm {version}: it knows {first} to {last}");
    Some(Plugin.found(Problem, summary, format!("Upgrade Slurm. {WITHOUT_PLUGIN}")))
}

/// Someone who has installed the command alone has done nothing wrong.
fn unlisted(file: &Path) -> Check {
    let summary = format!("the plugin is not listed in {}, so srun checks and records nothing", file.display());
    let command = std::env::current_exe().unwrap_or_default();
    let prefix = command.ancestors().nth(2).unwrap_or(Path::new("/"));
    let places = ["lib", "lib64"].map(|folder| prefix.join(folder).join("slurm").join(PLUGIN));
    match places.iter().find(|plugin| plugin.exists()) {
        Some(plugin) => {
            Plugin.found(Problem, summary, format!("As root, add this line to it: optional {}", plugin.display()))
        }
        None => Plugin.found(Advice, summary, WITHOUT_PLUGIN),
    }
}

fn locate(plugin: &Path, environment: &Environment) -> Option<PathBuf> {
    let conf = SlurmConf::find(environment)?;
    conf.get("PluginDir")
        .unwrap_or("/")
        .split(':')
        .map(|folder| Path::new(folder).join(plugin))
        .find(|path| path.exists())
}

fn command(plugin: &Path) -> Check {
    let Some(command) = command_of(plugin) else {
        let summary = format!("{} is under no lib folder, so it cannot find its command", plugin.display());
        return Plugin.found(Problem, summary, "List the plugin where it was installed; do not copy it elsewhere.");
    };
    let name = command.display();
    if let Err(error) = trust::roots_file(&command) {
        let fix = "The command, and every folder above it, must exist and be writable by root alone.";
        return Plugin.found(Problem, format!("the plugin refuses its command {name}: {error}"), fix);
    }
    match ask(Command::new(&command).arg("--version"), TIMEOUT).ok().filter(|reply| reply.succeeded) {
        Some(reply) => Plugin.ok(format!("its command {name} is root's alone, and is {}", reply.text().trim())),
        None => {
            Plugin.found(Problem, format!("the plugin's command {name} does not start"), "Install mpi-check again.")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_release_is_a_problem_and_a_newer_one_a_warning() {
        let status = |text| release(text).map(|check| check.status);
        let texts =
            ["slurm-wlm 22.05.8\n", "srun: warning\nslurm 26.11.0-0rc1", "slurm 21.08.5", "slurm 27.05.0", "no"];
        let ok = Some(crate::doctor::Status::Ok);
        assert!(texts.map(status) == [ok, ok, Some(Problem), Some(Warning), None]);
    }
}
