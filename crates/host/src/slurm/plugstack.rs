//! The lines of plugstack.conf.

use std::path::{Path, PathBuf};

use mpi_check_model::Environment;

use super::conf::{self, SlurmConf};

pub const PLUGIN: &str = "spank_mpi_check.so";
/// Deeper than any real nesting of `include`, so that a loop ends.
const MOST_NESTED: usize = 4;

pub struct PluginLine {
    /// The file and line where it stands.
    pub place: String,
    pub is_required: bool,
    /// As written: Slurm looks for a bare name in its `PluginDir`.
    pub plugin: PathBuf,
    pub config: Option<PathBuf>,
}

/// `None` where this host has no slurm.conf.
pub fn file(environment: &Environment) -> Option<PathBuf> {
    let conf = SlurmConf::find(environment)?;
    Some(conf.path.with_file_name("").join(conf.get("PlugStackConfig").unwrap_or("plugstack.conf")))
}

/// Our own.
pub fn find(file: &Path) -> Option<PluginLine> {
    lines(file).into_iter().find(|line| line.is_of(PLUGIN))
}

/// Those of all plugins, in the order in which Slurm runs them.
pub fn lines(file: &Path) -> Vec<PluginLine> {
    search(file, MOST_NESTED)
}

impl PluginLine {
    pub fn is_of(&self, plugin: &str) -> bool {
        self.plugin.ends_with(plugin)
    }
}

fn search(file: &Path, depth: usize) -> Vec<PluginLine> {
    let read = |(line, number): (&str, u32)| {
        let words: Vec<&str> = line.split('#').next()?.split_whitespace().collect();
        match words.as_slice() {
            ["include", pattern] => {
                let included = glob::glob(file.with_file_name("").join(pattern).to_str()?).ok()?;
                let depth = depth.checked_sub(1)?;
                Some(included.flatten().flat_map(|file| search(&file, depth)).collect())
            }
            [need, plugin, arguments @ ..] => Some(vec![PluginLine {
                place: format!("{}:{number}", file.display()),
                is_required: *need == "required",
                plugin: plugin.into(),
                config: arguments.iter().find_map(|argument| argument.strip_prefix("config=")).map(PathBuf::from),
            }]),
            _ => None,
        }
    };
    conf::read(file).unwrap_or_default().lines().zip(1..).filter_map(read).flatten().collect()
}

/// The config that the plugin is given, so that commands look for records where it puts them.
pub fn plugin_config() -> Option<PathBuf> {
    let environment = crate::process::own_environment();
    find(&file(&environment)?)?.config.filter(|config| config.exists())
}
