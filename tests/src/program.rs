//! Small test programs, compiled once and kept between runs.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;

use rustix::process::geteuid;

use crate::{ABI, Stack, folder, must_run, repository};

/// A C (`.c`), C++ (`.cpp`) or Fortran (`.f90`) program, built with debug information.
#[must_use]
pub struct Program {
    file: String,
    source: String,
    stack: Option<Stack>,
    flags: String,
}

impl Stack {
    /// The path of `tests/programs/faults.c`, built against this stack.
    #[track_caller]
    pub fn faults(self) -> String {
        Program::file("faults.c").mpi(self).build()
    }
}

impl Program {
    /// The file's name gives the language, and without its extension the program's name.
    pub fn new(file: &str, source: impl Into<String>) -> Program {
        Program { file: file.into(), source: source.into(), stack: None, flags: String::new() }
    }

    /// One of `tests/programs`.
    pub fn file(name: &str) -> Program {
        Program::new(name, fs::read_to_string(repository().join("tests/programs").join(name)).expect(name))
    }

    pub fn mpi(self, stack: Stack) -> Program {
        Program { stack: Some(stack), ..self }
    }

    /// More words for the compiler, such as `-O2` or `-shared -fPIC`.
    pub fn flags(self, flags: impl Into<String>) -> Program {
        Program { flags: flags.into(), ..self }
    }

    /// Gives the program's path, which every host sees. Other tests share the file: copy it before changing it.
    #[track_caller]
    pub fn build(self) -> String {
        let (name, extension) = self.file.rsplit_once('.').expect("a file name with an extension");
        let (compiler, libraries) = self.toolchain(extension);
        let mut words = vec![&compiler, "-g", &self.file, "-o", name];
        words.extend(self.flags.split_whitespace().chain(libraries.iter().map(String::as_str)));
        let mut hasher = DefaultHasher::new();
        (&words, &self.source).hash(&mut hasher);
        // Unit tests also build programs, without root and for no cluster.
        let programs = if geteuid().is_root() {
            folder("programs")
        } else {
            format!("{}/target/e2e/programs", repository().display())
        };
        fs::create_dir_all(&programs).unwrap();
        let home = format!("{programs}/{}-{:x}", self.stack.map_or("plain", |stack| stack.name), hasher.finish());
        if !Path::new(&home).exists() {
            let scratch = tempfile::tempdir_in(&programs).unwrap();
            fs::write(scratch.path().join(&self.file), &self.source).unwrap();
            let debug_path = format!("-fdebug-prefix-map={}={home}", scratch.path().display());
            must_run(Command::new(words[0]).args(&words[1..]).arg(debug_path).current_dir(&scratch));
            must_run(Command::new("chmod").args(["-R", "a+rX"]).arg(scratch.path()));
            // This fails where another test has just built the same, which is as good.
            let _ = fs::rename(&scratch, &home);
        }
        format!("{home}/{name}")
    }

    /// The compiler, and the words that link MPI.
    #[track_caller]
    fn toolchain(&self, extension: &str) -> (String, Vec<String>) {
        let (compiler, wrapper) = match extension {
            "c" => ("gcc", "mpicc"),
            "cpp" => ("g++", "mpicxx"),
            "f90" => ("gfortran", "mpif90"),
            _ => panic!("no compiler for {}", self.file),
        };
        let Some(stack) = self.stack else { return (compiler.into(), Vec::new()) };
        if let Some(suffix) = stack.distribution_name() {
            return (format!("{wrapper}.{suffix}"), Vec::new());
        }
        // The other stacks' wrappers call compilers that are not installed.
        let prefix = stack.prefix();
        let mut words =
            vec![format!("-I{prefix}/include"), format!("-L{prefix}/lib"), format!("-Wl,-rpath,{prefix}/lib")];
        let libraries: &[&str] = match (extension, stack.family) {
            _ if stack == ABI => &["-DMPI_ABI", "-lmpi_abi"],
            ("f90", "openmpi") => &["-lmpi_mpifh", "-lmpi"],
            ("f90", _) => &["-lmpifort", "-lmpi"],
            _ => &["-lmpi"],
        };
        words.extend(libraries.iter().chain(&["-Wl,--allow-shlib-undefined"]).map(|word| word.to_string()));
        (compiler.into(), words)
    }
}
