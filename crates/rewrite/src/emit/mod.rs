//! Writes the rewritten code.
//!
//! Each instruction becomes, in this order and as needed: a landing pad or a bare return site, a
//! handover of `r11`, a prologue for direct calls, a tick, probes, and its translation. Its label,
//! which is its index, follows the prologue. The labels of pads and routines come after those.

mod addresses;
mod assembler;
mod blur;
mod operands;
mod order;
mod pads;
mod pages;
mod parts;
mod returns;
mod trace;
mod transfers;
mod twin;

use abi::context::{PROBE_REGISTERS, slot};

use crate::Options;
use crate::decode::{Kind, Reader, Slow};
use crate::image::State;
use crate::program::{Node, Pad, Program};
use crate::script::{Operand, Role, Step};
use crate::survey::Survey;
use crate::ticks::Ticks;
use crate::x86::{self, RCX};
use assembler::{Assembler, Destination};
use blur::Blur;
use order::Piece;
use pads::Chains;
pub use parts::{Placement, emit};
use trace::Tracer;
use twin::Twin;

/// Writes one part of a program.
struct Emitter<'a> {
    program: &'a Program<'a>,
    live: &'a [bool],
    ticks: &'a Ticks,
    chains: &'a Chains,
    reader: Reader<'a>,
    out: Assembler,
    /// Whether the program has its `r11` where code is being written.
    lent: bool,
    /// Which of the probes' registers are known to hold the program's value there.
    holds: [bool; 2],
    options: Options,
    /// Empty without probes.
    survey: &'a Survey,
    blur: Blur,
    tracer: Tracer,
    twin: Twin<'a>,
}

