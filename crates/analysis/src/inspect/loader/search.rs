//! Where glibc's loader looks for a library, and in which order.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use mpi_check_model::Environment;

use super::cache::Cache;
use super::files::{Failure, File, Files};
use crate::inspect::elf::{Unfit, architecture};
use crate::inspect::host;

const SYSTEM_LOADER_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
/// Searched before glibc 2.37, depending on the CPU. A library there is taken only if there is no other.
const LEGACY_SUBFOLDERS: [&str; 5] = ["tls", "haswell", "x86_64", "avx512_1", "aarch64"];
/// A program that takes more tries than this is not judged.
const MAX_TRIES: u32 = 200_000;

pub enum Found {
    File(File),
    /// The loader stops at a file of the right name that is no library.
    Unloadable(PathBuf),
    Nothing,
}

pub struct Search<'a> {
    files: &'a Files,
    directory: &'a Path,
    machine: u16,
    /// The folder that the program's loader really is in, and what `$LIB` stands for.
    loader_folder: OnceCell<(PathBuf, String)>,
    loader: PathBuf,
    library_path: Vec<PathBuf>,
    cache: OnceCell<Cache>,
    /// The folders to try for each folder of a search path: none if it is missing, several with `glibc-hwcaps`.
    variants: HashMap<PathBuf, Vec<PathBuf>>,
    tries: u32,
    /// False where the real loader may find what we do not.
    pub exhaustive: bool,
}

