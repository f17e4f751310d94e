//! The arguments of an MPI call that has not returned, read from where the library's own code has put them.
//!
//! That needs no debug information, and does not depend on the program's language or on how it computed them.

use std::collections::HashMap;
use std::os::unix::fs::FileExt;

use addr2line::gimli;
use iced_x86::Register;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::binary::Binary;
use super::copies::{ARGUMENTS, Copies, PRESERVED, Place, Value};
use super::frame_rules::{FrameRules, saved_at};
use super::live::LiveProcess;
use super::walk::Call;

/// Open MPI's table of the functions that send and receive, and how many words of it are searched.
const OPEN_MPI_TRANSPORT: (&str, u64) = ("mca_pml", 32);
const OPEN_MPI_WORLD: &str = "ompi_mpi_comm_world";

/// The low halves of a call's arguments. They may be anything of the user's, so they are never stored.
#[derive(Clone, PartialEq, Eq)]
pub struct Arguments {
    /// The path of the library that was called.
    pub library: String,
    /// `None` where no copy is left, or the copies differ.
    pub values: [Option<u32>; ARGUMENTS],
    /// What stands for `MPI_COMM_WORLD` in this process, if the library is Open MPI.
    pub open_mpi_world: Option<u32>,
}

/// Remembers what it has learned of libraries, so that one serves all ranks of a node.
#[derive(Default)]
pub struct ArgumentReader {
    /// By build, and by the start and the return address of each function on the way.
    copies: HashMap<Vec<(String, u64, u64)>, Option<Copies>>,
    variables: HashMap<(String, &'static str), Option<Variable>>,
}

#[derive(Clone, Copy)]
enum Variable {
    At(u64),
    /// The program may have a copy that replaces the library's, so this slot has the address.
    Through(u64),
}

type Memory<'a> = &'a dyn Fn(u64) -> Option<u64>;

impl ArgumentReader {
    /// Of the outermost call of a wanted C function in a thread, which does not feel that. Only x86-64 gives any.
    pub fn read(&mut self, process: &mut LiveProcess, thread: u32, wanted: &dyn Fn(&str) -> bool) -> Option<Arguments> {
        if !cfg!(target_arch = "x86_64") {
            return None;
        }
        let (memory, capture, calls) = process.unnamed_stack(thread)?;
        let word = |address: u64| {
            let mut bytes = [0; 8];
            memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_ne_bytes(bytes))
        };
        // Saved registers are taken from the copy alone, as the innermost frames have changed since.
        let register = |depth: usize, register: Register| match register {
            Register::RSP => Some(calls[depth].stack_pointer),
            _ => {
                let (_, number) = PRESERVED.iter().find(|(preserved, _)| *preserved == register)?;
                capture.word(saved_at(&calls[..=depth], gimli::Register(*number))?)
            }
        };
        let (depth, entry) = (1..calls.len().saturating_sub(1))
            .rev()
            .find_map(|depth| Some((depth, entry_of(&calls[depth], &calls[depth + 1], wanted)?)))?;
        if calls[..=depth].iter().any(|call| call.interrupted) {
            return None;
        }
        let mut path = Vec::new();
        let outer = self.follow(&mut path, Copies::at_entry(), &calls[depth], entry)?;
        // Open MPI leaves peer and tag to its transport, which keeps them in the request that it waits for.
        let inner = self
            .transport_entry(&calls[depth], &calls[depth - 1], &word)
            .and_then(|entry| self.follow(&mut path, outer.passed_on(), &calls[depth - 1], entry));

        let mut found: [Vec<u32>; ARGUMENTS] = Default::default();
        for (at, copies) in [(depth, outer), (depth - 1, inner.unwrap_or_default())] {
            let frame = calls[at].stack_pointer..calls[at + 1].stack_pointer + 8 * ARGUMENTS as u64;
            for (place, value) in copies.0 {
                let Value::Argument(index) = value else { continue };
                let read = match place {
                    Place::Register(name, part) => register(at, name).map(|whole| whole >> (32 * part)),
                    Place::Memory(base, distance) => register(at, base)
                        .and_then(|base| base.checked_add_signed(distance))
                        .filter(|address| at < depth || frame.contains(address))
                        .and_then(word),
                };
                found[index].extend(read.map(|value| value as u32));
            }
        }
        Some(Arguments {
            library: calls[depth].frame.module.clone()?,
            values: found.map(|copies| copies.first().copied().filter(|first| copies.iter().all(|copy| copy == first))),
            open_mpi_world: self.variable(&calls[depth], OPEN_MPI_WORLD, &word).map(|address| address as u32),
        })
    }

    fn follow(&mut self, path: &mut Vec<(String, u64, u64)>, from: Copies, call: &Call, entry: u64) -> Option<Copies> {
        let (binary, after) = (call.binary.as_ref().filter(|_| call.is_return)?, call.frame.offset + 1);
        path.push((binary.build().to_owned(), entry, after));
        self.copies.entry(path.clone()).or_insert_with(|| from.follow(binary, entry, after)).clone()
    }

    /// The start of the callee, if it is in Open MPI's table. Any other may have been reached by a tail call, with
    /// other arguments.
    fn transport_entry(&mut self, caller: &Call, callee: &Call, word: Memory) -> Option<u64> {
        let (name, words) = OPEN_MPI_TRANSPORT;
        let table = self.variable(caller, name, word)?;
        let start = FrameRules::at(callee.binary.as_ref()?, callee.frame.offset)?.function.start;
        (0..words).any(|index| word(table + 8 * index) == Some(in_memory(callee, start))).then_some(start)
    }

    /// The address of a global variable, as the binary of this call sees it.
    fn variable(&mut self, call: &Call, name: &'static str, word: Memory) -> Option<u64> {
        let binary = call.binary.as_ref()?;
        match (*self.variables.entry((binary.build().to_owned(), name)).or_insert_with(|| find_variable(binary, name)))?
        {
            Variable::At(address) => Some(in_memory(call, address)),
            Variable::Through(slot) => word(in_memory(call, slot)),
        }
    }
}

/// An address of a call's binary as one in the process.
fn in_memory(call: &Call, address: u64) -> u64 {
    (call.address - u64::from(call.is_return)).wrapping_sub(call.frame.offset).wrapping_add(address)
}

/// Where a wanted function starts, if this is a call of one. It may since have jumped to code without a name.
fn entry_of(call: &Call, caller: &Call, wanted: &dyn Fn(&str) -> bool) -> Option<u64> {
    let binary = call.binary.as_ref()?;
    let imported = caller.binary.as_ref().and_then(|binary| binary.called_before(caller.frame.offset + 1));
    let names = [binary.function_at(call.frame.offset), imported.as_deref()];
    names.into_iter().flatten().filter(|name| wanted(name)).find_map(|name| binary.start_of(name))
}

fn find_variable(binary: &Binary, name: &str) -> Option<Variable> {
    let elf = binary.elf()?;
    let symbol = elf.dynamic_symbols().chain(elf.symbols()).find(|symbol| symbol.name() == Ok(name))?;
    let is_it = |index| elf.dynamic_symbol_table().and_then(|table| table.symbol_by_index(index).ok()?.name().ok());
    let slot = elf.dynamic_relocations().into_iter().flatten().find(|(_, relocation)| {
        relocation.addend() == 0
            && matches!(relocation.target(), RelocationTarget::Symbol(index) if is_it(index) == Some(name))
    });
    Some(slot.map_or(Variable::At(symbol.address()), |(slot, _)| Variable::Through(slot)))
}
