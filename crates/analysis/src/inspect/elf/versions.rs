//! Symbol versions, such as `GLIBC_2.34`: those that a file defines and those that it needs.

use object::LittleEndian as LE;
use object::elf::{self, Verdaux, Verdef, Vernaux, Verneed};
use object::pod::Pod;

use super::{Object, Reader};

/// The longest list that is read, and the longest name.
const MAX_VERSIONS: usize = 255;

impl Object {
    /// Empty if there are too many to read, which counts as having no version information.
    pub(super) fn read_versions_defined(&self, file: &Reader) -> Vec<String> {
        let definitions = chain(file, self.table(elf::DT_VERDEF), |entry: &Verdef<LE>| entry.vd_next.get(LE));
        let name = |(offset, entry): (u64, Verdef<LE>)| {
            let first: Verdaux<LE> = file.get(offset + u64::from(entry.vd_aux.get(LE)))?;
            self.version_name(file, first.vda_name.get(LE))
        };
        let names: Vec<String> = definitions.map(name).collect::<Option<_>>().unwrap_or_default();
        if names.len() < MAX_VERSIONS { names } else { Vec::new() }
    }

    pub(super) fn read_versions_needed(&self, file: &Reader) -> Vec<(String, Vec<String>)> {
        let libraries = chain(file, self.table(elf::DT_VERNEED), |entry: &Verneed<LE>| entry.vn_next.get(LE));
        let library = |(offset, entry): (u64, Verneed<LE>)| {
            let first = offset + u64::from(entry.vn_aux.get(LE));
            let versions = chain(file, Some(first), |version: &Vernaux<LE>| version.vna_next.get(LE))
                .filter(|(_, version)| version.vna_flags.get(LE) & elf::VER_FLG_WEAK == 0)
                .filter_map(|(_, version)| self.version_name(file, version.vna_name.get(LE)));
            Some((self.version_name(file, entry.vn_file.get(LE))?, versions.collect()))
        };
        libraries.filter_map(library).collect()
    }

    fn version_name(&self, file: &Reader, offset: u32) -> Option<String> {
        self.name(file, offset).filter(|name| name.len() <= MAX_VERSIONS)
    }
}

/// A list in which each entry gives the distance to the next.
fn chain<T: Pod>(file: &Reader, first: Option<u64>, next: impl Fn(&T) -> u32) -> impl Iterator<Item = (u64, T)> {
    let read = |offset: u64| Some((offset, file.get::<T>(offset)?));
    let following = move |(offset, entry): &(u64, T)| match next(entry) {
        0 => None,
        distance => read(offset + u64::from(distance)),
    };
    std::iter::successors(first.and_then(read), following).take(MAX_VERSIONS)
}
