//! Follows a thread's stack from its registers, through the memory of a process that lives or has left a core.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use framehop::FrameAddress;
use mpi_check_model::frame::Frame;

use super::arch::{self, Cursor, Registers};
use super::binary::Binary;
use super::symbols::demangle;
use super::tables::Tables;

/// Runaway recursion would go on for much longer.
const MAX_CALLS: usize = 256;
/// How far up a stack a function's caller is searched for.
const SEARCHED_BYTES: usize = 32 << 10;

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
    /// Where it goes on, in the process's memory.
    pub address: u64,
    pub stack_pointer: u64,
    /// A signal arrived here, so that the calls before this one are its handler's.
    pub interrupted: bool,
}

type Memory<'a> = &'a dyn Fn(u64) -> Option<u64>;

impl Region<'_> {
    /// An address in memory as one in the file, or as the place in the file where that cannot be read.
    pub fn locate(&self, address: u64) -> (Option<&Arc<Binary>>, u64) {
        let in_file = (address - self.mapping.addresses.start).wrapping_add(self.mapping.file_offset);
        let found = self.binary.as_ref().and_then(|binary| Some((binary, binary.address_of(in_file)?)));
        found.map_or((None, in_file), |(binary, offset)| (Some(binary), offset))
    }
}

pub fn region_at<'a, 'b>(regions: &'a [Region<'b>], address: u64) -> Option<&'a Region<'b>> {
    regions.iter().find(|region| region.mapping.addresses.contains(&address))
}

pub fn walk(registers: Registers, regions: &[Region], word: Memory) -> Vec<Call> {
    let (mut whole, mut frame_pointers) = (HashSet::new(), None);
    let (mut address, mut cursor) = (FrameAddress::InstructionPointer(registers.pc), registers.cursor());
    let (mut calls, mut interrupted) = (Vec::new(), false);
    for _ in 0..MAX_CALLS {
        let (pc, sp) = (address.address_for_lookup(), cursor.sp());
        let region = region_at(regions, pc);
        let is_return = address.is_return_address();
        let mut call =
            Call { is_return, address: address.address(), stack_pointer: sp, interrupted, ..Call::default() };
        call.frame.offset = pc;
        if let Some(region @ Region { mapping, .. }) = region {
            let (binary, offset) = region.locate(pc);
            call.frame = Frame { module: Some(mapping.name.clone()), offset, ..call.frame };
            if let Some(binary) = binary.filter(|binary| whole.contains(&mapping.addresses.start) || binary.is_whole())
            {
                // The unwinder cannot read a signal frame's rules, which refer to memory.
                if binary.code(offset + u64::from(is_return)) == Some(arch::SIGRETURN)
                    && let Some(saved) = Registers::from_signal_frame(|index| word(sp.checked_add(index * 8)?))
                {
                    (address, cursor, interrupted) = (FrameAddress::InstructionPointer(saved.pc), saved.cursor(), true);
                    continue;
                }
                whole.insert(mapping.addresses.start);
                call.binary = Some(Arc::clone(binary));
            }
        }
        interrupted = false;
        let lacks_frame_pointer = arch::frame_pointer(&cursor) == arch::UNKNOWN;
        let caller = if region.is_none() && !is_return && word(pc).is_none() {
            arch::leave_bad_call(&mut cursor, word)
        } else {
            match leave(&call, &mut cursor, &mut frame_pointers, word) {
                Ok(caller) if caller.is_some() || is_return => caller,
                _ if lacks_frame_pointer => find_caller(&call, regions, word).map(|found| {
                    cursor = found.cursor();
                    found.pc
                }),
                _ => None,
            }
        };
        calls.push(call);
        let Some(caller) = caller.and_then(FrameAddress::from_return_address) else { break };
        address = caller;
    }
    calls
}

