//! The stored form: a header, then the tables in the order of its counts, then any script.

use alloc::vec::Vec;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::places::PlaceWriter;

/// Changes whenever the same input would give another image.
pub const FORMAT_VERSION: u32 = 7;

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

/// An image under construction.
#[derive(Default)]
pub struct Draft {
    pub fixed_at: u32,
    pub code: Vec<u8>,
    /// Offsets in `code`, indexed by [`Relocation`].
    pub relocations: [Vec<U32>; 4],
    pub entries: Vec<Entry>,
    pub chained: Vec<Chained>,
    pub places: PlaceWriter,
    /// Empty unless the code is traced.
    pub script: Vec<u8>,
}

impl Draft {
    pub fn serialize(&self, source_start: u64, source_len: u32) -> Vec<u8> {
        let count = |len: usize| U32::new(len as u32);
        let header = Header {
            magic: MAGIC,
            version: FORMAT_VERSION.into(),
            source_start: source_start.into(),
            source_len: source_len.into(),
            fixed_at: self.fixed_at.into(),
            code: count(self.code.len()),
            relocations: self.relocations.each_ref().map(|list| count(list.len())),
            entries: count(self.entries.len()),
            chained: count(self.chained.len()),
            checkpoints: count(self.places.checkpoints.len()),
            steps: count(self.places.steps.len()),
        };
        let [original, rewritten, relative, slots] = &self.relocations;
        [
            header.as_bytes(),
            &self.code,
            original.as_bytes(),
            rewritten.as_bytes(),
            relative.as_bytes(),
            slots.as_bytes(),
            self.entries.as_bytes(),
            self.chained.as_bytes(),
            self.places.checkpoints.as_bytes(),
            self.places.steps.as_bytes(),
            &self.script,
        ]
        .concat()
    }
}
