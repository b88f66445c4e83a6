//! The stored form: a header, then the tables in the order of its counts, then any script.

use alloc::vec::Vec;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::places::PlaceWriter;

/// Changes whenever the same input would give another image.
pub const FORMAT_VERSION: u32 = 8;

pub const MAGIC: [u8; 4] = *b"PBRW";

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 4],
    pub version: U32,
    pub source_start: U64,
    pub source_len: U32,
    /// Where a fragment must be linked. Zero for a segment.
    pub fixed_at: U32,
    pub code: U32,
    pub relocations: [U32; 4],
    pub entries: U32,
    pub chained: U32,
    pub checkpoints: U32,
    pub steps: U32,
}

/// What linking adds to a 32-bit field.
#[derive(Clone, Copy)]
pub enum Relocation {
    /// The bias: the field is an original address.
    Original,
    /// The image's address: the field is an offset in the image.
    Rewritten,
    /// Their difference: the field leads from the image to an original address.
    Relative,
    /// Minus the image's address: the field leads from the image to an offset from the `%gs` base.
    Slot,
}

/// What to add to each kind of field, for code at `at` whose source is moved up by `bias`.
pub fn addends(bias: u32, at: u32) -> [u32; 4] {
    [bias, at, bias.wrapping_sub(at), at.wrapping_neg()]
}

/// Changes the field that `code` starts with.
pub fn change_word(code: &mut [u8], change: impl FnOnce(u32) -> u32) {
    if let Some(field) = code.first_chunk_mut() {
        *field = change(u32::from_le_bytes(*field)).to_le_bytes();
    }
}

/// The first pad of a granule's chain, or a [bare](abi::layout::BARE) return site.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Entry {
    pub source: U32,
    pub pad: U32,
}

/// A pad of a fragment, with the absolute address of the next in its chain, or zero.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Chained {
    pub source: U32,
    pub pad: U32,
    pub next: U32,
}

/// Some of an image's code, written as if it came first.
#[derive(Default)]
pub struct Part {
    pub code: Vec<u8>,
    /// Offsets in `code`, indexed by [`Relocation`].
    pub relocations: [Vec<U32>; 4],
    pub places: PlaceWriter,
}

impl Part {
    pub fn for_instructions(count: usize) -> Self {
        let mut part = Self::default();
        part.code.reserve(12 * count);
        part.places.steps.reserve(2 * count);
        part
    }

    /// Makes it right for an image in which `start` bytes of code come before it.
    pub fn move_to(&mut self, start: u32) {
        for (offsets, addend) in self.relocations.iter_mut().zip(addends(0, start)) {
            for offset in offsets {
                let field = &mut self.code[offset.get() as usize..];
                change_word(field, |value| value.wrapping_add(addend));
                *offset += U32::new(start);
            }
        }
    }
}

/// An image under construction.
#[derive(Default)]
pub struct Draft {
    pub fixed_at: u32,
    /// Each has been [moved](Part::move_to).
    pub parts: Vec<Part>,
    pub entries: Vec<Entry>,
    pub chained: Vec<Chained>,
    /// Empty unless the code is traced.
    pub script: Vec<u8>,
}

impl Draft {
    pub fn serialize(mut self, source_start: u64, source_len: u32) -> Vec<u8> {
        let (mut code, mut steps) = (0, 0);
        for part in &mut self.parts {
            part.places.move_by(code, steps);
            code += part.code.len() as u32;
            steps += part.places.steps.len() as u32;
        }
        let parts = || self.parts.iter();
        let count = |len: usize| U32::new(len as u32);
        let relocations = |kind: usize| parts().map(move |part| &part.relocations[kind]);
        let checkpoints = || parts().map(|part| &part.places.checkpoints);
        let header = Header {
            magic: MAGIC,
            version: FORMAT_VERSION.into(),
            source_start: source_start.into(),
            source_len: source_len.into(),
            fixed_at: self.fixed_at.into(),
            code: code.into(),
            relocations: core::array::from_fn(|kind| count(relocations(kind).map(Vec::len).sum())),
            entries: count(self.entries.len()),
            chained: count(self.chained.len()),
            checkpoints: count(checkpoints().map(Vec::len).sum()),
            steps: steps.into(),
        };
        let mut tables = Vec::from([header.as_bytes()]);
        tables.extend(parts().map(|part| &part.code[..]));
        tables.extend((0..4).flat_map(relocations).map(|list| list.as_bytes()));
        tables.extend([self.entries.as_bytes(), self.chained.as_bytes()]);
        tables.extend(checkpoints().map(|list| list.as_bytes()));
        tables.extend(parts().map(|part| part.places.steps.as_bytes()));
        tables.push(&self.script);
        tables.concat()
    }
}
