//! A binary's unwinding tables, with the rules that have been worked out from them.
//!
//! A rule is found by going through its whole function, which in a large Fortran routine takes milliseconds. Addresses
//! here are the file's own, so that what is learned of one rank serves all others.

use std::ops::{Deref, Range};
use std::sync::Arc;

use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder as _};
use memmap2::Mmap;
use object::{Object, ObjectSection};

use super::arch::{self, Cursor};

/// Without a binary's, it follows frame pointers.
#[derive(Default)]
pub struct Tables {
    unwinder: arch::Tables<Section>,
    rules: arch::Cache,
}

#[derive(Default)]
struct Section(Option<Arc<Mmap>>, Range<usize>);

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_ref().and_then(|file| file.get(self.1.clone())).unwrap_or_default()
    }
}

impl Tables {
    /// `elf` is parsed from `bytes`, and `base` is the address of their first.
    pub fn of<'a>(elf: &impl Object<'a>, bytes: &Arc<Mmap>, base: u64) -> Tables {
        let data = |name| {
            let (start, size) = elf.section_by_name(name)?.file_range()?;
            Some(Section(Some(Arc::clone(bytes)), start as usize..start.saturating_add(size) as usize))
        };
        let range = |name| elf.section_by_name(name).map(|s| s.address()..s.address().saturating_add(s.size()));
        let sections = ExplicitModuleSectionInfo {
            base_svma: base,
            text_svma: range(".text"),
            got_svma: range(".got"),
            eh_frame_svma: range(".eh_frame"),
            eh_frame: data(".eh_frame"),
            eh_frame_hdr_svma: range(".eh_frame_hdr"),
            eh_frame_hdr: data(".eh_frame_hdr"),
            debug_frame: data(".debug_frame").filter(|_| data(".eh_frame").is_none()),
            ..ExplicitModuleSectionInfo::default()
        };
        let mut tables = Tables::default();
        tables.unwinder.add_module(Module::new(String::new(), 0..u64::MAX, base, sections));
        tables
    }

    /// Moves the cursor to the caller of the frame at `address`, and gives the return address in the process's memory.
    pub fn leave(
        &mut self,
        address: FrameAddress,
        cursor: &mut Cursor,
        word: &dyn Fn(u64) -> Option<u64>,
    ) -> Result<Option<u64>, framehop::Error> {
        self.unwinder.unwind_frame(address, cursor, &mut self.rules, &mut |at| word(at).ok_or(()))
    }
}
