//! Whether a process has put a library to work, going by how much of the library's zeroed data it has written.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, elf};

use super::{Pid, maps};

/// Loading an MPI library and asking for its version writes one page at most. `MPI_Init` writes 14 to 63.
const LEAST_PAGES: usize = 8;
const MOST_PAGES: u64 = 1 << 16;
/// In `pagemap`: present, and this process's alone, as a page that was only read is not.
const WRITTEN: u64 = 1 << 63 | 1 << 56;

/// `library` is a path below `root`. An MPI whose rank runs alone may show no other sign of having started.
pub fn has_filled_static_data(pid: Pid, root: &Path, library: &str) -> bool {
    written_pages(pid, root, library).is_some_and(|pages| pages >= LEAST_PAGES)
}

fn written_pages(pid: Pid, root: &Path, library: &str) -> Option<usize> {
    let base = maps::read(pid).ok()?.into_iter().find(|map| map.name == library)?.addresses.start;
    let zeroed = zeroed_data(&File::open(root.join(library.trim_start_matches('/'))).ok()?)?;
    let size = rustix::param::page_size() as u64;
    let first = base.checked_add(zeroed.start)?.div_ceil(size);
    let count = (base.checked_add(zeroed.end)? / size).saturating_sub(first).min(MOST_PAGES);
    let mut entries = vec![0; count as usize * 8];
    File::open(format!("/proc/{pid}/pagemap")).ok()?.read_exact_at(&mut entries, first * 8).ok()?;
    let is_written = |entry: &[u8; 8]| u64::from_ne_bytes(*entry) & WRITTEN == WRITTEN;
    let pages: Vec<u64> =
        (first..).zip(entries.as_chunks().0).filter(|(_, entry)| is_written(entry)).map(|(page, _)| page).collect();
    // One write can bring a whole huge page.
    let per_huge_page = size / 8;
    let blocks = pages.chunk_by(|a, b| a / per_huge_page == b / per_huge_page);
    Some(blocks.map(|block| if block.len() as u64 == per_huge_page { 1 } else { block.len() }).sum())
}

/// Its `.bss`, counted from where it is loaded.
fn zeroed_data(library: &File) -> Option<Range<u64>> {
    let file = &ReadCache::new(library);
    let header = elf::FileHeader64::<Endianness>::parse(file).ok()?;
    let endian = header.endian().ok().filter(|&endian| header.e_type(endian) == elf::ET_DYN)?;
    let last = header.program_headers(endian, file).ok()?.iter().rfind(|it| it.p_type(endian) == elf::PT_LOAD)?;
    let after = |size| last.p_vaddr(endian).checked_add(size);
    Some(after(last.p_filesz(endian))?..after(last.p_memsz(endian))?)
}
