//! Branches, calls and returns.

use abi::context::slot;
use abi::layout::TABLE;

use super::assembler::{Destination, HANDOVER_SIZE, Stub};
use super::{EXCUSE_SIZE, Emitter, PAD_SIZE, PROLOGUE_SIZE, TICK_SIZE, TRANSFER_SIZE};
use crate::NEAR_LIMIT;
use crate::decode::Kind;
use crate::image::{Relocation, State};
use crate::program::{Edge, Node, Pad};
use crate::x86::{self, RAX};

/// The most that one instruction asks a page for.
const LARGEST_ROOM: usize =
    PROLOGUE_SIZE + TICK_SIZE + EXCUSE_SIZE + TRANSFER_SIZE + PAD_SIZE + 3 * (HANDOVER_SIZE + 5);

impl Emitter<'_> {
    pub(super) fn branch(&mut self, index: usize) {
        let node = &self.program.nodes[index];
        // The decoder numbers conditions as the opcodes do, but from one.
        let condition = (node.condition as u8).wrapping_sub(1) & 0xf;
        self.lend(self.lent_after(node));
        match (node.kind, node.target.get()) {
            (Kind::Branch | Kind::Jump, Some(target)) => {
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
                match self.is_close(index, target) {
                    true => self.out.short_branch(short, to),
                    false => self.out.branch(near, to),
                }
            }
            (Kind::Branch, None) => self.jump_unless(node, 0x70 | condition ^ 1),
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
    pub(super) fn lent_after(&self, node: &Node) -> bool {
        match (node.kind, node.target.get()) {
            (Kind::Branch | Kind::CountBranch, None) => false,
            (Kind::CountBranch, Some(target)) => self.program.nodes[target].lent,
            _ => node.lent,
        }
    }

    /// Jumps to the target of `node` unless the short branch `skip` is taken.
    fn jump_unless(&mut self, node: &Node, skip: u8) {
        self.out.put(&[skip, 0]);
        let start = self.out.here() as usize;
        self.close_block();
        let address = self.target_address(node);
        self.jump(node.target, address);
        self.close_block();
        let distance = self.out.here() as usize - start;
        self.out.has_overrun |= distance >= 128;
        self.out.code()[start - 1] = distance as u8;
    }

    /// Whether a two-byte branch written now surely reaches `target`.
    fn is_close(&self, index: usize, target: usize) -> bool {
        if let Some(offset) = self.out.label(target as u32) {
            return self.out.here() + 2 - offset <= 128;
        }
        if self.options.has_probes() || !self.deferred.is_empty() || target - index > 64 {
            return false;
        }
        let nodes = &self.program.nodes;
        let mut distance = 0;
        for (between, node) in (index..).zip(&nodes[index..=target]) {
            let has_extras = node.pad > Pad::Cold || node.called || self.handovers(between) > 0;
            if between > index && has_extras {
                return false;
            }
            if between == target {
                break;
            }
            if node.kind.falls_through() && node.next.get() != Some(between + 1) {
                return false;
            }
            distance += match node.kind {
                _ if between == index => 0,
                _ if self.plan.ticks[between] || node.slow.is_some() => return false,
                Kind::Plain => node.len.into(),
                Kind::Nop | Kind::Padding => 0,
                Kind::Branch | Kind::Jump if node.target.get().is_some() => 6,
                _ => return false,
            };
        }
        distance <= 127 && self.out.fits(2 + distance + LARGEST_ROOM)
    }

    fn target_address(&mut self, node: &Node) -> u64 {
        self.decode(node).near_branch_target()
    }

    /// Goes to an instruction of this unit, or else looks `address` up.
    pub(super) fn jump(&mut self, edge: Edge, address: u64) {
        if let Some(index) = edge.get() {
            self.lend(self.program.nodes[index].lent);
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

    pub(super) fn indirect_jump(&mut self, node: &Node) {
        self.spill();
        self.load_branch_operand(node);
        self.look_up();
        self.out.put(x86::JUMP_TO_RAX);
    }

    /// Pushes the original return address for the program, then calls for the predictor's sake.
    pub(super) fn call(&mut self, node: &Node) {
        if let Some(target) = node.target.get() {
            self.lend(self.program.nodes[target].lent);
            if self.lent != node.lent {
                self.out.mark(node.offset, State::Same);
            }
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
        self.spill();
        self.out.mark(node.offset, State::Same);
        self.out.put(x86::STACK_TO_RAX);
        self.look_up();
        self.out.mark(node.offset, State::Lookup);
        self.out.put(x86::STACK_FROM_RAX);
        // The original, with any count of bytes to pop.
        match (node.len > 2)
            .then(|| self.decode(node))
            .filter(|ret| ret.op_count() == 1)
        {
            Some(ret) => {
                self.out.put(&[0xc2]);
                self.out.put(&ret.immediate16().to_le_bytes());
            }
            None => self.out.put(&[x86::RET]),
        }
    }

    fn spill(&mut self) {
        self.out.store(slot::LOOKUP_SPILL, RAX);
    }

    /// Turns the original address in `rax` into the first pad to try, leaving the flags alone.
    fn look_up(&mut self) {
        self.lend(false);
        self.out.store(slot::TARGET, RAX);
        self.trace_lookup();
        // lea eax, [rax * 4]; rorx eax, eax, 4. The sum below drops the two bits that went round.
        self.out.put(&[0x8d, 0x04, 0x85, 0, 0, 0, 0]);
        self.out.put(&[0xc4, 0xe3, 0x7b, 0xf0, 0xc0, 0x04]);
        self.note_lookup();
        // mov eax, [eax * 4 + TABLE]
        self.out.put(&[0x67, 0x8b, 0x04, 0x85]);
        self.out.put(&(TABLE.start as u32).to_le_bytes());
    }
}
