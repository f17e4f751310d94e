//! The build of mpi-check that is under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::{must_run, repository};

/// An installed tree: the one that the environment names, or else a debug build of this checkout.
pub fn prefix(fault_injection: bool) -> &'static Path {
    static PLAIN: OnceLock<PathBuf> = OnceLock::new();
    static FAULTY: OnceLock<PathBuf> = OnceLock::new();
    let (prefix, variable, feature) = match fault_injection {
        false => (&PLAIN, "TEST_PREFIX", ""),
        true => (&FAULTY, "TEST_FAULT_INJECTION_PREFIX", "fault-injection"),
    };
    prefix.get_or_init(|| env::var_os(variable).map_or_else(|| build(feature), PathBuf::from))
}

/// The folder of the .deb, the .rpm and the tarball: the one that the environment names, or else a fresh build.
pub fn packages() -> &'static Path {
    static PACKAGES: OnceLock<PathBuf> = OnceLock::new();
    let build = || {
        let folder = repository().join("target/packages");
        must_run(Command::new(repository().join("packaging/build")).arg(&folder));
        folder
    };
    PACKAGES.get_or_init(|| env::var_os("TEST_PACKAGES").map_or_else(build, PathBuf::from))
}

fn build(feature: &str) -> PathBuf {
    // Cargo leaves both builds of the plugin at one path.
    static BUILDING: Mutex<()> = Mutex::new(());
    let _alone = BUILDING.lock().unwrap_or_else(PoisonError::into_inner);
    let prefix = repository().join(format!("target/e2e/debug{feature}"));
    let mut install = Command::new(repository().join("packaging/install"));
    if !feature.is_empty() {
        install.args(["--features", feature]);
    }
    must_run(install.arg("--debug").arg(&prefix));
    prefix
}
