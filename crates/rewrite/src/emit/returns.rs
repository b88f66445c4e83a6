//! How code returns: through a routine that does the whole lookup, so that a site needs no pad.
//!
//! Pads at a segment's return sites would be a third of its code. A fragment's sites keep theirs.

use abi::context::{RETURN_MARGIN, charge, slot};
use abi::layout::{BARE, NEAR, TABLE};

use super::Emitter;
use super::assembler::{Destination, Saved};
use crate::image::State;
use crate::program::{Node, Pad};
use crate::script::{Operand, Role, Step};
use crate::x86::{self, R9, R11, RCX, RSP};

// Short branches.
const IF_NO_CARRY: u8 = 0x73;
const IF_NOT_ZERO: u8 = 0x75;
const IF_NOT_LESS: u8 = 0x7d;

// Opcodes.
const LOAD: u8 = 0x8b;
const STORE: u8 = 0x89;
const XOR: u8 = 0x33;
const WITH_CONSTANT: u8 = 0x81;

// The rest of the last.
const ADD: u8 = 0;
const AND: u8 = 4;
const COMPARE: u8 = 7;

/// A segment prefix, which means nothing to a `push`.
const FILLER: u8 = 0x3e;

/// How a routine gets its target and leaves. All registers and flags are the program's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// The target has been pushed again, and `ret` pops both words.
    Return,
    /// The target is in its slot, and the stack is left alone.
    Jump,
}

#[derive(Clone, Copy)]
enum Word {
    /// At this distance from `rsp`.
    Stack(u8),
    Slot(u32),
}

