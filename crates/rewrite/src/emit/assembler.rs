//! Lays code out in pages.
//!
//! A page holds code in original order, a jump to the next page, an island with the rarely run
//! stubs of that code, and the refill's `ret`.

use alloc::{vec, vec::Vec};

use abi::context::slot;
use abi::layout::{PAGE_SIZE, REFILL_RET_OFFSET};

use crate::Error;
use crate::image::{Draft, Place, Relocation, State};
use crate::x86::{self, R11, RAX};

const UNBOUND: u32 = u32::MAX;

/// Room on every page for the jump off it, and for all shared ends of stubs.
const PAGE_OVERHEAD: usize = 5 + 62;

/// Lending `r11`, or taking it back.
pub const HANDOVER_SIZE: usize = 24;

#[derive(Clone, Copy)]
pub enum Destination {
    Label(u32),
    /// The prologue that ends at a label.
    Prologue(u32),
    Offset(u32),
    Absolute(u32),
}

/// The end of a short branch that has no destination yet.
#[must_use]
pub struct Skip(u32);

/// Where the program's flags are while a tick or pad overwrites them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Saved {
    Nowhere,
    /// In `ax`, with `rax` in the lookup's spill slot.
    InPad,
    /// In `ax`, with `rax` in a scratch slot.
    InTick,
}

#[derive(Clone, Copy)]
pub enum Stub {
    /// Leaves for the runtime because the counter has run out.
    Tick { saved: Saved, resume: Destination },
    /// Passes a lookup on to the next pad, or to the runtime.
    Miss { next: Option<Destination> },
    /// Drops the return address that primed the predictor, and enters the pad in `rax`.
    Dispatch,
    /// Goes on with a branch to where `r11` is in other hands.
    Handover { lent: bool, to: Destination },
}

impl Stub {
    /// Its size without the end that it shares.
    fn size(self) -> usize {
        match self {
            Self::Tick { .. } => 17,
            Self::Miss { next: Some(_) } => 8,
            Self::Miss { next: None } => 0,
            Self::Dispatch => 7,
            Self::Handover { .. } => HANDOVER_SIZE + 5,
        }
    }
}

#[derive(Clone, Copy)]
enum Field {
    Short,
    Near,
    Address,
}

pub struct Assembler {
    pub draft: Draft,
    /// For the places that are marked from here on.
    pub is_swapped: bool,
    /// A bound on a size has not held.
    has_overrun: bool,
    labels: Vec<u32>,
    fixups: Vec<(u32, Field, Destination)>,
    /// The stubs that this page owes, with the end of the branch to each.
    island: Vec<(u32, Stub)>,
    island_size: usize,
    /// The offset of this page's `ret`.
    page_end: usize,
}

impl Assembler {
    pub fn new(fixed_at: u32, labels: usize) -> Self {
        Self {
            draft: Draft {
                fixed_at,
                ..Draft::default()
            },
            is_swapped: false,
            has_overrun: false,
            labels: vec![UNBOUND; labels],
            fixups: Vec::new(),
            island: Vec::new(),
            island_size: 0,
            page_end: (REFILL_RET_OFFSET - u64::from(fixed_at) % PAGE_SIZE) as usize,
        }
    }

    pub fn here(&self) -> u32 {
        self.draft.code.len() as u32
    }

    /// The number of the page that holds an offset, counted from any fixed one.
    pub fn page(&self, offset: u32) -> u32 {
        1 + (self.draft.fixed_at + offset) / PAGE_SIZE as u32
    }

    pub fn code(&mut self) -> &mut Vec<u8> {
        &mut self.draft.code
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.draft.code.extend_from_slice(bytes);
    }

    pub fn put_relocated(&mut self, value: u32, relocation: Relocation) {
        let here = self.here();
        self.draft.relocations[relocation as usize].push(here.into());
        self.put(&value.to_le_bytes());
    }

    /// An instruction on the counter's slot or on that of `r11`, which ends `after` bytes later.
    ///
    /// It names the slot relative to `rip`. Zen CPUs then pass a store on to a load at once more
    /// often, which tells in loops where `r11` is lent.
    pub fn on_busy_slot(&mut self, wide: bool, opcode: u8, field: u8, slot: u32, after: u32) {
        x86::on_relative_slot(self.code(), wide, opcode, field);
        self.put_relocated(slot.wrapping_sub(self.here() + 4 + after), Relocation::Slot);
    }

    pub fn store(&mut self, slot: u32, register: u8) {
        x86::on_slot(self.code(), true, 0x89, register, slot);
    }

    pub fn load(&mut self, register: u8, slot: u32) {
        x86::on_slot(self.code(), true, 0x8b, register, slot);
    }

    pub fn bind(&mut self, label: u32) {
        self.labels[label as usize] = self.here();
    }

    pub fn label(&self, label: u32) -> Option<u32> {
        Some(self.labels[label as usize]).filter(|&offset| offset != UNBOUND)
    }

    /// Records how the state here relates to the original instruction at `source`.
    pub fn mark(&mut self, source: u32, state: State) {
        let code = self.here();
        self.draft.places.push(Place {
            code,
            source,
            state,
            is_swapped: self.is_swapped,
        });
    }

    /// Whether this page can take `size` more bytes of code and stubs.
    pub fn fits(&self, size: usize) -> bool {
        self.draft.code.len() + size + self.island_size + PAGE_OVERHEAD <= self.page_end
    }

