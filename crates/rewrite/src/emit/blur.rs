//! Notes in the page access map. Traced code only records them.

use abi::access_map::{self, EXTENT, INDEX_MASK};
use abi::context::slot;
use abi::layout::{PAGE_SIZE, TABLE};

use super::addresses::{ADDRESS_SIZE, TERM_SIZE};
use super::assembler::HANDOVER_SIZE;
use super::{Emitter, TRANSFER_SIZE};
use crate::NEAR_LIMIT;
use crate::accesses::Address;
use crate::image::Relocation;
use crate::program::Pad;
use crate::script::{Operand, Role, Step};
use crate::x86;

/// Upper bounds on a note without its address, and on a note of a code page.
const ENTERING_SIZE: usize = 20;
pub const NOTE_SIZE: usize = ENTERING_SIZE + 7;

/// Keeps a segment's code apart from its data in the map.
const HALF_MAP: u32 = (INDEX_MASK + PAGE_SIZE) as u32 / 2;

#[derive(Default)]
pub struct Blur {
    /// The page of code that control was last known to be on, and its first instruction.
    page: u32,
    first_on_page: usize,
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
            } else {
                self.compute(address);
                self.enter_in_map();
            }
        }
    }

    /// Notes the lookup table's entry whose index is in `rax`.
    pub(super) fn note_lookup(&mut self) {
        if self.options.blur && !self.options.trace {
            // lea r9d, [rax * 4 + TABLE]
            self.out.put(&[0x44, 0x8d, 0x0c, 0x85]);
            self.out.put(&(TABLE.start as u32).to_le_bytes());
            self.enter_in_map();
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
            self.enter_in_map();
        }
    }

    /// Notes this page, at a place that control can reach from any other.
    pub(super) fn note_arrival(&mut self, offset: u32, next_node: usize) {
        self.turn_page(next_node);
        self.note_code(offset);
    }

    /// Notes the page of an instruction, unless all ways to it start on that page.
    pub(super) fn note_entry(&mut self, index: usize) {
        let is_needed = !self.options.trace && {
            let turned = self.turn_page(index);
            let jumpers = self.survey.facts[index].jumpers;
            turned
                || jumpers.is_some_and(|(first, last)| {
                    (first as usize) < self.blur.first_on_page
                        || !self.stays_on_page(index, last as usize)
                })
        };
        if self.in_production(is_needed.into()) != 0 {
            let here = self.in_production(self.out.here());
            self.note_code(here);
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

    /// Whether all from `first`, which starts here, to `last` will surely fit this page.
    fn stays_on_page(&self, first: usize, last: usize) -> bool {
        let mut size = self.deferred.len() * self.room_for_pad();
        (first..=last).all(|index| {
            let node = &self.program.nodes[index];
            size += self.room(index) + usize::from(node.pad > Pad::Cold) * self.room_for_pad();
            if node.kind.falls_through() && node.next.get() != Some(index + 1) {
                size += HANDOVER_SIZE + TRANSFER_SIZE + 2 * NOTE_SIZE;
            }
            self.out.fits(size)
        })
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

    /// Writes the address in `r9` to the map.
    fn enter_in_map(&mut self) {
        let code = self.out.code();
        // pext r10, r9, gs:[INDEX_MASK]
        code.extend([0x65, 0xc4, 0x62, 0xb2, 0xf5, 0x14, 0x25]);
        code.extend(slot::INDEX_MASK.to_le_bytes());
        // mov gs:[map + 8 * r10], r9
        code.extend([0x65, 0x4e, 0x89, 0x0c, 0xd5]);
        code.extend(EXTENT.start.to_le_bytes());
    }
}

/// The original address that an operand names outright, if it fits an immediate.
fn fixed(address: Address) -> Option<u32> {
    let is_fixed = address.is_original && address.segment.is_none() && address.term.is_none();
    (is_fixed && (address.displacement as u64) < NEAR_LIMIT).then_some(address.displacement as u32)
}
