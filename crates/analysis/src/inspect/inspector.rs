//! What inspections share: the files that were read, the families, and where a process looks for its files.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use mpi_check_model::Environment;
use mpi_check_model::config::{Config, ConfigError};

use super::family::Families;
use super::loader::{Closure, File, Files};

/// Inspects programs, and remembers the files that it has read.
pub struct Inspector<'a> {
    config: &'a Config,
    files: Files,
    /// Read when the first MPI turns up, so that other steps do not pay for it.
    families: OnceLock<Families>,
}

impl<'a> Inspector<'a> {
    pub fn new(config: &'a Config) -> Inspector<'a> {
        Inspector { config, files: Files::default(), families: OnceLock::new() }
    }

    /// What is wrong with the site's family files. Inspection goes on without those files.
    pub fn knowledge_errors(&self) -> &[ConfigError] {
        &self.families().errors
    }

    pub(super) fn families(&self) -> &Families {
        self.families.get_or_init(|| Families::load(self.config))
    }

    pub(super) fn context<'s>(
        &'s self,
        root: &'s Path,
        environment: &'s Environment,
        directory: &'s Path,
    ) -> ProcessContext<'s> {
        ProcessContext { inspector: self, config: self.config, files: &self.files, root, environment, directory }
    }
}

/// The surroundings of one process.
pub(super) struct ProcessContext<'a> {
    inspector: &'a Inspector<'a>,
    pub config: &'a Config,
    pub files: &'a Files,
    pub root: &'a Path,
    pub environment: &'a Environment,
    pub directory: &'a Path,
}

impl ProcessContext<'_> {
    pub(super) fn families(&self) -> &Families {
        self.inspector.families()
    }

    /// The path by which we reach what the process calls `path`.
    pub(super) fn reach(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub(super) fn open(&self, path: impl AsRef<Path>) -> Option<File> {
        let mut file = self.files.open(&self.reach(path.as_ref())).ok()?;
        if let Ok(inside) = Path::new(&file.real_path).strip_prefix(self.root) {
            file.real_path = Path::new("/").join(inside).to_string_lossy().into_owned();
        }
        Some(file)
    }

    pub(super) fn closure_of(&self, file: File) -> Closure {
        Closure::predict(self.files, file, self.environment, self.directory)
    }
}