impl Emitter<'_> {
    /// Jumps to a routine. Traced code records here what that will touch.
    pub(super) fn enter_routine(&mut self, way: Way) {
        let routine = self.chains.routine(way);
        if self.options.trace {
            self.on_word(true, LOAD, R9, way.target());
            let code = Operand::Rewritten(self.twin.label(routine));
            self.step(Step::Touch(Role::Fetch, code));
            if self.options.blur {
                self.note_code(Destination::Label(routine));
            }
            self.trace_lookup(R9);
        }
        self.out.branch(x86::JUMP, Destination::Label(routine));
    }

    /// It stands for no instruction, so it touches no word of the program's but that just pushed,
    /// and the one just read.
    pub(super) fn routine(&mut self, way: Way) {
        self.out.bind_apart(self.chains.routine(way));
        let (target, destination) = (way.target(), way.destination());
        // Without a displacement, a comparison fuses with its branch.
        let copy = if way == Way::Return {
            destination
        } else {
            target
        };
        if self.options.blur && !self.options.trace {
            self.note_code(Destination::Offset(self.out.here()));
        }
        self.out.store(slot::LOOKUP_SPILL, x86::RAX);
        self.out.store(slot::SCRATCH[0], RCX);
        self.out.put(x86::FLAGS_TO_AX);
        self.on_word(false, LOAD, RCX, copy);
        self.on_ecx(AND, NEAR.end as u32 - 4);
        self.note_lookup(RCX, 1);
        // mov ecx, [ecx + TABLE]
        self.out.put(&[0x67, LOAD, 0x89]);
        self.out.put(&(TABLE.start as u32).to_le_bytes());
        self.on_ecx(ADD, BARE);
        let not_bare = self.out.skip(IF_NO_CARRY);
        self.on_word(true, WITH_CONSTANT, COMPARE, copy);
        self.out.put(&(NEAR.end as u32).to_le_bytes());
        let too_high = self.out.skip(IF_NO_CARRY);
        self.on_word(true, STORE, RCX, destination);
        self.on_word(false, XOR, RCX, target);
        // test cl, 3
        self.out.put(&[0xf6, 0xc1, 3]);
        let beside = self.out.skip(IF_NOT_ZERO);
        // The sites of traced code have whole ticks.
        let spent = (!self.options.trace).then(|| {
            // cmp r11, -margin
            self.out.put(&[0x49, WITH_CONSTANT, 0xfb]);
            self.out.put(&(-charge(RETURN_MARGIN)).to_le_bytes());
            self.out.skip(IF_NOT_LESS)
        });
        self.restore(Saved::InPad);
        self.leave(way);

        self.out.land(not_bare);
        self.on_ecx(ADD, BARE);
        let has_pad = self.out.skip(IF_NOT_ZERO);
        self.out.land(too_high);
        self.out.land(beside);
        // lea rcx, [rip + 2], which is the exit below.
        self.out.put(&[0x48, 0x8d, 0x0d, 2, 0, 0, 0]);
        let over = self.out.skip(x86::SHORT_JUMP);
        x86::exit(self.out.code(), slot::ON_MISS);
        self.out.land(has_pad);
        self.out.land(over);
        self.on_word(true, STORE, RCX, destination);
        if way == Way::Return {
            self.on_word(true, LOAD, RCX, target);
            self.out.store(slot::TARGET, RCX);
        }
        self.out.put(x86::FLAGS_FROM_AX);
        self.restore(Saved::Nowhere);
        self.leave(way);

        if let Some(spent) = spent {
            self.out.land(spent);
            if way == Way::Return {
                self.on_word(true, LOAD, RCX, destination);
                self.out.store(slot::RESUME, RCX);
                x86::lea(self.out.code(), RSP, Some(RSP), None, 16);
            }
            self.restore(Saved::InPad);
            x86::exit(self.out.code(), slot::ON_TICK);
        }
    }

    fn restore(&mut self, saved: Saved) {
        self.out.restore_flags(saved);
        self.out.load(RCX, slot::SCRATCH[0]);
    }

    fn leave(&mut self, way: Way) {
        match way {
            Way::Return => x86::ret(self.out.code(), 8),
            Way::Jump => x86::exit(self.out.code(), slot::RESUME),
        }
    }

    fn on_ecx(&mut self, operation: u8, constant: u32) {
        self.out.put(&[WITH_CONSTANT, 0xc0 | operation << 3 | RCX]);
        self.out.put(&constant.to_le_bytes());
    }

    /// `field` is a register, or the rest of the opcode.
    fn on_word(&mut self, wide: bool, opcode: u8, field: u8, word: Word) {
        let code = self.out.code();
        match word {
            Word::Slot(slot) => x86::on_slot(code, wide, opcode, field, slot),
            Word::Stack(distance) => {
                let distance = (distance != 0).then_some(distance);
                code.extend(wide.then_some(0x48 | field >> 3 << 2));
                let mode = u8::from(distance.is_some()) << 6;
                code.extend([opcode, mode | (field & 7) << 3 | 4, 0x24]);
                code.extend(distance);
            }
        }
    }

    /// The bare site that a call returns to.
    pub(super) fn site_after(&self, call: usize) -> Option<&Node> {
        (self.program.nodes.get(call + 1)).filter(|site| site.pad == Pad::Bare)
    }

    /// How many bytes lie between an offset and the next that could be this bare site's.
    fn misalignment(&self, site: &Node, offset: u32) -> usize {
        (self.program.address(site) as u32).wrapping_sub(offset) as usize % 4
    }

    /// Comes before the `push` and the `call`, which take ten bytes, and makes the former longer.
    pub(super) fn align_site_after(&mut self, call: usize) {
        if let Some(site) = self.site_after(call) {
            let count = self.misalignment(site, self.out.here() + 10);
            self.out.put(&[FILLER; 3][..count]);
        }
    }

    /// The routine has looked at the counter, so a small charge needs no branch and spares the flags.
    pub(super) fn bare_site(&mut self, index: usize) {
        let node = &self.program.nodes[index];
        self.close_block();
        // Where it is says which address it stands for, whatever came before.
        let count = self.misalignment(node, self.out.here());
        self.out.put(&[x86::NOP; 3][..count]);
        self.out.bind_apart(self.chains.of(index).0);
        self.out.mark(node.offset, State::Same);
        self.lent = false;
        self.fetch_here(index);
        let instructions = self.ticks.instructions(index);
        if self.ticks.before[index] {
            return;
        }
        if self.options.trace || instructions > RETURN_MARGIN {
            self.tick(index);
            self.out.mark(node.offset, State::Same);
        } else {
            x86::lea(self.out.code(), R11, Some(R11), None, charge(instructions));
        }
    }
}

impl Way {
    pub const ALL: [Self; 2] = [Self::Return, Self::Jump];

    fn target(self) -> Word {
        match self {
            Self::Return => Word::Stack(8),
            Self::Jump => Word::Slot(slot::TARGET),
        }
    }

    /// Where the routine puts the rewritten address.
    fn destination(self) -> Word {
        match self {
            Self::Return => Word::Stack(0),
            Self::Jump => Word::Slot(slot::RESUME),
        }
    }
}
