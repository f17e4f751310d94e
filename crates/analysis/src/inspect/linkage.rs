//! How a program is linked to MPI: what starts it, for which ABI, and which symbols are missing.

use std::sync::LazyLock;

use mpi_check_model::program::{Bindings, Fault, Program};
use serde::Deserialize;

use super::elf::Import;
use super::loader::{Closure, File};
use super::probe::starts_with_any;
use crate::knowledge::built_in;

/// No MPI fits into a smaller program.
const MIN_EMBEDDING_SIZE: u64 = 512 << 10;
const MAX_MISSING: usize = 8;
/// What lets a program load or start another.
const OPENERS: [&str; 7] = ["dlopen", "dlmopen", "exec", "fexec", "posix_spawn", "system", "popen"];

pub static LINKAGE: LazyLock<Linkage> = LazyLock::new(|| built_in!("linkage"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Linkage {
    c_init: Vec<String>,
    fortran_init: Vec<String>,
    embedded: Vec<String>,
    embedded_imports: Vec<String>,
    pub starting_modules: Vec<String>,
    abi: Vec<Abi>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Abi {
    name: String,
    pub title: String,
    symbols: Vec<String>,
    libraries: Vec<String>,
    same_handles_as: Option<String>,
}

impl Abi {
    pub fn named(name: Option<&str>) -> Option<&'static Abi> {
        LINKAGE.abi.iter().find(|abi| Some(abi.name.as_str()) == name)
    }

    /// Whether code for one cannot use a library of the other.
    pub fn clashes_with(&self, other: &Abi) -> bool {
        self.same_handles_as.as_ref().unwrap_or(&self.name) != other.same_handles_as.as_ref().unwrap_or(&other.name)
    }
}

/// The MPI libraries of a process, the one that gets the calls first. A program may be its own.
pub fn mpi_libraries(closure: &Closure) -> Vec<&File> {
    let libraries: Vec<&File> = closure.files().filter(|file| file.object.implements_mpi).collect();
    let program = closure.program();
    let embeds_mpi = libraries.is_empty()
        && program.size >= MIN_EMBEDDING_SIZE
        && (program.object.needed.is_empty() || program.imports_any(&LINKAGE.embedded_imports))
        && program.holds_any(&LINKAGE.embedded);
    if embeds_mpi { vec![program] } else { libraries }
}

/// Whether a program without MPI is sure to stay without: it needs only the C library, and opens nothing.
pub fn is_self_contained(closure: &Closure) -> bool {
    let program = closure.program();
    let is_runtime = |name: &String| ["libc.so.", "libm.so.", "ld-linux"].iter().any(|start| name.starts_with(start));
    let opens = |import: &Import| OPENERS.iter().any(|opener| import.name.starts_with(opener));
    program.object.interpreter.is_some()
        && program.object.needed.iter().all(is_runtime)
        && !program.imports().iter().any(opens)
}

/// Adds what the symbols tell to a program whose MPI stacks are known.
pub fn examine(closure: &Closure, program: &mut Program) {
    let main = closure.program();
    let is_bindings = |file: &File| !file.is(main) && file.defines_any(&LINKAGE.fortran_init);
    // Programs ask for MPI by a name with "mpi" in it, which spares us the symbols of all other libraries.
    let needs_mpi =
        |file: &&File| closure.needs(file).any(|(name, needed)| needed.object.implements_mpi || name.contains("mpi"));
    let users: Vec<&File> = [main].into_iter().chain(closure.files().skip(1).filter(needs_mpi)).collect();
    let calls = |file: &File, inits: &[String]| file.imports_any(inits);
    // Bindings and profilers call MPI_Init only when their own is called.
    let passes_on = |file: &File| is_bindings(file) || (!file.is(main) && file.defines_any(&LINKAGE.c_init));
    let starts =
        |file: &&&File| (calls(file, &LINKAGE.c_init) || calls(file, &LINKAGE.fortran_init)) && !passes_on(file);
    let is_embedded = program.mpi.as_ref().is_some_and(|mpi| mpi.library == main.real_path);
    program.starts_mpi = is_embedded && main.object.soname.is_none();
    if let Some(starter) = users.iter().find(starts) {
        program.starts_mpi = true;
        program.starts_indirectly = !starter.is(main) && !closure.needs(main).any(|(_, needed)| needed.is(starter));
        program.built_for = abi_of(starter, closure, program);
        let is_fortran = calls(starter, &LINKAGE.fortran_init);
        let bindings = closure.files().find(|file| is_fortran && is_bindings(file));
        program.bindings = bindings
            .filter(|file| !file.object.implements_mpi)
            .map(|file| Bindings { library: file.real_path.clone(), abi: abi_of(file, closure, program) });
    }
    if closure.complete && main.object.interpreter.is_some() {
        program.faults.extend(missing_symbols(closure, &users, passes_on));
    }
}

/// The ABI that a file was compiled for.
fn abi_of(file: &File, closure: &Closure, program: &Program) -> Option<String> {
    let imports = file.imports();
    let by_symbol = |abi: &&Abi| imports.iter().any(|import| starts_with_any(&import.name, &abi.symbols));
    if let Some(abi) = LINKAGE.abi.iter().find(by_symbol) {
        return Some(abi.name.clone());
    }
    file.object.needed.iter().find_map(|name| {
        // A library that really has the name knows its ABI best: libmpi.so.12 was once Open MPI's.
        let genuine = closure.named(name).filter(|needed| needed.object.soname.as_ref() == Some(name));
        let mut stacks = program.mpi.iter().chain(&program.other_mpis);
        match stacks.find(|stack| genuine.is_some_and(|needed| needed.real_path == stack.library)) {
            Some(stack) => stack.abi.clone(),
            None => LINKAGE.abi.iter().find(|abi| starts_with_any(name, &abi.libraries)).map(|abi| abi.name.clone()),
        }
    })
}

/// All that the program lacks, and the MPI symbols that its libraries lack.
fn missing_symbols(closure: &Closure, users: &[&File], passes_on: impl Fn(&File) -> bool) -> Vec<Fault> {
    let mut wanted: Vec<(&File, &Import)> = Vec::new();
    for &user in users {
        // Bindings and profilers wrap every function there is, and few are ever called.
        let counts_lazy = !passes_on(user);
        let is_main = user.is(closure.program());
        let imports = user.imports().iter().filter(|import| !import.weak && (counts_lazy || !import.lazy));
        wanted.extend(imports.filter(|import| is_main || is_mpi_symbol(&import.name)).map(|import| (user, import)));
    }
    let (mpis, others): (Vec<&File>, Vec<&File>) = closure.files().partition(|file| file.object.implements_mpi);
    for provider in mpis.into_iter().chain(others) {
        if wanted.is_empty() {
            break;
        }
        let searched = provider.read(|object, reader| {
            wanted.retain(|(user, import)| user.is(provider) || !object.defines(reader, &import.name));
            true
        });
        if !searched {
            return Vec::new();
        }
    }
    wanted.sort_by_key(|(_, import)| import.lazy);
    let fault = |(user, import): (&File, &Import)| Fault::NoSymbol {
        symbol: import.name.clone(),
        needed_by: user.real_path.clone(),
        lazy: import.lazy,
    };
    wanted.into_iter().take(MAX_MISSING).map(fault).collect()
}

/// `MPI_Send`, `PMPIX_Comm_agree`, `mpi_send_`, `ompi_mpi_int`, `MPII_F_TRUE`.
pub fn is_mpi_symbol(name: &str) -> bool {
    ["MPI", "PMPI", "mpi", "pmpi", "ompi_", "opal_"].iter().any(|start| name.starts_with(start))
}
