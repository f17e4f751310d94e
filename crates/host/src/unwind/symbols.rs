//! Names for a binary's addresses, from its symbols and its debug information.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use addr2line::Loader;
use cpp_demangle::DemangleOptions;
use mpi_check_analysis::stacks::FrameExt;
use mpi_check_model::frame::Frame;
use object::{Object, ObjectSymbol, SymbolKind};

use super::binary::{Binary, Elf, map};
use super::{lock, open_regular};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

#[derive(Default)]
pub struct Symbols {
    /// Start, size and mangled name, by start.
    functions: Vec<(u64, u64, Box<str>)>,
    debug: Option<Mutex<Loader>>,
}

impl Symbols {
    pub fn of(binary: &Binary) -> Symbols {
        let mut symbols = Symbols::default();
        symbols.add_functions(&binary.bytes);
        // The lines of the C library and of MPI help no user, and can take seconds to unpack.
        if (Frame { module: Some(binary.name.clone()), ..Frame::default() }).is_own() {
            let separate = separate_debug_file(binary);
            if let Some(bytes) = separate.as_ref().and_then(|file| map(file).ok()) {
                symbols.add_functions(&bytes);
            }
            symbols.debug = separate.as_ref().or(binary.file.as_ref()).and_then(load_debug).map(Mutex::new);
        }
        // Of a function's several names, the one with the fewest underscores is the one that programs use.
        symbols.functions.sort_by_cached_key(|(start, _, name)| (*start, name.matches('_').count(), name.len()));
        symbols.functions.dedup();
        symbols
    }

    fn add_functions(&mut self, bytes: &[u8]) {
        let Ok(elf) = Elf::parse(bytes) else { return };
        let functions =
            elf.symbols().chain(elf.dynamic_symbols()).filter(|s| s.kind() == SymbolKind::Text && s.size() > 0);
        self.functions.extend(functions.filter_map(|s| Some((s.address(), s.size(), s.name().ok()?.into()))));
    }

    pub fn start_of(&self, mangled: &str) -> Option<u64> {
        self.functions.iter().find(|(.., name)| **name == *mangled).map(|(start, ..)| *start)
    }

    /// Never the nearest function: in a stripped library that would be a wrong name.
    fn function_at(&self, address: u64) -> Option<&str> {
        let before = &self.functions[..self.functions.partition_point(|(start, ..)| *start <= address)];
        let nearest = before.last()?.0;
        let (start, size, name) = &before[before.partition_point(|(start, ..)| *start < nearest)];
        (address - start < *size).then_some(name)
    }

    /// The functions that were inlined at an address, and last the one that holds them.
    pub fn frames(&self, module: &str, offset: u64) -> Vec<Frame> {
        let bare = Frame { module: Some(module.to_owned()), offset, ..Frame::default() };
        let mut frames = Vec::new();
        if let Some(debug) = self.debug.as_ref().map(lock)
            && let Ok(mut found) = debug.find_frames(offset)
        {
            while let Ok(Some(frame)) = found.next() {
                frames.push(Frame {
                    function: frame.function.and_then(|function| Some(demangle(&function.raw_name().ok()?))),
                    file: frame.location.as_ref().and_then(|location| location.file).map(str::to_owned),
                    line: frame.location.and_then(|location| location.line),
                    ..bare.clone()
                });
            }
        }
        let mut outermost = frames.pop().unwrap_or(bare);
        outermost.function = outermost.function.or_else(|| self.function_at(offset).map(demangle));
        frames.push(outermost);
        frames
    }
}

fn load_debug(file: &File) -> Option<Loader> {
    let path = |file: &File| format!("/proc/thread-self/fd/{}", file.as_raw_fd());
    let bytes = map(file).ok()?;
    let elf = Elf::parse(&*bytes).ok().filter(Object::has_debug_symbols)?;
    // Distributions move what several debug files share to one more file.
    let shared = elf.gnu_debugaltlink().ok().flatten().and_then(|(name, id)| {
        let id = hex::encode(id);
        [by_build_id(&id)?, str::from_utf8(name).ok()?.into()].iter().find_map(|path| open_regular(path).ok())
    });
    Loader::new_with_sup(path(file), shared.as_ref().map(path)).ok()
}

fn by_build_id(id: &str) -> Option<PathBuf> {
    let (folder, name) = id.split_at_checked(2)?;
    Some(format!("{DEBUG_FOLDER}/.build-id/{folder}/{name}.debug").into())
}

/// Looks where gdb looks.
fn separate_debug_file(binary: &Binary) -> Option<File> {
    let elf = binary.elf().filter(|elf| !elf.has_debug_symbols())?;
    let id = binary.build_id();
    let mut places = Vec::from_iter(id.as_deref().and_then(by_build_id));
    if let Some(name) = elf.gnu_debuglink().ok().flatten().and_then(|(name, _)| str::from_utf8(name).ok()) {
        let folder = Path::new(&binary.name).parent()?.display();
        let folders = [format!("{folder}"), format!("{folder}/.debug"), format!("{DEBUG_FOLDER}{folder}")];
        places.extend(folders.map(|folder| Path::new(&folder).join(name)));
    }
    let mut found = places.iter().filter_map(|path| Binary::open(open_regular(path).ok()?, ""));
    found.find(|debug| debug.build_id() == id)?.file
}

/// Rust, C++ (without the parameters, which can fill a screen), and Fortran's module procedures.
pub fn demangle(name: &str) -> String {
    let cpp = || {
        let symbol = cpp_demangle::Symbol::new(name).ok().filter(|_| name.starts_with("_Z"))?;
        symbol.demangle(&DemangleOptions::new().no_params().no_return_type()).ok()
    };
    let gfortran = || name.strip_prefix("__")?.split_once("_MOD_");
    let intel = || name.strip_suffix('_')?.split_once("_mp_");
    let fortran = || gfortran().or_else(intel).map(|(module, procedure)| format!("{module}::{procedure}"));
    addr2line::demangle(name, addr2line::gimli::DW_LANG_Rust)
        .or_else(cpp)
        .or_else(fortran)
        .unwrap_or_else(|| name.into())
}
