//! The symbols that a file defines, found through its hash table, and those that it takes from others.

use std::collections::BTreeMap;

use object::elf::{self, GnuHashHeader, HashHeader, Rela64, Sym64};
use object::{LittleEndian as LE, U32, U64};

use super::{Import, MAX_ENTRIES, Object, Reader, contents, sections, span};

const MAX_IMPORTS: usize = 1 << 14;
const MAX_NAME: usize = 512;

impl Object {
    pub fn defines(&self, file: &Reader, name: &str) -> bool {
        self.definition(file, name).is_some()
    }

    pub fn address_of(&self, file: &Reader, name: &str) -> Option<u64> {
        self.definition(file, name).map(|symbol| symbol.st_value.get(LE))
    }

    fn definition(&self, file: &Reader, name: &str) -> Option<Sym64<LE>> {
        let wanted = |index: u32| {
            let symbol = self.symbol(file, index)?;
            (is_defined(&symbol) && self.name(file, symbol.st_name.get(LE))? == name).then_some(symbol)
        };
        match self.table(elf::DT_GNU_HASH) {
            Some(table) => gnu_candidates(file, table, name)?.find_map(wanted),
            None => sysv_candidates(file, self.table(elf::DT_HASH)?, name)?.find_map(wanted),
        }
    }

    fn symbol(&self, file: &Reader, index: u32) -> Option<Sym64<LE>> {
        file.entry(self.table(elf::DT_SYMTAB)?, index.into())
    }

    /// Where a text first stands among the names of the symbols, each of which ends with a NUL.
    pub fn find_in_names(&self, file: &Reader, text: &str) -> Option<u64> {
        file.find(span(self.table(elf::DT_STRTAB)?, *self.tags.get(&elf::DT_STRSZ)?), text.as_bytes())
    }

    /// The text of a `const char name[]`, exported or not.
    pub fn constant(&self, file: &Reader, name: &str) -> Option<String> {
        let symbol = self.definition(file, name).or_else(|| private_definition(file, name))?;
        file.string(self.offset_of(symbol.st_value.get(LE))?)
    }

    pub fn known_imports(&self) -> Option<&[Import]> {
        self.imports.get().map(Vec::as_slice)
    }

    /// Read from the relocations, which also tell when each symbol is looked up.
    pub fn imports(&self, file: &Reader) -> &[Import] {
        self.imports.get_or_init(|| {
            let binds_now = self.tags.contains_key(&elf::DT_BIND_NOW)
                || self.has_flag(elf::DT_FLAGS, elf::DF_BIND_NOW)
                || self.has_flag(elf::DT_FLAGS_1, elf::DF_1_NOW);
            let relative = self.tags.get(&elf::DT_RELACOUNT).copied().unwrap_or(0);
            let calls = self.relocations(file, elf::DT_JMPREL, elf::DT_PLTRELSZ, 0);
            let others = self.relocations(file, elf::DT_RELA, elf::DT_RELASZ, relative);
            // A library sorts what it defines behind what it lacks. A program mixes the two.
            let hashed = self.table(elf::DT_GNU_HASH).and_then(|table| file.get::<GnuHashHeader<LE>>(table));
            let first_own = hashed.filter(|_| self.interpreter.is_none()).map(|header| header.symbol_base.get(LE));
            let mut used = BTreeMap::new();
            for (relocation, is_call) in calls.map(|call| (call, true)).chain(others.map(|other| (other, false))) {
                let index = relocation.r_sym(LE, false);
                if index != 0 && first_own.is_none_or(|first| first <= 1 || index < first) && used.len() < MAX_IMPORTS {
                    used.insert(index, (is_call && !binds_now, self.is_copy(relocation.r_type(LE, false))));
                }
            }
            let import = |(index, (lazy, copied)): (u32, (bool, bool))| {
                let symbol = self.symbol(file, index).filter(|symbol| copied || !is_defined(symbol))?;
                let name = self.name(file, symbol.st_name.get(LE)).filter(|name| name.len() <= MAX_NAME)?;
                Some(Import { name, weak: symbol.st_bind() == elf::STB_WEAK, lazy })
            };
            used.into_iter().filter_map(import).collect()
        })
    }

