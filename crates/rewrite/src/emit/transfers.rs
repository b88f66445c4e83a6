//! Branches, calls and returns.

use abi::context::slot;
use abi::layout::TABLE;

use super::Emitter;
use super::assembler::{Destination, Stub};
use super::returns::Way;
use crate::NEAR_LIMIT;
use crate::decode::{Kind, switches_stacks};
use crate::image::{Relocation, State};
use crate::program::{Edge, Node};
use crate::x86::{self, RAX, RSP};

/// How many instructions before its jump `longjmp` or its like may load the stack pointer.
const LONGEST_SWITCH: usize = 16;

impl Emitter<'_> {
    /// `is_short` decides for a target that is not yet written.
    pub(super) fn branch(&mut self, index: usize, is_short: bool) {
        let node = &self.program.nodes[index];
        // The decoder numbers conditions as the opcodes do, but from one.
        let condition = (node.condition as u8).wrapping_sub(1) & 0xf;
        self.lend(self.lent_after(node));
        let is_noted = (node.target.get()).is_some_and(|target| self.edge_needs_note(target));
        match (node.kind, node.target.get()) {
            (Kind::Branch | Kind::Jump, Some(target)) if !is_noted => {
                let (short, near) = match node.kind {
                    Kind::Branch => (0x70 | condition, &[0x0f, 0x80 | condition][..]),
                    _ => (x86::SHORT_JUMP, x86::JUMP),
                };
                let to = Destination::Label(target as u32);
                let lent = self.program.nodes[target].lent;
                if node.kind == Kind::Branch && lent != self.lent {
                    return self.out.branch_to_stub(near, Stub::Handover { lent, to });
                }
                self.lend(lent);
                let written = self.out.label(target as u32);
                match written.map_or(is_short, |at| self.out.here() + 2 - at <= 128) {
                    true => self.out.short_branch(short, to),
                    false => self.out.branch(near, to),
                }
            }
            (Kind::Branch, _) => self.jump_unless(node, 0x70 | condition ^ 1),
            (Kind::CountBranch, _) => {
                // When taken, it hops over the jump that skips the real one.
                self.out
                    .put(&self.program.bytes(node)[..usize::from(node.len) - 1]);
                self.out.put(&[2]);
                self.jump_unless(node, x86::SHORT_JUMP);
            }
            (kind, _) => {
                if kind == Kind::Transaction {
                    // mov eax, 0: aborted, and a retry will not help.
                    self.out.put(&[0xb8, 0, 0, 0, 0]);
                }
                let address = self.target_address(node);
                self.jump(node.target, address);
            }
        }
    }

    /// A branch that skips its jump hands `r11` over first, to keep the skip short.
    fn lent_after(&self, node: &Node) -> bool {
        match (node.kind, node.target.get()) {
            (Kind::Branch | Kind::CountBranch, None) => false,
            (Kind::CountBranch, Some(target)) => self.program.nodes[target].lent,
            _ => node.lent,
        }
    }

    /// Jumps to the target of `node` unless the short branch `skip` is taken.
    fn jump_unless(&mut self, node: &Node, skip: u8) {
        let (skip, lent) = (self.out.skip(skip), self.lent);
        self.close_block();
        let address = self.target_address(node);
        self.jump(node.target, address);
        self.close_block();
        self.out.land(skip);
        self.lent = lent;
    }

    fn target_address(&mut self, node: &Node) -> u64 {
        self.decode(node).near_branch_target()
    }

    /// Goes to an instruction of this unit, or else looks `address` up.
    pub(super) fn jump(&mut self, edge: Edge, address: u64) {
        if let Some(index) = edge.get() {
            self.lend(self.program.nodes[index].lent);
            self.note_edge(index);
            return self.out.branch(x86::JUMP, Destination::Label(index as u32));
        }
        self.spill();
        self.load_address(RAX, address);
        self.look_up();
        self.out.put(x86::JUMP_TO_RAX);
    }

    /// Looks up an address that does not move with the module.
    pub(super) fn detour(&mut self, address: u32) {
        self.spill();
        // mov eax, address
        self.out.put(&[0xb8]);
        self.out.put(&address.to_le_bytes());
        self.look_up();
        self.out.put(x86::JUMP_TO_RAX);
    }

    pub(super) fn indirect_jump(&mut self, index: usize) {
        self.spill();
        self.load_branch_operand(&self.program.nodes[index]);
        if self.is_segment() && self.may_resume_a_call(index) {
            return self.jump_by_routine();
        }
        self.look_up();
        self.out.put(x86::JUMP_TO_RAX);
    }

    /// Whether a jump is likely to lead to a return site. Any other that does costs a fragment.
    fn may_resume_a_call(&mut self, jump: usize) -> bool {
        let before = self.program.nodes[..jump].iter().rev().take(LONGEST_SWITCH);
        before
            .take_while(|node| node.kind.falls_through())
            .any(|node| switches_stacks(&self.decode(node)))
    }

    /// Pushes the original return address for the program, then calls for the predictor's sake.
    pub(super) fn call(&mut self, index: usize) {
        let node = &self.program.nodes[index];
        if let Some(target) = node.target.get() {
            self.lend(self.program.nodes[target].lent);
            if self.lent != node.lent {
                self.out.mark(node.offset, State::Same);
            }
            self.align_site_after(index);
            self.push_return_address(node, State::Pushed);
            self.out.mark(node.offset, State::Pushed);
            return self
                .out
                .branch(x86::CALL, Destination::Prologue(target as u32));
        }
        self.spill();
        if node.kind == Kind::IndirectCall {
            self.load_branch_operand(node);
        } else {
            let address = self.target_address(node);
            self.load_address(RAX, address);
        }
        self.look_up();
        self.out.mark(node.offset, State::Lookup);
        self.align_site_after(index);
        self.push_return_address(node, State::LookupPushed);
        self.out.mark(node.offset, State::LookupPushed);
        self.out.branch_to_stub(x86::CALL, Stub::Dispatch);
    }

    /// `pushed` is the state once the stack pointer has moved.
    pub(super) fn push_return_address(&mut self, node: &Node, pushed: State) {
        let address = self.program.next_address(node);
        self.out.put(&[0x68]);
        if address < NEAR_LIMIT {
            return self.out.put_relocated(address as u32, Relocation::Original);
        }
        let bytes = address.to_le_bytes();
        self.out.put(&bytes[..4]);
        self.out.mark(node.offset, pushed);
        // mov dword [rsp + 4], high half
        self.out.put(&[0xc7, 0x44, 0x24, 0x04]);
        self.out.put(&bytes[4..]);
    }

    pub(super) fn ret(&mut self, node: &Node) {
        let popped = self.popped_by(node);
        if popped == 0 {
            self.lend(false);
            self.out.mark(node.offset, State::Same);
            self.out.put(x86::PUSH_STACK_TOP);
            return self.enter_routine(Way::Return);
        }
        self.spill();
        self.out.mark(node.offset, State::Same);
        self.out.put(x86::STACK_TO_RAX);
        // Rare in files. Generated code has it all over, and needs the prediction of a real one.
        if self.is_segment() {
            let distance = 8 + i32::from(popped);
            x86::lea(self.out.code(), RSP, Some(RSP), None, distance);
            return self.jump_by_routine();
        }
        self.look_up();
        self.out.mark(node.offset, State::Lookup);
        self.out.put(x86::STACK_FROM_RAX);
        x86::ret(self.out.code(), popped);
    }

    /// The bytes that a `ret` pops beyond its address.
    pub(super) fn popped_by(&mut self, node: &Node) -> u16 {
        let ret = (node.len > 2).then(|| self.decode(node));
        (ret.filter(|ret| ret.op_count() == 1)).map_or(0, |ret| ret.immediate16())
    }

    /// Goes to the original address in `rax`, which has been spilled.
    fn jump_by_routine(&mut self) {
        self.lend(false);
        self.out.store(slot::TARGET, RAX);
        self.out.load(RAX, slot::LOOKUP_SPILL);
        self.enter_routine(Way::Jump);
    }

    fn spill(&mut self) {
        self.out.store(slot::LOOKUP_SPILL, RAX);
    }

    /// Turns the original address in `rax` into the first pad to try, leaving the flags alone.
    fn look_up(&mut self) {
        self.lend(false);
        self.out.store(slot::TARGET, RAX);
        self.trace_lookup(RAX);
        // lea eax, [rax * 4]; rorx eax, eax, 4. The sum below drops the two bits that went round.
        self.out.put(&[0x8d, 0x04, 0x85, 0, 0, 0, 0]);
        self.out.put(&[0xc4, 0xe3, 0x7b, 0xf0, 0xc0, 0x04]);
        self.note_lookup(RAX, 4);
        // mov eax, [eax * 4 + TABLE]
        self.out.put(&[0x67, 0x8b, 0x04, 0x85]);
        self.out.put(&(TABLE.start as u32).to_le_bytes());
    }
}
