//! Follows a function's x86-64 code from its start to one of its calls, to find where its arguments are by then.
//!
//! Only plain copies are followed, and only a place that holds the argument on every path counts.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfo, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

use super::binary::Binary;
use super::frame_rules::FrameRules;

/// How many of a function's arguments are followed.
pub const ARGUMENTS: usize = 11;
const IN_REGISTERS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
/// The registers that a call preserves, with their numbers in the unwinding tables.
pub const PRESERVED: [(Register, u16); 6] = [
    (Register::RBX, 3),
    (Register::RBP, 6),
    (Register::R12, 12),
    (Register::R13, 13),
    (Register::R14, 14),
    (Register::R15, 15),
];
const NEVER_RETURNING: [&str; 4] = ["__stack_chk_fail", "__assert_fail", "abort", "exit"];
const MOST_STEPS: usize = 100_000;
const MOST_INSTRUCTIONS: usize = 16_000;
const MOST_CASES: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    /// An MPI library's, which does not change the arguments that it has put aside.
    Library,
    /// Its caller's, whose variables may change through any pointer and in any call.
    Program,
}

/// Four bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// Counted from the register's low end.
    Register(Register, usize),
    /// At this distance from where the register points.
    Memory(Register, i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// The low half of the argument with this index.
    Argument(usize),
    Constant(u32),
    /// Whatever the instruction at this address last copied.
    CopiedAt(u64),
    Address(u64),
    /// An entry of the jump table at this address.
    Case(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Copies(pub BTreeMap<Place, Value>);

impl Copies {
    /// As the calling convention has them at a function's start.
    pub fn at_entry() -> Copies {
        Copies((0..ARGUMENTS).map(|index| (passed_in(index, 8), Value::Argument(index))).collect())
    }

    /// What the function that is called next gets as its arguments.
    pub fn passed_on(&self) -> Copies {
        let passed = |index| Some((passed_in(index, 8), *self.0.get(&passed_in(index, 0))?));
        Copies((0..=IN_REGISTERS.len()).filter_map(passed).collect())
    }

    /// What the function that is called next gets as this argument.
    pub fn passed_as(&self, index: usize) -> Option<Value> {
        self.0.get(&passed_in(index, 0)).copied()
    }

    /// The copies just before the call that returns to `after`. `None` if the code cannot be followed there.
    pub fn follow(self, binary: &Binary, entry: u64, after: u64, code: Code) -> Option<Copies> {
        // With the copies before each instruction goes the one that leads there, as long as it is the only one.
        let (mut before, mut pending) = (BTreeMap::from([(entry, (self, None))]), BTreeSet::from([entry]));
        let (mut factory, mut call) = (InstructionInfoFactory::new(), None);
        for _ in 0..MOST_STEPS {
            let Some(address) = pending.pop_first() else { return Some(before.remove(&call?)?.0) };
            let instruction = decode(binary, address).filter(|_| before.len() < MOST_INSTRUCTIONS)?;
            let mut copies = before[&address].0.clone();
            if instruction.next_ip() == after && instruction.mnemonic() == Mnemonic::Call {
                call = Some(address);
            }
            let successors = copies.successors(binary, &instruction)?;
            copies.execute(&instruction, factory.info(&instruction), code);
            for next in successors {
                let has_changed = match before.get_mut(&next) {
                    Some((known, only_from)) if *only_from != Some(address) => {
                        *only_from = None;
                        known.keep_common(&copies)
                    }
                    _ => before.insert(next, (copies.clone(), Some(address))).is_none_or(|(old, _)| old != copies),
                };
                pending.extend(has_changed.then_some(next));
            }
        }
        None
    }

    /// Says whether any was lost.
    fn keep_common(&mut self, other: &Copies) -> bool {
        let count = self.0.len();
        self.0.retain(|place, value| other.0.get(place) == Some(value));
        self.0.len() < count
    }

    fn in_register(&self, register: Register) -> Option<Value> {
        self.0.get(&Place::Register(register.full_register(), 0)).copied()
    }

    fn successors(&self, binary: &Binary, instruction: &Instruction) -> Option<Vec<u64>> {
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        let never_returns = || binary.called_before(next).is_some_and(|name| NEVER_RETURNING.contains(&name.as_str()));
        Some(match instruction.flow_control() {
            FlowControl::Return | FlowControl::Exception | FlowControl::Interrupt => Vec::new(),
            FlowControl::Call | FlowControl::IndirectCall if never_returns() => Vec::new(),
            FlowControl::UnconditionalBranch => vec![target],
            FlowControl::ConditionalBranch => vec![next, target],
            FlowControl::IndirectBranch => match self.in_register(instruction.op0_register()) {
                Some(Value::Case(table)) => cases(binary, instruction.ip(), table)?,
                // A tail call leaves the function. Any other jump might go anywhere in it.
                _ if instruction.is_ip_rel_memory_operand() => Vec::new(),
                _ => FrameRules::at(binary, instruction.ip())?.is_frameless().then(Vec::new)?,
            },
            _ => vec![next],
        })
    }

    fn execute(&mut self, instruction: &Instruction, effects: &InstructionInfo, code: Code) {
        if code == Code::Program {
            self.name_source(instruction);
        }
        let written = self.written_by(instruction);
        let is_write = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
        for memory in effects.used_memory().iter().filter(|memory| is_write(memory.access())) {
            let is_variable = memory.base() == Register::RSP && memory.index() == Register::None;
            if code == Code::Program && (!is_variable || instruction.mnemonic() == Mnemonic::Call) {
                self.0.retain(|place, _| matches!(place, Place::Register(..)));
            }
            let start = memory.displacement() as i64;
            let bytes = start.saturating_sub(3)..start.saturating_add(memory.memory_size().size() as i64);
            self.0.retain(
                |place, _| !matches!(place, Place::Memory(base, at) if *base == memory.base() && bytes.contains(at)),
            );
        }
        let growth = stack_growth(instruction);
        for used in effects.used_registers().iter().filter(|used| is_write(used.access())) {
            let register = used.register().full_register();
            self.forget(|known| known == register && (register != Register::RSP || growth.is_none()));
        }
        if instruction.mnemonic() == Mnemonic::Call {
            self.forget(|known| known != Register::RSP && PRESERVED.iter().all(|(kept, _)| *kept != known));
        }
        if let Some(growth) = growth {
            let moved = |(place, value)| match place {
                Place::Memory(Register::RSP, at) => {
                    (at + growth >= 0).then_some((Place::Memory(Register::RSP, at + growth), value))
                }
                _ => Some((place, value)),
            };
            self.0 = std::mem::take(&mut self.0).into_iter().filter_map(moved).collect();
        }
        self.0.extend(written);
    }

    /// Gives a name to an unknown value that is about to be copied, so that the copy is known to equal it.
    fn name_source(&mut self, instruction: &Instruction) {
        let source = match instruction.mnemonic() {
            Mnemonic::Mov => places(instruction, 1),
            Mnemonic::Push => places(instruction, 0),
            _ => return,
        };
        if let Some(&low) = source.first() {
            self.0.entry(low).or_insert(Value::CopiedAt(instruction.ip()));
        }
    }

    /// Drops what these registers hold and point to.
    fn forget(&mut self, is_lost: impl Fn(Register) -> bool) {
        self.0.retain(|(Place::Register(register, _) | Place::Memory(register, _)), _| !is_lost(*register));
    }

    /// The known values that an instruction leaves in the places that it writes.
    fn written_by(&self, instruction: &Instruction) -> Vec<(Place, Value)> {
        use Mnemonic::*;
        let (first, second) = (places(instruction, 0), places(instruction, 1));
        let top = vec![Place::Memory(Register::RSP, 0), Place::Memory(Register::RSP, 4)];
        let only = |value| Vec::from_iter(first.first().map(|place| (*place, value)));
        let (to, from) = match (instruction.mnemonic(), &first[..], &second[..]) {
            _ if instruction.op_mask() != Register::None => return Vec::new(),
            (Mov, _, []) if instruction.try_immediate(1).is_ok() => {
                return only(Value::Constant(instruction.immediate(1) as u32));
            }
            (Xor, ..) if first == second => return only(Value::Constant(0)),
            (Push, [], _) if instruction.try_immediate(0).is_ok() => {
                return vec![(top[0], Value::Constant(instruction.immediate(0) as u32))];
            }
            (Lea, ..) if instruction.is_ip_rel_memory_operand() => {
                return only(Value::Address(instruction.ip_rel_memory_address()));
            }
            (Movsxd, ..) if instruction.memory_index_scale() == 4 => {
                match self.in_register(instruction.memory_base()) {
                    Some(Value::Address(table)) => return only(Value::Case(table)),
                    _ => return Vec::new(),
                }
            }
            (Add, [sum, _], [term, _]) => match (self.0.get(sum), self.0.get(term)) {
                (Some(Value::Case(a)), Some(Value::Address(b))) | (Some(Value::Address(a)), Some(Value::Case(b)))
                    if a == b =>
                {
                    return only(Value::Case(*a));
                }
                _ => return Vec::new(),
            },
            (Push, ..) => (top, first.clone()),
            (Pop, ..) => (first.clone(), top),
            (Movd | Vmovd, _, [low, ..]) => (first.clone(), vec![*low]),
            (Movq | Vmovq, _, [low, high, ..]) => (first.clone(), vec![*low, *high]),
            (Mov | Movsxd | Movaps | Movups | Movdqa | Movdqu | Vmovaps | Vmovups | Vmovdqa | Vmovdqu, ..) => {
                (first.clone(), second.clone())
            }
            (Punpckldq, [a, b, ..], [c, d, ..]) => (first.clone(), vec![*a, *c, *b, *d]),
            (Punpcklqdq, [a, b, ..], [c, d, ..]) => (first.clone(), vec![*a, *b, *c, *d]),
            _ => return Vec::new(),
        };
        let mut written: Vec<_> =
            to.iter().zip(&from).filter_map(|(to, from)| Some((*to, *self.0.get(from)?))).collect();
        // A copy of a pointer leads to the same memory. Of the stack pointer only the frame pointer's copy is kept.
        if let ([Place::Register(to, _), _], [Place::Register(from, _), _]) = (&to[..], &from[..])
            && (*from != Register::RSP || *to == Register::RBP)
        {
            written.extend(self.0.iter().filter_map(|(place, value)| match place {
                Place::Memory(base, at) if base == from => Some((Place::Memory(*to, *at), *value)),
                _ => None,
            }));
        }
        written
    }
}

/// `below` is how many bytes lie on the stack below the arguments.
fn passed_in(index: usize, below: i64) -> Place {
    match IN_REGISTERS.get(index) {
        Some(register) => Place::Register(*register, 0),
        None => Place::Memory(Register::RSP, below + 8 * (index - IN_REGISTERS.len()) as i64),
    }
}

fn decode(binary: &Binary, address: u64) -> Option<Instruction> {
    let instruction = Decoder::with_ip(64, &binary.code::<15>(address)?, address, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then_some(instruction)
}

/// Those of an operand, from its low end. None for one that is not a register, or memory at a fixed distance from one.
fn places(instruction: &Instruction, operand: u32) -> Vec<Place> {
    let (base, is_plain) = (instruction.memory_base(), instruction.memory_index() == Register::None);
    match (operand < instruction.op_count()).then(|| instruction.op_kind(operand)) {
        Some(OpKind::Register) => {
            let register = instruction.op_register(operand);
            (0..register.size() / 4).map(|part| Place::Register(register.full_register(), part)).collect()
        }
        Some(OpKind::Memory) if base.is_gpr64() && is_plain && !instruction.has_segment_prefix() => {
            let start = instruction.memory_displacement64() as i64;
            (0..instruction.memory_size().size() as i64 / 4).map(|part| Place::Memory(base, start + 4 * part)).collect()
        }
        _ => Vec::new(),
    }
}

/// By how many bytes an instruction lowers the stack pointer, if that is a fixed number.
fn stack_growth(instruction: &Instruction) -> Option<i64> {
    let constant = || instruction.try_immediate(1).ok().filter(|_| instruction.op0_register() == Register::RSP);
    match instruction.mnemonic() {
        Mnemonic::Call => Some(0),
        Mnemonic::Push | Mnemonic::Pop => Some((-instruction.stack_pointer_increment()).into()),
        Mnemonic::Sub => constant().map(|bytes| bytes as i64),
        Mnemonic::Add => constant().map(|bytes| -(bytes as i64)),
        _ => None,
    }
}

/// Where a `switch` may jump. A table's length is not known, and a target too many can only lose copies.
fn cases(binary: &Binary, jump: u64, table: u64) -> Option<Vec<u64>> {
    let function = FrameRules::at(binary, jump)?.function;
    let (mut starts, mut end, mut address) = (BTreeSet::new(), table + 4 * MOST_CASES, function.start);
    while function.contains(&address) {
        let instruction = decode(binary, address).filter(|_| starts.len() < MOST_INSTRUCTIONS)?;
        if instruction.is_ip_rel_memory_operand() && instruction.ip_rel_memory_address() > table {
            end = end.min(instruction.ip_rel_memory_address());
        }
        starts.insert(address);
        address = instruction.next_ip();
    }
    let entries = (table..end).step_by(4).map_while(|at| binary.code(at).map(i32::from_le_bytes));
    Some(
        entries.map(|entry| table.wrapping_add_signed(entry.into())).filter(|target| starts.contains(target)).collect(),
    )
}
