//! Files, lines and inlined functions, from debug information. Unpacking that can take gigabytes and minutes.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use mpi_check_model::frame::Frame;
use object::Object;

use super::binary::Binary;
use super::files::open_regular;
use super::symbols::demangle;

const DEBUG_FOLDER: &str = "/usr/lib/debug";

pub struct DebugInfo {
    /// The binary, or its separate debug file.
    holder: Binary,
    lines: Option<Loader>,
}

impl DebugInfo {
    /// `None` if the module is gone, or is no longer the build that ran.
    pub fn open(module: &Path, build: &str) -> Option<DebugInfo> {
        let binary = Binary::open(open_regular(module).ok()?, module.to_str()?);
        let binary = binary.filter(|binary| binary.build() == build)?;
        let holder = separate_debug_file(&binary).unwrap_or(binary);
        Some(DebugInfo { lines: load_lines(&holder), holder })
    }

    /// The functions that were inlined at a frame's address, and last the one that holds them.
    pub fn frames(&self, frame: &Frame) -> Vec<Frame> {
        let bare = Frame { build: None, ..frame.clone() };
        let mut frames = Vec::new();
        if let Some(Ok(mut found)) = self.lines.as_ref().map(|lines| lines.find_frames(frame.offset)) {
            while let Ok(Some(frame)) = found.next() {
                frames.push(Frame {
                    function: frame.function.and_then(|function| Some(demangle(&function.raw_name().ok()?))),
                    file: frame.location.as_ref().and_then(|location| location.file).map(str::to_owned),
                    line: frame.location.and_then(|location| location.line),
                    ..bare.clone()
                });
            }
        }
        let mut outermost = frames.pop().unwrap_or_else(|| bare.clone());
        outermost.function =
            outermost.function.or(bare.function).or_else(|| self.holder.function_at(frame.offset).map(demangle));
        frames.push(outermost);
        frames
    }
}

fn load_lines(holder: &Binary) -> Option<Loader> {
    let path = |file: &File| format!("/proc/thread-self/fd/{}", file.as_raw_fd());
    let elf = holder.elf().filter(Object::has_debug_symbols)?;
    // Distributions move what several debug files share to one more file.
    let shared = elf.gnu_debugaltlink().ok().flatten().and_then(|(name, id)| {
        let id = hex::encode(id);
        [by_build_id(&id)?, str::from_utf8(name).ok()?.into()].iter().find_map(|path| open_regular(path).ok())
    });
    Loader::new_with_sup(path(holder.file.as_ref()?), shared.as_ref().map(path)).ok()
}

fn by_build_id(id: &str) -> Option<PathBuf> {
    let (folder, name) = id.split_at_checked(2)?;
    Some(format!("{DEBUG_FOLDER}/.build-id/{folder}/{name}.debug").into())
}

/// Looks where gdb looks.
fn separate_debug_file(binary: &Binary) -> Option<Binary> {
    let elf = binary.elf().filter(|elf| !elf.has_debug_symbols())?;
    let id = binary.build_id();
    let mut places = Vec::from_iter(id.as_deref().and_then(by_build_id));
    if let Some(name) = elf.gnu_debuglink().ok().flatten().and_then(|(name, _)| str::from_utf8(name).ok()) {
        let folder = Path::new(&binary.name).parent()?.display();
        let folders = [format!("{folder}"), format!("{folder}/.debug"), format!("{DEBUG_FOLDER}{folder}")];
        places.extend(folders.map(|folder| Path::new(&folder).join(name)));
    }
    places.iter().filter_map(|path| Binary::open(open_regular(path).ok()?, "")).find(|debug| debug.build_id() == id)
}
