//! The build ID and the CPU level, from a file's notes.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::NoteIterator;

use super::{Object, Reader};

const MAX_NOTES: u64 = 1 << 14;

impl Object {
    pub(super) fn read_notes(&mut self, file: &Reader, range: Range<u64>, alignment: u64) {
        let bytes = file.bytes(range.start..range.end.min(range.start.saturating_add(MAX_NOTES)));
        let Ok(notes) = NoteIterator::<FileHeader64<LE>>::new(LE, alignment, &bytes) else { return };
        for note in notes.map_while(Result::ok) {
            if note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID {
                let digits = note.desc().iter().take(64).flat_map(|byte| [byte >> 4, byte & 15]);
                self.build_id = digits.map(|digit| char::from_digit(digit.into(), 16)).collect();
            }
            for property in note.gnu_properties(LE).into_iter().flatten().map_while(Result::ok) {
                if self.machine == elf::EM_X86_64 && property.pr_type() == elf::GNU_PROPERTY_X86_ISA_1_NEEDED {
                    let levels = property.data_u32(LE).unwrap_or(0) & 0xf;
                    self.cpu_level = levels.checked_ilog2().map(|bit| bit as u8 + 1);
                }
            }
        }
    }
}
