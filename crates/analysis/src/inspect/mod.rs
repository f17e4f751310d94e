//! Which MPI a program uses, read from its files without running it.

pub mod command;
mod elf;
mod family;
mod host;
mod launcher;
mod linkage;
mod loader;
mod observe;
mod predict;
mod probe;
mod stack;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use mpi_check_model::Environment;
use mpi_check_model::config::{Config, ConfigError};
use mpi_check_model::program::{Kind, Library, MpiStack, Program};

use family::Families;
pub use launcher::read_line;
pub use linkage::{Abi, is_mpi_symbol};
use loader::{Closure, File, Files};
pub use observe::may_be_mpi;
pub use predict::{script_interpreter, why_no_program};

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

    fn families(&self) -> &Families {
        self.families.get_or_init(|| Families::load(self.config))
    }

    fn scene<'s>(&'s self, root: &'s Path, environment: &'s Environment, directory: &'s Path) -> Scene<'s> {
        Scene { inspector: self, config: self.config, files: &self.files, root, environment, directory }
    }
}

/// The surroundings of one process.
struct Scene<'a> {
    inspector: &'a Inspector<'a>,
    config: &'a Config,
    files: &'a Files,
    root: &'a Path,
    environment: &'a Environment,
    directory: &'a Path,
}

impl Scene<'_> {
    fn families(&self) -> &Families {
        self.inspector.families()
    }

    /// The path by which we reach what the process calls `path`.
    fn reach(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    fn open(&self, path: impl AsRef<Path>) -> Option<File> {
        let mut file = self.files.open(&self.reach(path.as_ref())).ok()?;
        if let Ok(inside) = Path::new(&file.real_path).strip_prefix(self.root) {
            file.real_path = Path::new("/").join(inside).to_string_lossy().into_owned();
        }
        Some(file)
    }

    fn closure_of(&self, file: File) -> Closure {
        Closure::predict(self.files, file, self.environment, self.directory)
    }

    /// Fills in what prediction and observation have in common. `by_name` is the kind that its name suggests.
    fn describe(&self, closure: &Closure, by_name: Option<Kind>, program: &mut Program) {
        program.build_id = closure.program().object.build_id.clone();
        let library = |file: &File| Library { path: file.real_path.clone(), build_id: file.object.build_id.clone() };
        program.libraries = closure.files().skip(1).map(library).collect();
        if let Some(kind) = by_name {
            program.kind = kind;
            return self.describe_launcher(closure, program);
        }
        let mut stacks = linkage::mpi_libraries(closure).into_iter().map(|library| {
            let identity = self.identify(library, closure);
            let launcher = identity.launcher_kind.and_then(|kind| self.launcher_beside(library, &kind));
            let preloaded = closure.members.iter().any(|member| member.preloaded && member.file.is(library));
            MpiStack { launcher, preloaded, ..identity.stack }
        });
        program.mpi = stacks.next();
        program.other_mpis = stacks.collect();
        if program.mpi.is_some() {
            program.kind = Kind::Compiled;
            program.locked_memory = host::locked_memory(self.environment);
            linkage::examine(closure, program);
        }
    }
}