impl<'a> Search<'a> {
    pub fn new(files: &'a Files, program: &File, environment: &Environment, directory: &'a Path) -> Search<'a> {
        let loader = PathBuf::from(program.object.interpreter.as_deref().unwrap_or(host::LOADER));
        let mut search = Search {
            files,
            directory,
            machine: program.object.machine,
            loader_folder: OnceCell::new(),
            library_path: Vec::new(),
            cache: OnceCell::new(),
            variants: HashMap::new(),
            tries: 0,
            exhaustive: is_system_loader(&loader) && !environment.contains_key("LD_AUDIT"),
            loader,
        };
        let library_path = environment.get("LD_LIBRARY_PATH").map(|path| path.replace(';', ":"));
        search.library_path = search.folders(library_path.as_deref(), Path::new(&program.real_path));
        search
    }

    /// Finds `name` for `chain[0]`, which was loaded by `chain[1]`, and so on up to the program.
    pub fn find(&mut self, name: &str, chain: &[&File]) -> Found {
        // A program's `$ORIGIN` is its real folder, and a library's is the folder that it was found in.
        let origin = |index: usize| match chain[index] {
            program if index + 1 == chain.len() => Path::new(&program.real_path),
            library => &library.path,
        };
        if name.contains('/') {
            let path = self.expand(name, origin(0));
            return self.first_of([path]);
        }
        let asker = &chain[0].object;
        let mut folders = Vec::new();
        if asker.runpath.is_none() {
            for (index, file) in chain.iter().enumerate().filter(|(_, file)| file.object.runpath.is_none()) {
                folders.extend(self.folders(file.object.rpath.as_deref(), origin(index)));
            }
        }
        folders.extend(self.library_path.iter().cloned());
        folders.extend(self.folders(asker.runpath.as_deref(), origin(0)));
        let mut found = self.in_folders(name, &folders);
        if let Found::Nothing = found {
            found = self.in_system(name, asker.skips_default_folders);
        }
        if let Found::Nothing = found {
            let legacy = folders.iter().flat_map(|folder| LEGACY_SUBFOLDERS.map(|sub| folder.join(sub)));
            found = self.in_folders(name, &legacy.collect::<Vec<_>>());
        }
        found
    }

    pub fn open(&mut self, path: &str) -> Option<File> {
        self.files.open(&self.directory.join(path)).ok()
    }

    fn in_system(&mut self, name: &str, skips_defaults: bool) -> Found {
        // A loader of its own, as Nix or EESSI bring, has its cache and libraries under its own prefix.
        let own_prefix = self.loader.ancestors().nth(2).filter(|_| !is_system_loader(&self.loader));
        let prefix = own_prefix.unwrap_or(Path::new("/")).to_owned();
        let cache = self.cache.get_or_init(|| Cache::read(&prefix.join("etc/ld.so.cache")));
        let mut cached = cache.find(name, host::cpu_level().unwrap_or(0));
        cached.retain(|path| !skips_defaults || !SYSTEM_LOADER_FOLDERS.iter().any(|folder| path.starts_with(folder)));
        match self.first_of(cached) {
            Found::Nothing if !skips_defaults => {
                let (folder, lib) = self.loader_folder().clone();
                let defaults = [lib.clone(), format!("usr/{lib}"), "lib".into(), "usr/lib".into()];
                self.in_folders(name, &[&[folder], &defaults.map(|default| prefix.join(default))[..]].concat())
            }
            found => found,
        }
    }

    fn in_folders(&mut self, name: &str, folders: &[PathBuf]) -> Found {
        let mut paths = Vec::new();
        for folder in folders.iter().take(MAX_TRIES.saturating_sub(self.tries) as usize) {
            self.tries += 1;
            let variants = self.variants.entry(folder.clone()).or_insert_with(|| variants_of(folder));
            paths.extend(variants.iter().map(|variant| variant.join(name)));
        }
        self.exhaustive &= self.tries < MAX_TRIES;
        self.first_of(paths)
    }

    fn first_of(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> Found {
        for path in paths {
            match self.files.open(&path) {
                Ok(file) if file.object.machine == self.machine => return Found::File(file),
                Ok(_) | Err(Failure::Unfit(Unfit::OtherClass(_))) => {}
                Err(Failure::Unfit(_)) => return Found::Unloadable(path),
                Err(Failure::Io(error)) => {
                    let absent = [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::PermissionDenied];
                    self.exhaustive &= absent.contains(&error.kind());
                }
            }
        }
        Found::Nothing
    }

    /// The folders of a search path. An empty entry is the working directory.
    fn folders(&mut self, list: Option<&str>, owner: &Path) -> Vec<PathBuf> {
        let entries = list.into_iter().filter(|list| !list.is_empty() && self.tries < MAX_TRIES);
        let entries: Vec<&str> = entries.flat_map(|list| list.split(':')).collect();
        self.tries = self.tries.saturating_add(entries.len() as u32);
        entries.into_iter().map(|entry| self.expand(entry, owner)).collect()
    }

    fn expand(&mut self, entry: &str, owner: &Path) -> PathBuf {
        let mut entry = entry.to_owned();
        for token in ["ORIGIN", "LIB", "PLATFORM"] {
            let spellings = [format!("${{{token}}}"), format!("${token}")];
            if !spellings.iter().any(|spelling| entry.contains(spelling)) {
                continue;
            }
            let value = match token {
                "ORIGIN" => owner.parent().unwrap_or(owner).to_string_lossy().into_owned(),
                "LIB" => self.loader_folder().1.clone(),
                _ => architecture(self.machine),
            };
            // The platform can also be a CPU's name, such as `haswell`.
            self.exhaustive &= token != "PLATFORM";
            entry = spellings.iter().fold(entry, |entry, spelling| entry.replace(spelling, &value));
        }
        // A name that is not UTF-8 has lost bytes on its way here.
        self.exhaustive &= !entry.contains(char::REPLACEMENT_CHARACTER);
        self.directory.join(entry)
    }

    fn loader_folder(&self) -> &(PathBuf, String) {
        self.loader_folder.get_or_init(|| {
            let real = self.loader.canonicalize().unwrap_or_else(|_| self.loader.clone());
            let folder = real.parent().unwrap_or(&real);
            let text = folder.to_string_lossy();
            (folder.to_owned(), text.rfind("/lib").map_or("lib", |at| &text[at + 1..]).to_owned())
        })
    }
}

fn is_system_loader(loader: &Path) -> bool {
    loader.parent().is_some_and(|folder| SYSTEM_LOADER_FOLDERS.iter().any(|system| folder == Path::new(system)))
        && !loader.to_string_lossy().contains("musl")
}

fn variants_of(folder: &Path) -> Vec<PathBuf> {
    if !folder.is_dir() {
        return Vec::new();
    }
    let optimized = folder.join("glibc-hwcaps");
    let highest = if optimized.is_dir() { host::cpu_level().unwrap_or(0) } else { 0 };
    (2..=highest).rev().map(|level| optimized.join(format!("x86-64-v{level}"))).chain([folder.to_owned()]).collect()
}
