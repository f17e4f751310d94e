//! One program or library: its code and its unwinding tables. Addresses here are the file's own, before loading.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, OnceLock};

use memmap2::{Mmap, MmapMut, UncheckedAdvice};
use object::read::elf::{ElfFile64, FileHeader};
use object::{Endianness, Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::arch;
use super::files::{bytes_at, lock};
use super::symbols::Symbols;
use super::tables::Tables;

pub type Elf<'a> = ElfFile64<'a, Endianness>;

pub struct Binary {
    pub name: String,
    pub bytes: Arc<Mmap>,
    pub file: Option<File>,
    /// Each loaded segment's address, and its place in the file.
    segments: Vec<(u64, Range<u64>)>,
    symbols: OnceLock<Symbols>,
    build: OnceLock<String>,
    /// What [`Binary::imported_at`] has found, as that goes through all relocations.
    slots: Mutex<HashMap<u64, Option<String>>>,
    tables: Mutex<Option<Tables>>,
}

pub fn map(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: the mapping is only read, by parsers that check every bound. A file that is cut short meanwhile
    // raises SIGBUS, as it does in the ranks that run it.
    unsafe { Mmap::map(file) }
}

impl Binary {
    pub fn open(file: File, name: &str) -> Option<Binary> {
        Binary::new(map(&file).ok()?, Some(file), name)
    }

    /// For the kernel's vDSO, which has no file.
    pub fn from_image(image: &[u8], name: &str) -> Option<Binary> {
        let mut bytes = MmapMut::map_anon(image.len()).ok()?;
        bytes.copy_from_slice(image);
        Binary::new(bytes.make_read_only().ok()?, None, name)
    }

    fn new(bytes: Mmap, file: Option<File>, name: &str) -> Option<Binary> {
        let elf = Elf::parse(&*bytes).ok().filter(|elf| elf.elf_header().e_machine(elf.endian()) == arch::MACHINE)?;
        let placed = |(address, (start, size)): (u64, (u64, u64))| (address, start..start.saturating_add(size));
        let segments = elf.segments().map(|segment| (segment.address(), segment.file_range())).map(placed).collect();
        Some(Binary {
            name: name.to_owned(),
            bytes: Arc::new(bytes),
            file,
            segments,
            symbols: OnceLock::new(),
            build: OnceLock::new(),
            slots: Mutex::default(),
            tables: Mutex::default(),
        })
    }

    pub fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(&self.bytes[..]).ok()
    }

    /// False once the file has been cut short, as by copying over it: reading its end would kill us.
    pub fn is_whole(&self) -> bool {
        self.file.as_ref().is_none_or(|file| file.metadata().is_ok_and(|file| file.len() >= self.bytes.len() as u64))
    }

    fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| {
            let symbols = Symbols::of(&self.bytes);
            if self.file.is_some() {
                // SAFETY: the pages are a file's and unchanged, so they come back the same when they are read again.
                let _ = unsafe { self.bytes.unchecked_advise(UncheckedAdvice::DontNeed) };
            }
            symbols
        })
    }

    /// Mangled.
    pub fn function_at(&self, address: u64) -> Option<&str> {
        self.symbols().function_at(&self.bytes, address)
    }

    pub fn start_of(&self, mangled: &str) -> Option<u64> {
        self.symbols().start_of(&self.bytes, mangled)
    }

    /// Tells this build from others: its build ID, or else its size and time.
    pub fn build(&self) -> &str {
        let stamp = || self.file.as_ref()?.metadata().ok().map(|file| format!("{}-{}", file.len(), file.mtime()));
        self.build.get_or_init(|| self.build_id().or_else(stamp).unwrap_or_default())
    }

    /// In hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        Some(hex::encode(self.elf()?.build_id().ok()??))
    }

    /// The address of the file's first byte: zero, unless it is a program that loads at a fixed place.
    pub fn base(&self) -> u64 {
        self.segments.first().map_or(0, |(address, file)| address.wrapping_sub(file.start))
    }

    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        let (address, file) = self.segments.iter().find(|(_, file)| file.contains(&file_offset))?;
        address.checked_add(file_offset - file.start)
    }

    pub fn code<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let in_file = |(start, file): &(u64, Range<u64>)| {
            file.start.checked_add(address.checked_sub(*start)?).filter(|offset| file.contains(offset))
        };
        bytes_at(&self.bytes, self.segments.iter().find_map(in_file)?)
    }

    /// The function of another library that the call before a return address asked for.
    pub fn called_before(&self, return_address: u64) -> Option<String> {
        let slot = self.slot_called_before(return_address)?;
        lock(&self.slots).entry(slot).or_insert_with(|| self.imported_at(slot).map(str::to_owned)).clone()
    }

    /// Where the loader puts that function's address.
    pub fn slot_called_before(&self, return_address: u64) -> Option<u64> {
        arch::called_slot(&|at| self.code(at), return_address)
    }

    fn imported_at(&self, slot: u64) -> Option<&str> {
        let elf = self.elf()?;
        let (_, relocation) = elf.dynamic_relocations()?.find(|(address, _)| *address == slot)?;
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()
    }

    /// They are taken out meanwhile, so that a thread which blocks on a rank's memory holds up no other.
    pub fn with_tables<T>(&self, work: impl FnOnce(&mut Tables) -> T) -> T {
        let known = lock(&self.tables).take();
        let read = || Some(Tables::of(&self.elf()?, &self.bytes, self.base()));
        let mut tables = known.or_else(read).unwrap_or_default();
        let result = work(&mut tables);
        *lock(&self.tables) = Some(tables);
        result
    }
}
