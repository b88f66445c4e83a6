//! Notes in the page access map. Traced code only records them.

use alloc::{vec, vec::Vec};

use abi::access_map::{self, EXTENT, INDEX_MASK};
use abi::context::slot;
use abi::layout::{PAGE_SIZE, TABLE};

use super::Emitter;
use super::addresses::{ADDRESS_SIZE, TERM_SIZE};
use crate::accesses::Address;
use crate::image::Relocation;
use crate::program::Program;
use crate::script::{Operand, Role, Step};
use crate::x86::{self, R9, R10};
use crate::{NEAR_LIMIT, Options};

/// Upper bounds on a note without its address, and on a note of a code page.
const ENTERING_SIZE: usize = 20;
pub const NOTE_SIZE: usize = ENTERING_SIZE + 7;

/// Keeps a segment's code apart from its data in the map.
const HALF_MAP: u32 = (INDEX_MASK + PAGE_SIZE) as u32 / 2;

pub struct Blur {
    /// The page of code that control was last known to be on, and its first instruction.
    page: u32,
    first_on_page: usize,
    /// For each instruction so far, whether it notes its own page.
    notes_itself: Vec<bool>,
}

impl Blur {
    pub fn new(program: &Program, options: Options) -> Self {
        Self {
            page: 0,
            first_on_page: 0,
            notes_itself: vec![false; usize::from(options.blur) * program.nodes.len()],
        }
    }
}

impl Emitter<'_> {
    /// An upper bound on the notes around an instruction.
    pub(super) fn room_for_notes(&self, index: usize) -> usize {
        if !self.options.blur {
            return 0;
        }
        let size = |address: &Address| {
            ENTERING_SIZE + ADDRESS_SIZE + address.term.map_or(0, |_| TERM_SIZE)
        };
        let data: usize = self.survey.notes(index).iter().map(size).sum();
        NOTE_SIZE + data * (1 + usize::from(self.survey.facts[index].repeats))
    }

    pub(super) fn note_data(&mut self, index: usize) {
        for &address in self.survey.notes(index) {
            if self.options.trace {
                let operand = self.record_address(address);
                self.step(Step::Touch(Role::Note, operand));
            } else if let Some(original) = fixed(address) {
                self.enter_constant(original, Relocation::Original, original);
            } else if let Some(register) = address.register() {
                self.fetch(register);
                self.enter_in_map(register);
            } else {
                self.compute(address);
                self.enter_in_map(R9);
            }
        }
    }

    /// Notes the lookup table's entry at this multiple of one of the first eight registers.
    pub(super) fn note_lookup(&mut self, register: u8, scale: u8) {
        if self.options.blur && !self.options.trace {
            // lea r9d, [register * scale + TABLE]
            let index = (scale.ilog2() as u8) << 6 | register << 3 | 5;
            self.out.put(&[0x44, 0x8d, 0x0c, index]);
            self.out.put(&(TABLE.start as u32).to_le_bytes());
            self.set_held(R9, false);
            self.enter_in_map(R9);
        }
    }

    /// Notes the page of an offset in the production code.
    pub(super) fn note_code(&mut self, offset: u32) {
        if self.options.trace {
            self.step(Step::Touch(Role::Note, Operand::Rewritten(offset)));
        } else {
            self.enter_constant(
                offset,
                Relocation::Rewritten,
                self.out.draft.fixed_at + offset + HALF_MAP,
            );
        }
    }

    /// Notes the page of a place in another image.
    pub(super) fn note_bridge(&mut self, place: u32) {
        if self.options.trace {
            self.step(Step::Touch(Role::Note, Operand::Entered(place)));
        } else {
            self.compute(Address::default().plus(place.into()));
            self.enter_in_map(R9);
        }
    }

    /// Notes this page, at a place that control can reach from any other.
    pub(super) fn note_arrival(&mut self, offset: u32, next_node: usize) {
        self.turn_page(next_node);
        self.note_code(offset);
    }

    /// Notes the page of an instruction that earlier code may reach from another page, or later
    /// code by a call. Later jumps [see to it themselves](Self::note_edge).
    pub(super) fn note_entry(&mut self, index: usize) {
        let is_needed = !self.options.trace && {
            let turned = self.turn_page(index);
            let jumpers = self.survey.facts[index].jumpers;
            turned
                || jumpers.is_some_and(|(first, last)| {
                    (first as usize) < self.blur.first_on_page
                        || self.program.nodes[index].called && last as usize >= index
                })
        };
        self.blur.notes_itself[index] = is_needed;
        if self.in_production(is_needed.into()) != 0 {
            let here = self.in_production(self.out.here());
            self.note_code(here);
        }
    }

    /// Whether a jump from here leads back to another page, which nothing else would note.
    pub(super) fn edge_needs_note(&mut self, target: usize) -> bool {
        self.options.blur && {
            let label = self.out.label(target as u32);
            let here = self.out.page(self.out.here());
            let is_far = label.is_some_and(|label| self.out.page(label) != here);
            self.in_production((is_far && !self.blur.notes_itself[target]).into()) != 0
        }
    }

    /// Comes before a jump to an instruction.
    pub(super) fn note_edge(&mut self, target: usize) {
        if self.edge_needs_note(target) {
            let label = self.in_production(self.out.label(target as u32).unwrap_or_default());
            self.note_code(label);
        }
    }

    /// Whether code is now written to another page than when this was last asked.
    fn turn_page(&mut self, next_node: usize) -> bool {
        let page = self.out.page(self.out.here());
        let turned = core::mem::replace(&mut self.blur.page, page) != page;
        if turned {
            self.blur.first_on_page = next_node;
        }
        turned
    }

    /// Writes an address that is known but for its relocation, in one instruction.
    ///
    /// `place` selects the entry. Each segment counts from another start, as if it were loaded.
    fn enter_constant(&mut self, value: u32, relocation: Relocation, place: u32) {
        const MOVE: u8 = 0xc7;
        let start = u64::from(self.is_segment()) * self.program.text.bytes.len() as u64 * PAGE_SIZE;
        let entry = access_map::index(start + u64::from(place)) as u32;
        x86::on_slot(self.out.code(), true, MOVE, 0, EXTENT.start + 8 * entry);
        self.out.put_relocated(value, relocation);
    }

    /// Writes the address in a register to the map.
    fn enter_in_map(&mut self, address: u8) {
        let spares_r10 = address == R10 || address != R9 && self.holds == [false, true];
        let index = if spares_r10 { R9 } else { R10 };
        self.set_held(index, false);
        let code = self.out.code();
        // pext index, address, gs:[INDEX_MASK]
        code.extend([0x65, 0xc4, 0x62, 0x82 | (!address & 15) << 3, 0xf5]);
        code.extend([(index & 7) << 3 | 4, 0x25]);
        code.extend(slot::INDEX_MASK.to_le_bytes());
        // mov gs:[map + 8 * index], address
        code.extend([0x65, 0x4a | address >> 3 << 2, 0x89]);
        code.extend([(address & 7) << 3 | 4, 0xc5 | (index & 7) << 3]);
        code.extend(EXTENT.start.to_le_bytes());
    }
}

/// The original address that an operand names outright, if it fits an immediate.
fn fixed(address: Address) -> Option<u32> {
    let is_fixed = address.is_original && address.segment.is_none() && address.term.is_none();
    (is_fixed && (address.displacement as u64) < NEAR_LIMIT).then_some(address.displacement as u32)
}
