//! A copy in memory of a binary whose file is about to become unreachable.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use object::read::ReadCache;
use object::read::elf::FileHeader;
use object::{Endianness, elf};
use rustix::fs::MemfdFlags;

use super::files::open_regular;

/// `None` if the file has more than `most` bytes, or none of these sections. It is read and not mapped, since a
/// mapped file whose container has ended raises SIGBUS.
pub fn copy_with_sections(path: &Path, sections: &[&str], most: u64) -> io::Result<Option<File>> {
    let mut file = open_regular(path)?;
    let status = file.metadata()?;
    if status.len() > most || has_section(&ReadCache::new(&file), sections) != Ok(true) {
        return Ok(None);
    }
    let mut copy = File::from(rustix::fs::memfd_create("binary", MemfdFlags::CLOEXEC)?);
    file.rewind()?;
    io::copy(&mut file.take(most), &mut copy)?;
    // Size and time stand for a missing build ID.
    copy.set_modified(status.modified()?)?;
    Ok(Some(copy))
}

fn has_section(file: &ReadCache<&File>, names: &[&str]) -> object::Result<bool> {
    let header = elf::FileHeader64::<Endianness>::parse(file)?;
    let endian = header.endian()?;
    let sections = header.sections(endian, file)?;
    Ok(names.iter().any(|name| sections.section_by_name(endian, name.as_bytes()).is_some()))
}