    /// Makes sure that the next `size` bytes of code and stubs share a page.
    pub fn reserve(&mut self, size: usize) {
        if !self.fits(size) {
            self.branch(x86::JUMP, Destination::Offset(self.page_end as u32 + 1));
            self.end_page();
        }
    }

    /// A branch with a 32-bit displacement.
    pub fn branch(&mut self, opcode: &[u8], to: Destination) {
        self.put(opcode);
        if let Destination::Absolute(address) = to {
            self.put_relocated(address.wrapping_sub(self.here() + 4), Relocation::Relative);
        } else {
            self.fixups.push((self.here(), Field::Near, to));
            self.put(&[0; 4]);
        }
    }

    /// A branch with an 8-bit displacement, which the caller knows to be enough.
    pub fn short_branch(&mut self, opcode: u8, to: Destination) {
        self.fixups.push((self.here() + 1, Field::Short, to));
        self.put(&[opcode, 0]);
    }

    /// A short branch to where it will [land](Self::land).
    pub fn skip(&mut self, opcode: u8) -> Skip {
        self.put(&[opcode, 0]);
        Skip(self.here())
    }

    pub fn land(&mut self, Skip(start): Skip) {
        let distance = self.here() - start;
        self.has_overrun |= distance >= 128;
        self.code()[start as usize - 1] = distance as u8;
    }

    pub fn branch_to_stub(&mut self, opcode: &[u8], stub: Stub) {
        self.put(opcode);
        self.put(&[0; 4]);
        self.island.push((self.here(), stub));
        self.island_size += stub.size();
    }

    /// `mov dword gs:[RESUME], to`
    pub fn set_resume(&mut self, to: Destination) {
        x86::on_slot(self.code(), false, 0xc7, 0, slot::RESUME);
        self.fixups.push((self.here(), Field::Address, to));
        self.put_relocated(0, Relocation::Rewritten);
    }

    /// Lends `r11` to the program or takes it back, leaving the flags alone.
    pub fn hand_over(&mut self, lent: bool) {
        let (from, to) = match lent {
            true => (slot::DISPLACED, slot::COUNTER),
            false => (slot::COUNTER, slot::DISPLACED),
        };
        self.on_busy_slot(true, 0x89, R11, to, 0);
        self.on_busy_slot(true, 0x8b, R11, from, 0);
        self.on_busy_slot(false, 0xc6, 0, slot::LENT, 1);
        self.put(&[lent.into()]);
    }

    pub fn restore_flags(&mut self, saved: Saved) {
        if saved != Saved::Nowhere {
            self.put(x86::FLAGS_FROM_AX);
        }
        match saved {
            Saved::Nowhere => {}
            Saved::InPad => self.load(RAX, slot::LOOKUP_SPILL),
            Saved::InTick => self.load(RAX, slot::SCRATCH[0]),
        }
    }

    pub fn end_page(&mut self) {
        self.write_island();
        self.has_overrun |= self.draft.code.len() > self.page_end;
        self.draft.code.resize(self.page_end, x86::INT3);
        self.put(&[x86::RET]);
        self.page_end += PAGE_SIZE as usize;
    }

    pub fn write_island(&mut self) {
        let (mut tick_exits, mut miss_exit) = ([None; 3], None);
        for (branch_end, stub) in core::mem::take(&mut self.island) {
            let mut start = self.here();
            match stub {
                Stub::Tick { saved, resume } => {
                    self.set_resume(resume);
                    if let Some(exit) = tick_exits[saved as usize] {
                        self.branch(x86::JUMP, Destination::Offset(exit));
                    } else {
                        tick_exits[saved as usize] = Some(self.here());
                        self.restore_flags(saved);
                        x86::exit(self.code(), slot::ON_TICK);
                    }
                }
                Stub::Miss { next: Some(next) } => {
                    self.put(x86::FLAGS_FROM_AX);
                    self.branch(x86::JUMP, next);
                }
                Stub::Miss { next: None } => {
                    start = *miss_exit.get_or_insert_with(|| {
                        self.put(x86::FLAGS_FROM_AX);
                        x86::exit(self.code(), slot::ON_MISS);
                        start
                    });
                }
                Stub::Dispatch => {
                    self.put(x86::DROP_WORD);
                    self.put(x86::JUMP_TO_RAX);
                }
                Stub::Handover { lent, to } => {
                    self.hand_over(lent);
                    self.branch(x86::JUMP, to);
                }
            }
            self.fixups
                .push((branch_end - 4, Field::Near, Destination::Offset(start)));
        }
        self.island_size = 0;
    }

    pub fn finish(mut self) -> Result<Draft, Error> {
        if self.has_overrun {
            return Err(Error::Overrun);
        }
        for &(at, field, to) in &self.fixups {
            let to = match to {
                Destination::Label(label) => self.labels[label as usize],
                Destination::Prologue(label) => {
                    self.labels[label as usize] - x86::DROP_WORD.len() as u32
                }
                Destination::Offset(offset) | Destination::Absolute(offset) => offset,
            };
            let (value, len) = match field {
                Field::Short => (to.wrapping_sub(at + 1), 1),
                Field::Near => (to.wrapping_sub(at + 4), 4),
                Field::Address => (to, 4),
            };
            if to == UNBOUND || len == 1 && i8::try_from(value as i32).is_err() {
                return Err(Error::Overrun);
            }
            self.draft.code[at as usize..][..len].copy_from_slice(&value.to_le_bytes()[..len]);
        }
        Ok(self.draft)
    }
}