    fn relocations(&self, file: &Reader, table: u32, size: u32, skip: u64) -> impl Iterator<Item = Rela64<LE>> {
        let whole = self.table(table).zip(self.tags.get(&size)).map_or(0..0, |(start, &size)| span(start, size));
        file.table(whole.start.saturating_add(skip.saturating_mul(size_of::<Rela64<LE>>() as u64))..whole.end)
    }

    /// Whether a relocation copies a library's variable into the program, which then seems to define it.
    fn is_copy(&self, kind: u32) -> bool {
        matches!(
            (self.machine, kind),
            (elf::EM_X86_64, elf::R_X86_64_COPY)
                | (elf::EM_AARCH64, elf::R_AARCH64_COPY)
                | (elf::EM_PPC64, elf::R_PPC64_COPY)
                | (elf::EM_RISCV, elf::R_RISCV_COPY)
        )
    }
}

fn is_defined(symbol: &Sym64<LE>) -> bool {
    symbol.st_shndx.get(LE) != elf::SHN_UNDEF
}

fn word(file: &Reader, table: u64, index: u32) -> Option<u32> {
    file.entry::<U32<LE>>(table, index.into()).map(|word| word.get(LE))
}

fn gnu_candidates(file: &Reader, table: u64, name: &str) -> Option<impl Iterator<Item = u32>> {
    let header: GnuHashHeader<LE> = file.get(table)?;
    let hash = elf::gnu_hash(name.as_bytes());
    let filter = table + size_of_val(&header) as u64;
    let bits: U64<LE> = file.entry(filter, (hash / 64).checked_rem(header.bloom_count.get(LE))?.into())?;
    if bits.get(LE) >> (hash % 64) & 1 == 0 {
        return None;
    }
    let buckets = filter + 8 * u64::from(header.bloom_count.get(LE));
    let hashes = buckets + 4 * u64::from(header.bucket_count.get(LE));
    let entry = move |index: u32| Some((index, word(file, hashes, index.checked_sub(header.symbol_base.get(LE))?)?));
    let first = word(file, buckets, hash.checked_rem(header.bucket_count.get(LE))?)?;
    let next = move |&(index, hash): &(u32, u32)| if hash & 1 == 0 { entry(index.checked_add(1)?) } else { None };
    let chain = std::iter::successors(entry(first), next).take(MAX_ENTRIES as usize);
    Some(chain.filter(move |(_, other)| other | 1 == hash | 1).map(|(index, _)| index))
}

fn sysv_candidates(file: &Reader, table: u64, name: &str) -> Option<impl Iterator<Item = u32>> {
    let header: HashHeader<LE> = file.get(table)?;
    let buckets = table + size_of_val(&header) as u64;
    let links = buckets + 4 * u64::from(header.bucket_count.get(LE));
    let first = word(file, buckets, elf::hash(name.as_bytes()).checked_rem(header.bucket_count.get(LE))?);
    let chain = std::iter::successors(first, move |&index| word(file, links, index));
    Some(chain.take_while(|&index| index != 0).take(MAX_ENTRIES as usize))
}

/// Looks in the full symbol table, which a stripped file lacks.
fn private_definition(file: &Reader, name: &str) -> Option<Sym64<LE>> {
    let section = |wanted: &str| sections(file).find(|(name, _)| name == wanted).map(|(_, section)| contents(&section));
    let names = section(".strtab")?;
    let offset = file.find(names.clone(), format!("{name}\0").as_bytes())? - names.start;
    file.table::<Sym64<LE>>(section(".symtab")?).find(|symbol| u64::from(symbol.st_name.get(LE)) == offset)
}
