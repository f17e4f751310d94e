//! Our line in plugstack.conf.

use std::path::{Path, PathBuf};

use mpi_check_core::Environment;

use super::conf::{self, SlurmConf};

const PLUGIN: &str = "spank_mpi_check.so";
/// Deeper than any real nesting of `include`, so that a loop ends.
const MOST_NESTED: usize = 4;

pub struct PluginLine {
    pub config: Option<PathBuf>,
}

/// `None` where this host has no slurm.conf.
pub fn file(environment: &Environment) -> Option<PathBuf> {
    let conf = SlurmConf::find(environment)?;
    Some(conf.path.with_file_name("").join(conf.get("PlugStackConfig").unwrap_or("plugstack.conf")))
}

pub fn find(file: &Path) -> Option<PluginLine> {
    search(file, MOST_NESTED)
}

fn search(file: &Path, depth: usize) -> Option<PluginLine> {
    conf::read(file)?.lines().find_map(|line| {
        let words: Vec<&str> = line.split('#').next()?.split_whitespace().collect();
        match words.as_slice() {
            ["include", pattern] => {
                let included = glob::glob(file.with_file_name("").join(pattern).to_str()?).ok()?;
                included.flatten().find_map(|file| search(&file, depth.checked_sub(1)?))
            }
            [_, plugin, arguments @ ..] if plugin.ends_with(PLUGIN) => Some(PluginLine {
                config: arguments.iter().find_map(|argument| argument.strip_prefix("config=")).map(PathBuf::from),
            }),
            _ => None,
        }
    })
}
