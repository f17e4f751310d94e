//! The MPI that MPI.jl is set to use, from Julia's preference files.

use std::path::{Path, PathBuf};

use mpi_check_host::slurm::conf;
use mpi_check_model::Environment;
use mpi_check_model::logged::Logged;
use mpi_check_model::program::MpiStack;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Setting {
    /// `system`, or the package of an MPI that Julia brings along.
    pub binary: String,
    pub libmpi: String,
    pub abi: String,
}

#[derive(Deserialize)]
struct Preferences {
    #[serde(rename = "MPIPreferences")]
    setting: Setting,
}

impl Setting {
    pub fn contradicts(&self, mpi: &MpiStack) -> bool {
        let is_named = |abi: &String| ["openmpi", "mpich"].contains(&abi.to_lowercase().as_str());
        is_named(&self.abi) && mpi.abi.as_ref().is_some_and(|abi| is_named(abi) && !abi.eq_ignore_ascii_case(&self.abi))
    }
}

/// The first that Julia would find: the project's, the newest default environment's, then the site's.
pub fn setting(environment: &Environment, directory: &Path) -> Option<(PathBuf, Setting)> {
    let listed = |name: &str| {
        let folders = environment.get(name).into_iter().flat_map(|list| list.split(':'));
        folders.filter(|folder| !folder.is_empty() && !folder.starts_with('@')).map(|folder| directory.join(folder))
    };
    let depot = listed("JULIA_DEPOT_PATH").next().or_else(|| Some(Path::new(environment.get("HOME")?).join(".julia")));
    let entries = depot.and_then(|depot| depot.join("environments").read_dir().ok()).into_iter().flatten().flatten();
    let minor = |entry: &std::fs::DirEntry| entry.file_name().to_str()?.strip_prefix("v1.")?.parse::<u32>().ok();
    let newest = entries.filter(|entry| minor(entry).is_some()).max_by_key(minor).map(|entry| entry.path());
    let folders = listed("JULIA_PROJECT").chain([directory.to_owned()]).chain(newest).chain(listed("JULIA_LOAD_PATH"));
    let mut files = folders
        .flat_map(|folder| ["JuliaLocalPreferences.toml", "LocalPreferences.toml"].map(|name| folder.join(name)));
    files.find_map(|file| {
        toml::from_str(&conf::read(&file)?).or_log(file.display()).map(|found: Preferences| (file, found.setting))
    })
}

/// Where the loader looks for a bare name after `LD_LIBRARY_PATH`.
pub fn system_folders() -> [PathBuf; 3] {
    [format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH).into(), "/usr/lib64".into(), "/usr/lib".into()]
}
