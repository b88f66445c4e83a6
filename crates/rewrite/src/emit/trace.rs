//! The probes that write a trace, and the script that explains it.
//!
//! A block starts by writing its address at the cursor and moving the cursor past all of its
//! words. Its probes then fill those in, so the trace stays in step wherever the block stops.

use alloc::vec::Vec;

use abi::context::slot;
use abi::trace::{BLOCK_WORDS, Question};
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic};

use super::Emitter;
use crate::accesses::{self, Access, Address, Shape};
use crate::decode::Kind;
use crate::image::Relocation;
use crate::program::Node;
use crate::script::{self, Flow, Operand, Role, Step, Writer};
use crate::x86::{self, R9, R10, RAX, RSP};

const RDI: u8 = 7;

/// The words of a gather.
const MOST_WORDS_TOGETHER: usize = 17;

pub struct Tracer {
    pub script: Writer,
    /// While a block is open: the field that moves the cursor, then the field of each word.
    fields: Vec<u32>,
    factory: InstructionInfoFactory,
    /// Of the instruction that is being written.
    instruction: Instruction,
    accesses: Vec<Access>,
    shape: Shape,
}

impl Default for Tracer {
    fn default() -> Self {
        Self {
            script: Writer::default(),
            fields: Vec::new(),
            factory: InstructionInfoFactory::new(),
            instruction: Instruction::default(),
            accesses: Vec::new(),
            shape: Shape::Fixed,
        }
    }
}

pub struct Bookmark {
    script: script::Bookmark,
    fields: Vec<u32>,
}

impl Tracer {
    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            script: self.script.bookmark(),
            fields: self.fields.clone(),
        }
    }

    /// A block that was open there is open again, and closing it writes all its fields anew.
    pub fn go_back(&mut self, to: &Bookmark) {
        self.script.go_back(to.script);
        self.fields.clone_from(&to.fields);
    }
}

