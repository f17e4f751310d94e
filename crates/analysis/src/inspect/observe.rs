//! What a running process has loaded, from its memory map.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mpi_check_model::Environment;
use mpi_check_model::program::{Kind, Program};
use mpi_check_model::text::file_name;

use super::Inspector;
use super::launcher::kind_by_name;
use super::linkage::LINKAGE;
use super::loader::Closure;

impl Inspector<'_> {
    /// What a running process has loaded. `mapped` are the paths in its memory map, shared-memory files included,
    /// as it sees them from `root`, which differs from `/` in a container.
    pub fn observe(
        &mut self,
        root: &Path,
        executable: &Path,
        mapped: &[PathBuf],
        environment: &Environment,
    ) -> Program {
        let context = self.context(root, environment, Path::new("/"));
        let path = executable.to_string_lossy();
        let mut program =
            Program { name: file_name(&path).to_owned(), path: Some(path.to_string()), ..Program::default() };
        program.in_container = is_only_within(root, Path::new("/"));
        let Some(file) = context.open(executable) else { return program };
        let mapped: BTreeSet<&str> = mapped.iter().filter_map(|path| path.to_str()).collect();
        // Opening a mapped device could disturb it.
        let libraries = mapped.iter().filter(|path| file_name(path).contains(".so") && !path.starts_with("/dev/"));
        let closure = Closure::observe(file, libraries.filter_map(|path| context.open(path)).collect(), environment);
        context.describe(&closure, kind_by_name(&path), &mut program);
        if let Some(mpi) = program.mpi.as_ref().filter(|_| program.kind == Kind::Compiled) {
            let families = context.families();
            let lineage = families.named(&mpi.family).map_or(Vec::new(), |family| families.lineage(family));
            let mut signs = lineage.iter().flat_map(|family| &family.started).chain(&LINKAGE.starting_modules);
            let has_started = signs.any(|sign| mapped.iter().any(|path| path.contains(sign)));
            program.starts_mpi = has_started || (program.starts_mpi && !program.starts_indirectly);
            program.starts_indirectly = false;
        }
        program
    }
}

/// Whether what a process with this root folder has at `path` is not what its host has there.
pub fn is_only_within(root: &Path, path: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let inside = || identity(&root.join(path.strip_prefix("/").unwrap_or(path)));
    root != Path::new("/") && inside().is_some_and(|inside| Some(inside) != identity(path))
}

/// Whether a mapped file may be an MPI library, by its name alone. Cheap enough to ask of every mapping.
pub fn may_be_mpi(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("lib") && name.contains("mpi") && name.contains(".so") && !name.contains("ompil")
}
