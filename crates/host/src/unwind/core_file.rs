//! The crashing thread's stack, from a core file.

use std::cell::LazyCell;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::Endianness;
use object::elf::{ET_CORE, FileHeader64, NT_FILE, NT_PRPSINFO, NT_PRSTATUS, PT_LOAD, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use super::arch::{self, Registers};
use super::binary::map;
use super::files::{bytes_at, open_regular, word_at};
use super::unwinder::{Crash, Unwinder};
use super::walk::{Mapping, Opener, Region, name_crash, walk};

/// Offsets in `elf_prstatus` and `elf_prpsinfo`, the same on both processors.
const SIGNAL_AT: u64 = 12;
const REGISTERS_AT: u64 = 112;
const PID_AT: u64 = 24;
/// A core keeps the first page of each binary, and that holds its headers and build ID.
const IDENTIFYING_BYTES: usize = 1024;
const CUT_SHORT: &str = "it is cut short; raise the limit with `ulimit -c unlimited`, or make room on the disk";

struct Core<'a> {
    bytes: &'a [u8],
    segments: &'a [ProgramHeader64<Endianness>],
    endian: Endianness,
}

impl Unwinder {
    /// Frames in a binary that has changed since the crash get no names.
    pub fn crash_in_core(&self, path: &Path) -> Result<Crash> {
        let read = || self.read_core(&map(&open_regular(path)?)?);
        read().with_context(|| format!("cannot read the core file {}", path.display()))
    }

    pub(super) fn read_core(&self, bytes: &[u8]) -> Result<Crash> {
        let core = &Core::parse(bytes)?;
        // The kernel writes the thread that got the signal first.
        let status = core.note(NT_PRSTATUS).context(CUT_SHORT)?;
        let registers = Registers::from_user(|index| word_at(status, REGISTERS_AT + index * 8)).context(CUT_SHORT)?;
        let signal = bytes_at(status, SIGNAL_AT).map(i16::from_ne_bytes).context(CUT_SHORT)?.into();
        let pid = core.note(NT_PRPSINFO).and_then(|info| bytes_at(info, PID_AT)).context(CUT_SHORT)?;
        ensure!(core.segments.iter().all(|segment| segment.data(core.endian, bytes).is_ok()), CUT_SHORT);
        let mappings = core.note(NT_FILE).and_then(mappings).context("it does not list the program's files")?;
        let first_pages: Vec<_> =
            mappings.iter().filter(|m| m.file_offset == 0).map(|m| (m.name.clone(), m.addresses.start)).collect();
        let region = |mapping: Mapping| {
            let name = mapping.name.clone();
            let start = first_pages.iter().find(|(file, _)| *file == name).map(|(_, start)| *start);
            let open: Opener = Box::new(move || {
                let then = start.and_then(|start| core.memory::<IDENTIFYING_BYTES>(start));
                self.binary(Path::new(&name), &name).filter(|now| then.is_none_or(|then| now.bytes.starts_with(&then)))
            });
            Region { mapping, binary: LazyCell::new(open) }
        };
        let regions: Vec<Region> = mappings.into_iter().map(region).collect();
        let calls = walk(registers, &regions, &|address| core.memory(address).map(u64::from_ne_bytes));
        Ok(Crash { pid: u32::from_ne_bytes(pid), signal, frames: name_crash(&calls, self.is_own) })
    }
}

impl<'a> Core<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Core<'a>> {
        let header = FileHeader64::<Endianness>::parse(bytes).ok().context("it is not a core file")?;
        let endian = header.endian()?;
        ensure!(header.e_type(endian) == ET_CORE, "it is not a core file");
        ensure!(header.e_machine(endian) == arch::MACHINE, "it is from another kind of processor");
        Ok(Core { bytes, segments: header.program_headers(endian, bytes).ok().context(CUT_SHORT)?, endian })
    }

    fn note(&self, kind: u32) -> Option<&'a [u8]> {
        let lists = self.segments.iter().filter_map(|segment| segment.notes(self.endian, self.bytes).ok()?);
        let mut notes = lists.flat_map(|notes| notes.map_while(Result::ok));
        notes.find(|note| note.name() == b"CORE" && note.n_type(self.endian) == kind).map(|note| note.desc())
    }

    fn memory<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.segments.iter().filter(|segment| segment.p_type(self.endian) == PT_LOAD).find_map(|segment| {
            bytes_at(segment.data(self.endian, self.bytes).ok()?, address.checked_sub(segment.p_vaddr(self.endian))?)
        })
    }
}

/// The note holds a count and the page size; then each mapping's start, end and page in its file; then their names.
fn mappings(note: &[u8]) -> Option<Vec<Mapping>> {
    let (count, page_size) = (usize::try_from(word_at(note, 0)?).ok()?, word_at(note, 8)?);
    let (entries, names) = note.get(16..)?.split_at_checked(count.checked_mul(24)?)?;
    let mapping = |(entry, name): (&[u8], &[u8])| {
        Some(Mapping {
            addresses: word_at(entry, 0)?..word_at(entry, 8)?,
            file_offset: word_at(entry, 16)?.checked_mul(page_size)?,
            name: String::from_utf8_lossy(name).into_owned(),
        })
    };
    entries.chunks(24).zip(names.split(|&byte| byte == 0)).map(mapping).collect()
}
