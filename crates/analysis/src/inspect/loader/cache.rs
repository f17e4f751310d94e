//! `ld.so.cache`, which `ldconfig` writes.

use std::cmp::Reverse;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::inspect::elf::Reader;

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER: usize = 48;
const ENTRY: usize = 24;
const MAX_SIZE: u64 = 8 << 20;

#[derive(Default)]
pub struct Cache {
    /// From the header of the current format on. Its offsets count from there.
    bytes: Vec<u8>,
}

impl Cache {
    /// A cache that is missing or damaged is empty, as it is to the loader.
    pub fn read(path: &Path) -> Cache {
        Reader::open(path).ok().and_then(|file| Cache::parse(file.bytes(0..MAX_SIZE))).unwrap_or_default()
    }

    fn parse(mut bytes: Vec<u8>) -> Option<Cache> {
        // Before glibc 2.32, a table in the old format comes first.
        if bytes.starts_with(OLD_MAGIC) {
            bytes.drain(..memchr::memmem::find(&bytes, MAGIC)?);
        }
        bytes.starts_with(MAGIC).then_some(Cache { bytes })
    }

    /// The files of this name, for any architecture, those for the highest CPU level that `level` allows first.
    pub fn find(&self, name: &str, level: u8) -> Vec<PathBuf> {
        let count = number(&self.bytes, MAGIC.len()).unwrap_or(0);
        let entries = self.bytes.get(HEADER..).unwrap_or_default().chunks_exact(ENTRY).take(count);
        let wanted = [name.as_bytes(), b"\0"].concat();
        let path = |entry: &[u8]| {
            self.bytes.get(number(entry, 4)?..).filter(|key| key.starts_with(&wanted))?;
            let path = CStr::from_bytes_until_nul(self.bytes.get(number(entry, 8)?..)?).ok()?;
            Some(PathBuf::from(OsStr::from_bytes(path.to_bytes())))
        };
        let mut paths: Vec<PathBuf> = entries.filter_map(path).filter(|path| level_of(path) <= level).collect();
        paths.sort_by_key(|path| Reverse(level_of(path)));
        paths
    }
}

fn number(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

/// 3 for a file in `glibc-hwcaps/x86-64-v3`.
fn level_of(path: &Path) -> u8 {
    let folder = path.parent().and_then(Path::to_str).unwrap_or_default();
    folder.rsplit_once("/glibc-hwcaps/x86-64-v").and_then(|(_, level)| level.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn cache(paths: &[&str]) -> Vec<u8> {
        let mut bytes = [MAGIC, &(paths.len() as u32).to_ne_bytes(), &[0; 24]].concat();
        let mut offset = HEADER + ENTRY * paths.len();
        for path in paths {
            let fields = [0x303, offset + path.rfind('/').unwrap() + 1, offset, 0, 0, 0];
            bytes.extend(fields.iter().flat_map(|&field| (field as u32).to_ne_bytes()));
            offset += path.len() + 1;
        }
        bytes.extend(paths.iter().flat_map(|path| path.bytes().chain([0])));
        bytes
    }

    #[test]
    fn both_formats_give_the_best_file_for_the_cpu() {
        let paths = ["/l/a.so.1", "/l/a.so", "/l/glibc-hwcaps/x86-64-v4/a.so", "/l/glibc-hwcaps/x86-64-v2/a.so"];
        for bytes in [cache(&paths), [OLD_MAGIC, &[0; 29], &cache(&paths)].concat()] {
            assert_eq!(Cache::parse(bytes).unwrap().find("a.so", 3), [paths[3], paths[1]].map(PathBuf::from));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_cache_yields_no_more_than_it_holds(at in 0..100usize, byte: u8, length in 0..120usize) {
            let mut bytes = cache(&["/l/a.so", "/l/b.so"]);
            bytes[at] = byte;
            bytes.truncate(length);
            prop_assert!(Cache::parse(bytes).unwrap_or_default().find("a.so", 4).len() <= 2);
        }
    }
}
