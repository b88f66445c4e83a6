//! The bytes of one part of an image.

mod finish;
mod island;

use alloc::vec::Vec;
use core::ops::Range;

use abi::context::slot;
use abi::layout::{PAGE_SIZE, REFILL_RET_OFFSET};

use crate::image::{Part, Place, Relocation, State, places};
use crate::x86::{self, R11, RAX};
pub use finish::map_entry;
pub use island::Stub;

pub const UNBOUND: u32 = u32::MAX;

/// It takes a few per cent off the time of interpreters.
const ALIGNMENT: usize = 32;
/// So few bytes past it are not worth the rest.
const NEARLY_ALIGNED: usize = 8;

#[derive(Clone, Copy)]
pub enum Destination {
    Label(u32),
    /// The prologue that ends at a label.
    Prologue(u32),
    /// In this part.
    Offset(u32),
    Absolute(u32),
}

impl Destination {
    pub fn number(self) -> u32 {
        let (Self::Label(it) | Self::Prologue(it) | Self::Offset(it) | Self::Absolute(it)) = self;
        it
    }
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
enum Field {
    Short,
    Near,
    Address,
    /// The entry of the access map for the place, counted from what the field holds.
    MapEntry,
}

pub struct Assembler {
    part: Part,
    /// Where a fragment must be linked. Zero for a segment.
    pub fixed_at: u32,
    /// For the places that are marked from here on.
    pub is_swapped: bool,
    /// A skip or a page has proved too short.
    has_overrun: bool,
    /// The offsets of its instructions, from that with `first_label` on.
    labels: Vec<u32>,
    first_label: u32,
    /// Its other labels, with their offsets.
    labels_apart: Vec<(u32, u32)>,
    fixups: Vec<(u32, Field, Destination)>,
    /// The stubs that this page owes, with the end of the branch to each.
    island: Vec<(u32, Stub)>,
    island_size: usize,
    /// The offset of this page's `ret`.
    page_end: usize,
}

/// A point on the current page.
pub struct Bookmark {
    code: u32,
    places: places::Bookmark,
    labels: u32,
    labels_apart: u32,
    fixups: u32,
    island: u32,
    island_size: u32,
}

impl Assembler {
    pub fn new(fixed_at: u32, nodes: Range<usize>) -> Self {
        Self {
            part: Part::for_instructions(nodes.len()),
            fixed_at,
            is_swapped: false,
            has_overrun: false,
            labels: Vec::with_capacity(nodes.len()),
            first_label: nodes.start as u32,
            labels_apart: Vec::new(),
            fixups: Vec::with_capacity(nodes.len() / 2),
            island: Vec::new(),
            island_size: 0,
            page_end: (REFILL_RET_OFFSET - u64::from(fixed_at) % PAGE_SIZE) as usize,
        }
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            code: self.here(),
            places: self.part.places.bookmark(),
            labels: self.labels.len() as u32,
            labels_apart: self.labels_apart.len() as u32,
            fixups: self.fixups.len() as u32,
            island: self.island.len() as u32,
            island_size: self.island_size as u32,
        }
    }

    pub fn go_back(&mut self, to: &Bookmark) {
        self.part.code.truncate(to.code as usize);
        for offsets in &mut self.part.relocations {
            while offsets.pop_if(|offset| offset.get() >= to.code).is_some() {}
        }
        self.part.places.go_back(to.places);
        self.labels.truncate(to.labels as usize);
        self.labels_apart.truncate(to.labels_apart as usize);
        self.fixups.truncate(to.fixups as usize);
        self.island.truncate(to.island as usize);
        self.island_size = to.island_size as usize;
    }

    pub fn here(&self) -> u32 {
        self.part.code.len() as u32
    }

    /// The number of the page that holds an offset, counted from any fixed one.
    pub fn page(&self, offset: u32) -> u32 {
        1 + (self.fixed_at + offset) / PAGE_SIZE as u32
    }

    pub fn code(&mut self) -> &mut Vec<u8> {
        &mut self.part.code
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.part.code.extend_from_slice(bytes);
    }

    pub fn put_relocated(&mut self, value: u32, relocation: Relocation) {
        let here = self.here();
        self.part.relocations[relocation as usize].push(here.into());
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

    /// For instructions, which come in their order.
    pub fn bind(&mut self, label: u32) {
        self.labels
            .resize((label - self.first_label) as usize, UNBOUND);
        self.labels.push(self.here());
    }

    pub fn bind_apart(&mut self, label: u32) {
        self.labels_apart.push((label, self.here()));
    }

    /// The offset of an instruction that this part has so far.
    pub fn label(&self, label: u32) -> Option<u32> {
        let offset = self
            .labels
            .get(label.wrapping_sub(self.first_label) as usize);
        offset.copied().filter(|&offset| offset != UNBOUND)
    }

    /// Records how the state here relates to the original instruction at `source`.
    pub fn mark(&mut self, source: u32, state: State) {
        let code = self.here();
        self.part.places.push(Place {
            code,
            source,
            state,
            is_swapped: self.is_swapped,
        });
    }

    /// For a place in a segment that control does not fall into, and often jumps to.
    pub fn align(&mut self) {
        if self.fixed_at == 0 && self.part.code.len() % ALIGNMENT >= NEARLY_ALIGNED {
            let aligned = self.part.code.len().next_multiple_of(ALIGNMENT);
            self.part.code.resize(aligned, x86::INT3);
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

    /// A branch with an 8-bit displacement, which must prove to be enough.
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

    /// Leaves for the runtime through `slot`, to go on just after that.
    pub fn exit_and_resume(&mut self, slot: u32) {
        let fixup = self.fixups.len();
        self.set_resume(Destination::Offset(0));
        x86::exit(self.code(), slot);
        self.fixups[fixup].2 = Destination::Offset(self.here());
    }

    /// Ends a store to the access map with the address of `place`. The slot that it names so far
    /// becomes the entry for that many bytes beyond the place.
    pub fn note(&mut self, place: Destination) {
        self.fixups.push((self.here() - 4, Field::MapEntry, place));
        self.put_address(place);
    }

    /// `mov dword gs:[RESUME], to`
    fn set_resume(&mut self, to: Destination) {
        x86::on_slot(self.code(), false, 0xc7, 0, slot::RESUME);
        self.put_address(to);
    }

    fn put_address(&mut self, to: Destination) {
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
}
