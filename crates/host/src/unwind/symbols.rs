//! Names for a binary's addresses, from its symbol tables.

use std::ops::Range;

use cpp_demangle::DemangleOptions;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, SymbolKind};

/// A binary's functions, by start. Their names stay in the file, as a large library has tens of megabytes of them.
pub struct Symbols(Vec<Function>);

struct Function {
    start: u64,
    size: u32,
    name_length: u32,
    name_at: usize,
}

impl Function {
    fn name<'a>(&self, bytes: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(bytes.get(self.name_at..)?.get(..self.name_length as usize)?).ok()
    }

    fn addresses(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.size.into())
    }
}

impl Symbols {
    /// The other methods take the same `bytes`.
    pub fn of(bytes: &[u8]) -> Symbols {
        let Ok(elf) = ElfFile64::<Endianness>::parse(bytes) else { return Symbols(Vec::new()) };
        let all = elf.symbols().chain(elf.dynamic_symbols());
        let functions =
            all.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0).filter_map(|symbol| {
                let name = symbol.name_bytes().ok()?;
                let name_at = name.as_ptr().addr().checked_sub(bytes.as_ptr().addr())?;
                Some(Function {
                    start: symbol.address(),
                    size: symbol.size() as u32,
                    name_length: name.len() as u32,
                    name_at,
                })
            });
        let mut functions: Vec<Function> = functions.collect();
        functions.sort_unstable_by_key(|function| function.start);
        Symbols(functions)
    }

    pub fn start_of(&self, bytes: &[u8], mangled: &str) -> Option<u64> {
        self.0.iter().find(|function| function.name(bytes) == Some(mangled)).map(|function| function.start)
    }

    /// Never the nearest function: in a stripped library that would be a wrong name.
    pub fn function_at<'a>(&self, bytes: &'a [u8], address: u64) -> Option<&'a str> {
        let before = &self.0[..self.0.partition_point(|function| function.start <= address)];
        let nearest = before.last()?.start;
        let aliases = before.iter().rev().take_while(|function| function.start == nearest);
        let names = aliases
            .filter(|function| function.addresses().contains(&address))
            .filter_map(|function| function.name(bytes));
        // Of a function's several names, the one with the fewest underscores is the one that programs use.
        names.min_by_key(|name| (name.matches('_').count(), name.len(), *name))
    }
}

/// Rust, C++ (without the parameters, which can fill a screen), and Fortran's module procedures.
pub fn demangle(name: &str) -> String {
    let cpp = || {
        let symbol = cpp_demangle::Symbol::new(name).ok().filter(|_| name.starts_with("_Z"))?;
        symbol.demangle(&DemangleOptions::new().no_params().no_return_type()).ok()
    };
    let gfortran = || name.strip_prefix("__")?.split_once("_MOD_");
    let intel = || name.strip_suffix('_')?.split_once("_mp_");
    let fortran = || gfortran().or_else(intel).map(|(module, procedure)| format!("{module}::{procedure}"));
    addr2line::demangle(name, addr2line::gimli::DW_LANG_Rust)
        .or_else(cpp)
        .or_else(fortran)
        .unwrap_or_else(|| name.into())
}