/// `frame_pointers` serves the frames that have no binary.
fn leave(
    call: &Call,
    cursor: &mut Cursor,
    frame_pointers: &mut Option<Tables>,
    word: Memory,
) -> Result<Option<u64>, framehop::Error> {
    let after = FrameAddress::from_return_address(call.frame.offset.wrapping_add(1)).filter(|_| call.is_return);
    let address = after.unwrap_or(FrameAddress::InstructionPointer(call.frame.offset));
    match &call.binary {
        Some(binary) => binary.with_tables(|tables| tables.leave(address, cursor, word)),
        None => frame_pointers.get_or_insert_default().leave(address, cursor, word),
    }
}

/// Of a sleeping thread the kernel shows no frame pointer, and code without optimisation cannot be left without one.
/// So this searches the stack for what the function saved as it began: its caller's frame pointer and address.
fn find_caller(callee: &Call, regions: &[Region], word: Memory) -> Option<Registers> {
    let function = callee.binary.as_ref().and_then(|binary| binary.function_at(callee.frame.offset));
    let mut through_pointer = None;
    for at in (callee.stack_pointer.next_multiple_of(16)..).step_by(16).take(SEARCHED_BYTES / 16) {
        let Some((frame_pointer, pc)) = word(at).zip(word(at + 8)) else { break };
        let Some((Some(binary), after)) = region_at(regions, pc).map(|region| region.locate(pc)) else { continue };
        let (code, caller) = (|at| binary.code(at), Registers { pc, sp: at + 16, frame_pointer, link: 0 });
        if !binary.is_whole() || !arch::follows_call(&code, after) {
            continue;
        }
        // What earlier calls left in the function's variables looks the same, but those called something else.
        let (imported, direct) = (binary.called_before(after), arch::called_address(&code, after));
        let called = imported.as_deref().or_else(|| binary.function_at(direct?));
        if function.is_some() && called == function {
            return Some(caller);
        }
        if called.is_none() && (direct.is_none() || function.is_none()) {
            // A call through a pointer is believed if it leads on to the thread's start. Only the last can be main's.
            let rest = walk(
                Registers { pc: pc - 1, frame_pointer: frame_pointer.max(arch::UNKNOWN + 1), ..caller },
                regions,
                word,
            );
            let is_sound = rest.len() > 1 && rest.iter().all(|call| call.frame.module.is_some());
            if is_sound
                && through_pointer
                    .is_none_or(|(_, end)| rest[rest.len() - 1].stack_pointer >= end && function == Some("main"))
            {
                through_pointer = Some((caller, rest[rest.len() - 1].stack_pointer));
            }
        }
    }
    through_pointer.map(|(caller, _)| caller)
}

/// The frames of each call: more than one where a function was left by a tail call.
pub fn name(calls: &[Call], is_own: fn(&Frame) -> bool) -> Vec<Vec<Frame>> {
    let named = |call: &Call| {
        let Some(binary) = &call.binary else {
            return vec![Frame { function: call.frame.function.as_deref().map(demangle), ..call.frame.clone() }];
        };
        let frame = Frame { function: binary.function_at(call.frame.offset).map(demangle), ..call.frame.clone() };
        vec![Frame { build: is_own(&frame).then(|| binary.build().to_owned()), ..frame }]
    };
    let mut frames: Vec<Vec<Frame>> = calls.iter().map(named).collect();
    // MPI_Barrier often jumps to a nameless function and leaves no frame. Its caller still shows what it called.
    for (callee, caller) in frames.iter_mut().zip(calls.iter().skip(1)) {
        let Some(last) = callee.last().filter(|last| last.module != caller.frame.module && !is_own(last)) else {
            continue;
        };
        let binary = caller.binary.as_ref().filter(|_| caller.is_return);
        let called = binary.and_then(|binary| binary.called_before(caller.frame.offset + 1)).as_deref().map(demangle);
        if called.is_some() && called != last.function {
            callee.push(Frame { function: called, module: last.module.clone(), ..Frame::default() });
        }
    }
    frames
}

/// The stack as it was when the first signal arrived, before any handler ran.
pub fn name_crash(calls: &[Call], is_own: fn(&Frame) -> bool) -> Vec<Frame> {
    name(&calls[calls.iter().rposition(|call| call.interrupted).unwrap_or(0)..], is_own).concat()
}
