//! The files that make up a process, in the order in which the loader looks symbols up in them.

mod cache;
mod files;
mod search;

use std::collections::HashMap;
use std::path::Path;

use mpi_check_model::Environment;
use mpi_check_model::program::Fault;
use mpi_check_model::text::file_name;

pub use files::{Failure, File, Files};
pub use search::{Found, Search};

const MAX_FILES: usize = 2048;
const MAX_FAULTS: usize = 16;

pub struct Closure {
    /// The program comes first.
    pub members: Vec<Member>,
    /// The libraries that could not be loaded.
    pub faults: Vec<Fault>,
    /// Whether every library was found.
    pub complete: bool,
    /// The member that each name stands for, or `None` if it was not found.
    names: HashMap<String, Option<usize>>,
}

pub struct Member {
    pub file: File,
    pub preloaded: bool,
    /// The member that first needed it.
    parent: Option<usize>,
}

impl Closure {
    /// What the loader would load.
    pub fn predict(files: &Files, program: File, environment: &Environment, directory: &Path) -> Closure {
        let mut search = Search::new(files, &program, environment, directory);
        let loader = program.object.interpreter.as_deref().and_then(|path| search.open(path));
        let is_loader = |name: &str| loader.clone().filter(|file| file.object.soname.as_deref() == Some(name));
        let system_preloads = std::fs::read_to_string("/etc/ld.so.preload").unwrap_or_default();
        let preloads = preloads(environment).chain(system_preloads.split_whitespace());
        let closure = Closure::walk(program, preloads, |name, chain| {
            is_loader(name).map_or_else(|| search.find(name, chain), Found::File)
        });
        if search.exhaustive { closure } else { closure.without_faults() }
    }

    /// Orders what a process has loaded. What nothing needs was opened while it ran, and comes last.
    pub fn observe(program: File, loaded: Vec<File>, environment: &Environment) -> Closure {
        let mut closure = Closure::walk(program, preloads(environment), |name, _| {
            let is_named =
                |file: &&File| [file.object.soname.as_deref(), Some(file.name())].contains(&Some(file_name(name)));
            loaded.iter().find(is_named).cloned().map_or(Found::Nothing, Found::File)
        });
        for file in loaded {
            closure.add(file, Some(0), false);
        }
        closure.without_faults()
    }

    /// For when the real loader may know better than we do.
    fn without_faults(self) -> Closure {
        Closure { faults: Vec::new(), complete: false, ..self }
    }

    fn walk<'a>(
        program: File,
        preloads: impl Iterator<Item = &'a str>,
        mut find: impl FnMut(&str, &[&File]) -> Found,
    ) -> Closure {
        let mut closure = Closure { members: Vec::new(), faults: Vec::new(), complete: true, names: HashMap::new() };
        closure.add(program, None, false);
        // Without a loader nothing is preloaded, and a preload that is missing is ignored.
        let has_loader = closure.program().object.interpreter.is_some();
        for name in preloads.filter(|_| has_loader).take(MAX_FILES) {
            if let Found::File(file) = find(name, &[closure.program()]) {
                let index = closure.add(file, Some(0), true);
                closure.names.insert(name.to_owned(), Some(index));
            }
        }
        let mut next = 0;
        while let Some(object) = closure.members.get(next).map(|member| member.file.object.clone()) {
            for name in &object.needed {
                if closure.names.len() >= MAX_FILES {
                    closure.complete = false;
                } else if !closure.names.contains_key(name) {
                    let found = find(name, &closure.chain(next));
                    closure.take(name, next, found);
                }
            }
            next += 1;
        }
        closure
    }

    fn take(&mut self, name: &str, asker: usize, found: Found) {
        let needed_by = self.members[asker].file.real_path.clone();
        let fault = match found {
            Found::File(file) => {
                let index = self.add(file, Some(asker), false);
                self.names.insert(name.to_owned(), Some(index));
                return;
            }
            Found::Unloadable(path) => Fault::Unloadable { file: path.to_string_lossy().into_owned() },
            Found::Nothing => Fault::NoLibrary { library: name.to_owned(), needed_by },
        };
        self.names.insert(name.to_owned(), None);
        self.complete = false;
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(fault);
        }
    }

    fn add(&mut self, file: File, parent: Option<usize>, preloaded: bool) -> usize {
        let known = self.files().position(|known| known.is(&file));
        known.unwrap_or_else(|| {
            if let Some(soname) = &file.object.soname {
                self.names.entry(soname.clone()).or_insert(Some(self.members.len()));
            }
            self.members.push(Member { file, preloaded, parent });
            self.members.len() - 1
        })
    }

    fn chain(&self, from: usize) -> Vec<&File> {
        let indexes = std::iter::successors(Some(from), |&index| self.members[index].parent);
        indexes.map(|index| &self.members[index].file).collect()
    }

    pub fn program(&self) -> &File {
        &self.members[0].file
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.members.iter().map(|member| &member.file)
    }

    /// The file that a needed name stands for.
    pub fn named(&self, name: &str) -> Option<&File> {
        Some(&self.members[(*self.names.get(name)?)?].file)
    }

    /// What a file needs directly, by the name that it uses.
    pub fn needs<'a>(&'a self, file: &'a File) -> impl Iterator<Item = (&'a str, &'a File)> {
        file.object.needed.iter().filter_map(|name| Some((name.as_str(), self.named(name)?)))
    }

    /// The symbol versions that the loader would miss, and stop for. A library without any is let through.
    pub fn missing_versions(&self) -> impl Iterator<Item = Fault> {
        let wanted = self.files().flat_map(|file| file.object.versions_needed.iter().map(move |need| (file, need)));
        let missing = wanted.filter_map(|(file, (name, versions))| {
            let library = self.named(name).filter(|library| !library.object.versions_defined.is_empty())?;
            let version = versions.iter().find(|version| !library.object.versions_defined.contains(version))?;
            let (library, needed_by) = (library.real_path.clone(), file.real_path.clone());
            Some(Fault::NoVersion { version: version.clone(), library, needed_by })
        });
        missing.take(MAX_FAULTS)
    }
}

fn preloads(environment: &Environment) -> impl Iterator<Item = &str> {
    environment.get("LD_PRELOAD").into_iter().flat_map(|list| list.split([':', ' '])).filter(|name| !name.is_empty())
}