impl Emitter<'_> {
    /// Finds what an instruction accesses.
    pub(super) fn prepare_trace(&mut self, node: &Node) {
        let instruction = if node.kind.runs() {
            self.decode(node)
        } else {
            Instruction::default()
        };
        let tracer = &mut self.tracer;
        tracer.instruction = instruction;
        let info = tracer.factory.info(&instruction);
        tracer.shape = accesses::find(&instruction, info, &mut tracer.accesses);
    }

    pub(super) fn step(&mut self, step: Step) {
        if self.options.trace {
            self.open_block(0);
            self.tracer.script.push(self.out.here(), step);
        }
    }

    /// Makes sure of an open block with room for `words` more.
    fn open_block(&mut self, words: usize) {
        if self.tracer.fields.len() + words > 1 + BLOCK_WORDS {
            self.close_block();
        }
        if !self.tracer.fields.is_empty() {
            return;
        }
        let start = self.out.here();
        self.tracer.script.open(start);
        self.out.load(R10, slot::CURSOR);
        // mov qword [r10], start; lea r10, [r10 + size]
        self.out.put(&[0x49, 0xc7, 0x02]);
        self.out.put_relocated(start, Relocation::Rewritten);
        self.out.put(&[0x4d, 0x8d, 0x92]);
        self.open_field();
        self.out.store(slot::CURSOR, R10);
    }

    fn open_field(&mut self) {
        self.tracer.fields.push(self.out.here());
        self.out.put(&[0; 4]);
    }

    pub(super) fn close_block(&mut self) {
        let count = self.tracer.fields.len() as i32;
        for (position, field) in (0..).zip(self.tracer.fields.drain(..)) {
            let words: i32 = if position == 0 {
                count
            } else {
                position - count
            };
            self.out.code()[field as usize..][..4].copy_from_slice(&(8 * words).to_le_bytes());
            self.tracer.script.close(position as u8);
        }
    }

    /// Writes a register other than `r10` to the block's next word, and returns that word's index.
    fn record(&mut self, register: u8) -> u8 {
        self.out.load(R10, slot::CURSOR);
        // mov [r10 + field], register
        self.out
            .put(&[0x49 | register >> 3 << 2, 0x89, 0x82 | (register & 7) << 3]);
        self.open_field();
        self.tracer.fields.len() as u8 - 2
    }

    pub(super) fn record_address(&mut self, address: Address) -> Operand {
        if let Some(original) = address.original() {
            return Operand::Original(original);
        }
        self.open_block(1);
        if let Some(base) = address.form().register().filter(|&base| base != R10) {
            self.fetch(base);
            return Operand::Word(self.record(base), address.displacement);
        }
        self.compute(address);
        Operand::Word(self.record(R9), 0)
    }

    /// Records an instruction that is about to run.
    pub(super) fn trace_instruction(&mut self, node: &Node, rewritten: u32) {
        if node.kind == Kind::Bridge {
            return self.step(Step::Touch(Role::Fetch, Operand::Rewritten(rewritten)));
        }
        self.open_block(MOST_WORDS_TOGETHER);
        let (source, length, flow) = (node.offset, node.len, flow(node.kind));
        self.step(Step::Instruction {
            source,
            length,
            rewritten,
            flow,
        });

        let accesses = core::mem::take(&mut self.tracer.accesses);
        for same in accesses.chunk_by(|a, b| a.address.form() == b.address.form()) {
            let first = self.record_address(same[0].address);
            for access in same {
                let further = access
                    .address
                    .displacement
                    .wrapping_sub(same[0].address.displacement);
                let operand = plus(first, further);
                let role = if access.write {
                    Role::Write
                } else {
                    Role::Read
                };
                self.step(Step::Touch(role(access.size), operand));
                // The word that primes the return predictor, and the pad that `ret` goes to.
                match node.kind {
                    _ if access.address.base != Some(RSP) => {}
                    Kind::Call | Kind::IndirectCall if access.write => {
                        self.step(Step::Touch(Role::Spill, plus(operand, -8)));
                    }
                    Kind::Return if self.popped_by(node) == 0 => {
                        self.step(Step::Touch(Role::Spill, plus(operand, -8)));
                    }
                    Kind::Return if !self.is_segment() => {
                        self.step(Step::Touch(Role::Spill, operand));
                    }
                    _ => {}
                }
            }
        }
        match self.tracer.shape {
            Shape::Fixed => {}
            Shape::Repeated => {
                let word = self.tracer.fields.len() as u8 - 1;
                let by_rdi = accesses[0].address.base == Some(RDI);
                self.step(Step::Repeat { word, by_rdi });
            }
            Shape::Masked(mask) => {
                self.mask(mask, accesses.len());
                let stride = if mask.is_k() {
                    1
                } else {
                    accesses[0].size as u8
                };
                let word = self.record(R9);
                self.step(Step::Mask { word, stride });
            }
            Shape::State { compact } => {
                let word = self.record(RAX);
                self.step(Step::State { word, compact });
            }
        }
        self.tracer.accesses = accesses;
    }

    /// Records what is known only once the instruction has run.
    pub(super) fn trace_outcome(&mut self) {
        if self.tracer.shape == Shape::Repeated {
            self.record_address(self.tracer.accesses[0].address);
        }
        if self.tracer.shape != Shape::Fixed {
            self.close_block();
        }
    }

    /// Records the lookup of the address in a register.
    pub(super) fn trace_lookup(&mut self, register: u8) {
        if self.options.trace {
            self.open_block(1);
            let target = Operand::Word(self.record(register), 0);
            if self.options.blur {
                self.step(Step::Touch(Role::NoteLookup, target));
            }
            self.step(Step::Touch(Role::Lookup, target));
        }
    }

    /// Leaves the instruction to the runtime, if its result would differ between runs.
    pub(super) fn ask(&mut self, node: &Node) -> bool {
        let operand = self.tracer.instruction.op0_register();
        let (register, bytes) = (operand.full_register().number() as u8, operand.size() as u8);
        let question = match self.tracer.instruction.mnemonic() {
            Mnemonic::Rdtsc => Question::TimeStamp,
            Mnemonic::Rdtscp => Question::TimeStampAndCore,
            Mnemonic::Rdpid => Question::Core { register },
            Mnemonic::Rdrand | Mnemonic::Rdseed => Question::Random { register, bytes },
            Mnemonic::Cpuid => {
                self.out.store(slot::LEAF, RAX);
                self.out.put(self.program.bytes(node));
                Question::Identity
            }
            _ => return false,
        };
        x86::on_slot(self.out.code(), false, 0xc7, 0, slot::QUESTION);
        self.out.put(&question.encode().to_le_bytes());
        self.leave_for_runtime(node);
        self.close_block();
        true
    }
}

fn plus(operand: Operand, bytes: i64) -> Operand {
    match operand {
        Operand::Word(word, plus) => Operand::Word(word, plus.wrapping_add(bytes)),
        Operand::Original(address) => Operand::Original(address.wrapping_add_signed(bytes)),
        other => other,
    }
}

fn flow(kind: Kind) -> Flow {
    use Kind::*;
    match kind {
        Branch | CountBranch | Jump | Transaction | IndirectJump | Detour => Flow::Branch,
        Call | IndirectCall => Flow::Call,
        Return => Flow::Return,
        _ => Flow::Next,
    }
}
