//! Notes in the page access map. Traced code only records them.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use abi::access_map::{EXTENT, INDEX_MASK};
use abi::context::slot;
use abi::layout::{PAGE_SIZE, TABLE};

use super::Emitter;
use super::assembler::{Destination, map_entry};
use crate::accesses::Address;
use crate::image::Relocation;
use crate::script::{Operand, Role, Step};
use crate::x86::{self, R9, R10};
use crate::{NEAR_LIMIT, Options};

const MOVE: u8 = 0xc7;

/// Keeps a segment's code apart from its data in the map.
const HALF_MAP: u32 = (INDEX_MASK + PAGE_SIZE) as u32 / 2;

/// The page of code that control was last known to be on.
#[derive(Clone, Copy, Default)]
pub struct Page {
    number: u32,
    first_node: usize,
}

pub struct Blur {
    pub page: Page,
    first_node: usize,
    /// For each instruction of the part so far, whether it notes its own page.
    notes_itself: Vec<bool>,
}

impl Blur {
    pub fn new(part: Range<usize>, options: Options) -> Self {
        Self {
            page: Page::default(),
            first_node: part.start,
            notes_itself: vec![false; usize::from(options.blur) * part.len()],
        }
    }
}

impl Emitter<'_> {
    pub(super) fn note_data(&mut self, index: usize) {
        for &address in self.survey.notes(index) {
            if self.options.trace {
                let operand = self.record_address(address);
                self.step(Step::Touch(Role::Note, operand));
            } else if let Some(original) = fixed(address) {
                let entry = map_entry(self.map_start().wrapping_add(original));
                x86::on_slot(self.out.code(), true, MOVE, 0, entry);
                self.out.put_relocated(original, Relocation::Original);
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

    /// Notes the page of a place in the production code.
    pub(super) fn note_code(&mut self, place: Destination) {
        if self.options.trace {
            let offset = match place {
                Destination::Offset(offset) => offset,
                _ => self.twin.label(place.number()),
            };
            return self.step(Step::Touch(Role::Note, Operand::Rewritten(offset)));
        }
        let start = (self.map_start()).wrapping_add(self.out.fixed_at + HALF_MAP);
        x86::on_slot(self.out.code(), true, MOVE, 0, start);
        self.out.note(place);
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
        self.follow_page(next_node);
        self.note_code(Destination::Offset(offset));
    }

    /// Notes the page of an instruction that earlier code may reach from another page, or later
    /// code by a call. Later jumps [see to it themselves](Self::note_edge).
    pub(super) fn note_entry(&mut self, index: usize) {
        let is_needed = !self.options.trace && {
            let turned = self.follow_page(index);
            let jumpers = self.survey.facts[index].jumpers;
            turned
                || jumpers.is_some_and(|(first, _)| (first as usize) < self.blur.page.first_node)
                || self.is_called_from_behind(index)
        };
        self.blur.notes_itself[index - self.blur.first_node] = is_needed;
        if self.twin.value(is_needed.into()) != 0 {
            let here = self.twin.offset(self.out.here());
            self.note_code(Destination::Offset(here));
        }
    }

    fn is_called_from_behind(&self, index: usize) -> bool {
        let jumpers = self.survey.facts[index].jumpers;
        self.program.nodes[index].called && jumpers.is_some_and(|(_, last)| last as usize >= index)
    }

    /// Whether a jump from here leads back to another page, which nothing else would note.
    pub(super) fn edge_needs_note(&mut self, target: usize) -> bool {
        self.options.blur && {
            let is_needed = match target.checked_sub(self.blur.first_node) {
                None => !self.is_called_from_behind(target),
                Some(own) => self.out.label(target as u32).is_some_and(|label| {
                    self.out.page(label) != self.out.page(self.out.here())
                        && !self.blur.notes_itself[own]
                }),
            };
            self.twin.value(is_needed.into()) != 0
        }
    }

    /// Comes before a jump to an instruction.
    pub(super) fn note_edge(&mut self, target: usize) {
        if self.edge_needs_note(target) {
            self.note_code(Destination::Label(target as u32));
        }
    }

    /// Whether code is now written to another page than when this was last asked.
    fn follow_page(&mut self, next_node: usize) -> bool {
        let page = self.out.page(self.out.here());
        let turned = self.blur.page.number != page;
        if turned {
            self.blur.page = Page {
                number: page,
                first_node: next_node,
            };
        }
        turned
    }

    /// Each segment counts its entries from another start, as if it were loaded.
    fn map_start(&self) -> u32 {
        let pages = u32::from(self.is_segment()) * self.program.text.bytes.len() as u32;
        pages.wrapping_mul(PAGE_SIZE as u32)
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
    let original = address.original().filter(|&own| own < NEAR_LIMIT)?;
    Some(original as u32)
}
