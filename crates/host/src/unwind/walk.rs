//! Follows a thread's stack from its registers, through the memory of a process that lives or has left a core.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use framehop::{FrameAddress, Unwinder as _};
use mpi_check_analysis::stacks::FrameExt;
use mpi_check_model::frame::Frame;

use super::arch::{self, Registers};
use super::binary::Binary;
use super::symbols::demangle;

/// Runaway recursion would go on for much longer.
const MAX_CALLS: usize = 256;

/// A file, or the vDSO, in a process's memory.
pub struct Mapping {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    pub name: String,
}

pub type Opener<'a> = Box<dyn FnOnce() -> Option<Arc<Binary>> + 'a>;

/// A mapping whose binary is opened only if a stack passes through it.
pub struct Region<'a> {
    pub mapping: Mapping,
    pub binary: LazyCell<Option<Arc<Binary>>, Opener<'a>>,
}

/// A frame that has no name yet.
#[derive(Default)]
pub struct Call {
    pub binary: Option<Arc<Binary>>,
    /// What is known without the binary. Its offset lies within the instruction.
    pub frame: Frame,
    pub is_return: bool,
    pub stack_pointer: u64,
    /// A signal arrived here, so that the calls before this one are its handler's.
    pub interrupted: bool,
}

pub fn walk(registers: Registers, regions: &[Region], word: &dyn Fn(u64) -> Option<u64>) -> Vec<Call> {
    let (mut tables, mut cache, mut loaded) = (arch::Tables::<&[u8]>::new(), arch::Cache::new(), HashSet::new());
    let (mut address, mut cursor) = (FrameAddress::InstructionPointer(registers.pc), registers.cursor());
    let (mut calls, mut interrupted) = (Vec::new(), false);
    for _ in 0..MAX_CALLS {
        let (pc, sp) = (address.address_for_lookup(), cursor.sp());
        let region = regions.iter().find(|region| region.mapping.addresses.contains(&pc));
        let mut call =
            Call { is_return: address.is_return_address(), stack_pointer: sp, interrupted, ..Call::default() };
        call.frame.offset = pc;
        if let Some(Region { mapping, binary }) = region {
            let in_file = (pc - mapping.addresses.start).wrapping_add(mapping.file_offset);
            let offset = binary.as_ref().and_then(|binary| binary.address_of(in_file));
            call.frame = Frame { module: Some(mapping.name.clone()), offset: offset.unwrap_or(in_file), ..call.frame };
            if let Some((binary, offset)) = binary.as_ref().zip(offset) {
                // The unwinder cannot read a signal frame's rules, which refer to memory.
                if binary.code(offset + u64::from(call.is_return)) == Some(arch::SIGRETURN)
                    && let Some(saved) = Registers::from_signal_frame(|index| word(sp.checked_add(index * 8)?))
                {
                    (address, cursor, interrupted) = (FrameAddress::InstructionPointer(saved.pc), saved.cursor(), true);
                    continue;
                }
                if loaded.insert(mapping.addresses.start)
                    && let Some(module) = binary.tables(mapping.addresses.clone(), pc.wrapping_sub(offset))
                {
                    tables.add_module(module);
                }
                call.binary = Some(Arc::clone(binary));
            }
        }
        calls.push(call);
        interrupted = false;
        let caller = if region.is_none() && !address.is_return_address() && word(pc).is_none() {
            arch::leave_bad_call(&mut cursor, word)
        } else {
            tables.unwind_frame(address, &mut cursor, &mut cache, &mut |at| word(at).ok_or(())).ok().flatten()
        };
        let Some(caller) = caller.and_then(FrameAddress::from_return_address) else { break };
        address = caller;
    }
    calls
}

/// The frames of each call: more than one where functions were inlined or left by a tail call.
pub fn name(calls: &[Call]) -> Vec<Vec<Frame>> {
    let named = |call: &Call| match (&call.binary, &call.frame.module) {
        (Some(binary), Some(module)) => binary.symbols().frames(module, call.frame.offset),
        _ => vec![Frame { function: call.frame.function.as_deref().map(demangle), ..call.frame.clone() }],
    };
    let mut frames: Vec<Vec<Frame>> = calls.iter().map(named).collect();
    // MPI_Barrier often jumps to a nameless function and leaves no frame. Its caller still shows what it called.
    for (callee, caller) in frames.iter_mut().zip(calls.iter().skip(1)) {
        let Some(last) = callee.last().filter(|last| !last.is_own() && last.module != caller.frame.module) else {
            continue;
        };
        let binary = caller.binary.as_ref().filter(|_| caller.is_return);
        let called = binary.and_then(|binary| binary.called_before(caller.frame.offset + 1)).map(demangle);
        if called.is_some() && called != last.function {
            callee.push(Frame { function: called, module: last.module.clone(), ..Frame::default() });
        }
    }
    frames
}

/// The stack as it was when the first signal arrived, before any handler ran.
pub fn name_crash(calls: &[Call]) -> Vec<Frame> {
    name(&calls[calls.iter().rposition(|call| call.interrupted).unwrap_or(0)..]).concat()
}
