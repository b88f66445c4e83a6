//! Writes the rewritten code.
//!
//! Each instruction becomes, in this order and as needed: a landing pad, a prologue for direct
//! calls, a tick, and its translation. Its label, which is its index, follows the prologue.

mod assembler;
mod operands;
mod pads;
mod transfers;

use alloc::vec::Vec;

use abi::context::slot;
use abi::layout::CODE;

use crate::Error;
use crate::decode::{Kind, Reader};
use crate::image::{Draft, State};
use crate::program::{Node, Pad, Program};
use crate::ticks::Plan;
use crate::x86::{self, RCX};
use assembler::{Assembler, Destination};
use pads::Chains;

// Upper bounds on the sizes of sequences, stubs included.
const PROLOGUE_SIZE: usize = 8;
const TICK_SIZE: usize = 64;
const PAD_SIZE: usize = 128;
const TRANSFER_SIZE: usize = 96;

pub enum Placement<'a> {
    /// Whole pages, to be linked anywhere.
    Segment,
    /// For one address, with pads that chain to those already in the lookup table.
    Fragment {
        at: u32,
        table_entry: &'a mut dyn FnMut(u64) -> u32,
    },
}

struct Emitter<'a> {
    program: &'a Program<'a>,
    live: &'a [bool],
    plan: &'a Plan,
    chains: Chains,
    reader: Reader<'a>,
    out: Assembler,
    /// Instructions whose pads wait for a spot that control does not fall through.
    deferred: Vec<usize>,
}

pub fn emit(
    program: &Program,
    live: &[bool],
    plan: &Plan,
    placement: Placement,
) -> Result<Draft, Error> {
    let (fixed_at, chains) = match placement {
        Placement::Segment => (0, Chains::new(program, &mut |_| 0)),
        Placement::Fragment { at, table_entry } => (at, Chains::new(program, table_entry)),
    };
    let mut emitter = Emitter {
        program,
        live,
        plan,
        out: Assembler::new(fixed_at, chains.label_count()),
        chains,
        reader: Reader::new(program.text),
        deferred: Vec::new(),
    };
    emitter.all()?;
    let Emitter {
        mut out, chains, ..
    } = emitter;
    match fixed_at {
        0 => out.end_page(),
        _ => out.write_island(),
    }
    chains.publish(program, &mut out);
    Ok(out.finish())
}

impl Emitter<'_> {
    fn all(&mut self) -> Result<(), Error> {
        let nodes = &self.program.nodes;
        let mut falls_in = false;
        for (index, node) in nodes.iter().enumerate() {
            if node.kind == Kind::Padding {
                continue;
            }
            if node.pad > Pad::Cold && falls_in {
                self.deferred.push(index);
            } else if node.pad > Pad::Cold {
                self.pad(index);
                falls_in = true;
            }
            self.instruction(index, falls_in);
            falls_in = node.kind.falls_through() && node.next.get() == Some(index + 1);
            if node.kind.falls_through() && !falls_in {
                self.out.reserve(TRANSFER_SIZE);
                self.jump(node.next, self.program.next_address(node));
            }
            if !falls_in && !node.kind.is_call() {
                self.deferred_pads()?;
            }
            self.check_size()?;
        }
        let cold = (0..nodes.len()).filter(|&index| nodes[index].pad == Pad::Cold);
        self.deferred.extend(cold);
        self.deferred_pads()
    }

    fn deferred_pads(&mut self) -> Result<(), Error> {
        for index in core::mem::take(&mut self.deferred) {
            self.pad(index);
            self.out.branch(x86::JUMP, Destination::Label(index as u32));
            self.check_size()?;
        }
        Ok(())
    }

    fn check_size(&self) -> Result<(), Error> {
        let fits = u64::from(self.out.here()) < CODE.end - CODE.start;
        fits.then_some(()).ok_or(Error::ImageTooLarge)
    }

    /// The room that an instruction asks for.
    fn room(&self, index: usize) -> usize {
        let node = &self.program.nodes[index];
        let translation = match node.kind {
            Kind::Plain | Kind::Nop => node.len.into(),
            // The return site's pad must follow at once, or the return is mispredicted.
            Kind::Call | Kind::IndirectCall => TRANSFER_SIZE + PAD_SIZE,
            _ => TRANSFER_SIZE,
        };
        PROLOGUE_SIZE + usize::from(self.plan.ticks[index]) * TICK_SIZE + translation
    }

    fn instruction(&mut self, index: usize, falls_in: bool) {
        let node = &self.program.nodes[index];
        self.out.reserve(self.room(index));
        if node.called {
            if falls_in {
                self.out.put(x86::SKIP_FIVE);
            }
            self.out.put(x86::DROP_WORD);
        }
        self.out.bind(index as u32);
        self.out.mark(node.offset, State::Entry);
        if self.plan.ticks[index] {
            self.tick(index);
            self.out.mark(node.offset, State::Same);
        }
        match node.kind {
            Kind::Plain | Kind::Halt => self.out.put(self.program.bytes(node)),
            Kind::Nop | Kind::Padding => {}
            Kind::Relative => self.relative(node),
            Kind::Branch | Kind::CountBranch | Kind::Jump | Kind::Transaction => self.branch(index),
            Kind::Call | Kind::IndirectCall => self.call(node),
            Kind::CallNext => self.push_return_address(node, State::Pushed),
            Kind::IndirectJump => self.indirect_jump(node),
            Kind::Return => self.ret(node),
            Kind::Syscall => self.syscall(node),
            Kind::Trap => {
                self.out.put(self.program.bytes(node));
                self.resume_point(node);
            }
            Kind::Forbidden => self.out.put(x86::UD2),
            Kind::Bridge(place) => self.out.branch(x86::JUMP, Destination::Absolute(place)),
        }
    }

    fn syscall(&mut self, node: &Node) {
        self.load_address(RCX, self.program.next_address(node));
        // Setting the address takes 12 bytes, and leaving 8.
        self.out
            .set_resume(Destination::Offset(self.out.here() + 20));
        x86::exit(self.out.code(), slot::ON_SYSCALL);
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