impl Emitter<'_> {
    fn write(&mut self, piece: Piece) {
        match piece {
            Piece::Routine(way) => self.routine(way),
            Piece::Instruction {
                index,
                falls_in,
                is_short,
                has_site,
            } => {
                if !falls_in && self.program.nodes[index as usize].called {
                    self.out.align();
                }
                self.instruction(index as usize, falls_in, is_short);
                if has_site {
                    self.arrival(index as usize + 1);
                }
            }
            Piece::Arrival(index) => {
                self.out.align();
                self.arrival(index as usize);
            }
            Piece::Apart { index, next } => {
                self.pad(index as usize, next as usize);
                self.note_edge(index as usize);
                self.out.branch(x86::JUMP, Destination::Label(index));
            }
            Piece::Leave(index) => self.leave_after(index as usize),
        }
    }

    fn arrival(&mut self, index: usize) {
        match self.program.nodes[index].pad {
            Pad::Bare => self.bare_site(index),
            _ => self.pad(index, index),
        }
    }

    /// Goes on at the instruction after this one, which is not the next to be written.
    fn leave_after(&mut self, index: usize) {
        let node = &self.program.nodes[index];
        self.fetch_here(index + 1);
        self.jump(node.next, self.program.next_address(node));
        self.close_block();
    }

    /// For code that stands for no instruction, and that control can reach from another page.
    fn fetch_here(&mut self, next_node: usize) {
        let here = self.twin.offset(self.out.here());
        self.step(Step::Touch(Role::Fetch, Operand::Rewritten(here)));
        if self.options.blur {
            self.note_arrival(here, next_node);
        }
    }

    fn lend(&mut self, lent: bool) {
        if core::mem::replace(&mut self.lent, lent) != lent {
            self.out.hand_over(lent);
        }
    }

    fn instruction(&mut self, index: usize, falls_in: bool, is_short: bool) {
        let node = &self.program.nodes[index];
        if self.options.trace {
            self.prepare_trace(node);
        }
        let facts = self.survey.facts.get(index).copied().unwrap_or_default();
        if facts.jumpers.is_some() || node.pad != Pad::None || !falls_in {
            self.close_block();
            self.holds = [false; 2];
        }
        match falls_in {
            true => self.lend(node.lent),
            false => self.lent = node.lent,
        }
        if node.called {
            if falls_in {
                self.out.put(x86::SKIP_FIVE);
            }
            self.out.put(x86::DROP_WORD);
        }
        self.out.bind(index as u32);
        self.out.mark(node.offset, State::Entry { lent: node.lent });
        let mut marked = self.out.here();
        if self.options.blur {
            self.note_entry(index);
        }
        if self.ticks.before[index] {
            self.tick(index);
            self.out.mark(node.offset, State::Same);
            marked = self.out.here();
        }
        if let Some(slow) = node.slow {
            self.excuse(slow, self.live[index]);
        }
        if self.options.blur {
            self.note_data(index);
        }
        let rewritten = self.twin.offset(self.out.here());
        if self.options.trace {
            self.trace_instruction(node, rewritten);
            if self.ask(node) {
                return;
            }
        }
        let probe_registers = |which: [bool; 2]| {
            let chosen = PROBE_REGISTERS.into_iter().zip(which);
            chosen.filter_map(|(register, is_chosen)| is_chosen.then_some(register))
        };
        probe_registers(facts.needs).for_each(|(register, _)| self.fetch(register));
        if self.out.here() != marked {
            self.out.mark(node.offset, State::Same);
        }
        self.translate(index, is_short);
        for (register, home) in probe_registers(facts.changes) {
            self.out.store(home, register);
            self.set_held(register, true);
        }
        if facts.sets_fs {
            self.copy_fs_base();
        }
        if self.options.trace {
            self.trace_outcome();
        }
        if facts.repeats {
            self.note_data(index);
        }
        if !matches!(node.kind, Kind::Plain | Kind::Relative | Kind::Nop) {
            self.close_block();
        }
    }

    /// Tells the sensor that a gap here may be the program's own, or the shield that a thread spins.
    fn excuse(&mut self, slow: Slow, flags_are_live: bool) {
        match slow {
            Slow::ByCount if flags_are_live => self.out.store(slot::SLOW, RCX),
            Slow::ByCount => x86::on_slot(self.out.code(), true, x86::OR, RCX, slot::SLOW),
            Slow::ByNature | Slow::Spin => {
                let mark = if slow == Slow::Spin {
                    slot::PAUSED
                } else {
                    slot::SLOW
                };
                x86::on_slot(self.out.code(), true, 0xc7, 0, mark);
                self.out.put(&[0xff; 4]);
            }
        }
    }

    fn translate(&mut self, index: usize, is_short: bool) {
        let node = &self.program.nodes[index];
        match node.kind {
            Kind::Plain | Kind::Halt => self.out.put(self.program.bytes(node)),
            // Each traced instruction needs a place of its own.
            Kind::Nop if self.options.trace => self.out.put(&[x86::NOP]),
            Kind::Nop | Kind::Padding => {}
            Kind::Relative => self.relative(node),
            Kind::Branch | Kind::CountBranch | Kind::Jump | Kind::Transaction => {
                self.branch(index, is_short)
            }
            Kind::Call | Kind::IndirectCall => self.call(index),
            Kind::CallNext => self.push_return_address(node, State::Pushed),
            Kind::IndirectJump => self.indirect_jump(index),
            Kind::Return => self.ret(node),
            Kind::Syscall => {
                self.load_address(RCX, self.program.next_address(node));
                self.leave_for_runtime(node);
            }
            Kind::Trap => {
                self.out.put(self.program.bytes(node));
                self.resume_point(node);
            }
            Kind::Forbidden => self.out.put(x86::UD2),
            Kind::Detour => self.detour(self.program.elsewhere[&index]),
            Kind::Bridge => {
                let place = self.program.elsewhere[&index];
                if self.options.blur {
                    self.note_bridge(place);
                }
                if !self.options.trace {
                    // The code there may count on what earlier instructions have fetched.
                    if self.options.blur {
                        PROBE_REGISTERS.iter().for_each(|own| self.fetch(own.0));
                    }
                    return self.out.branch(x86::JUMP, Destination::Absolute(place));
                }
                // Only the runtime can enter a block in the middle.
                x86::on_slot(self.out.code(), false, 0xc7, 0, slot::RESUME);
                self.out.put(&place.to_le_bytes());
                x86::exit(self.out.code(), slot::ON_TICK);
            }
        }
    }

    fn leave_for_runtime(&mut self, node: &Node) {
        self.out.exit_and_resume(slot::ON_SYSCALL);
        self.resume_point(node);
    }

    /// Makes this place map back to exactly the instruction after `node`.
    fn resume_point(&mut self, node: &Node) {
        self.out.mark(node.offset, State::After(node.len));
        let next = node.next.get().map(|next| self.program.nodes[next].kind);
        if next == Some(Kind::Nop) {
            self.out.put(&[x86::NOP]);
        }
    }
}
