//! Linux's memory: its frames, and the tables by which it names them.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use abi::layout::PAGE_SIZE;
use zerocopy::{FromBytes, IntoBytes};

use crate::{Refusal, Result, Span};

/// A frame of Linux's is *plain*, which ring 0 cannot execute, or *frozen*, which nothing below the
/// monitor can write. Every change holds on all CPUs by the time that it returns.
pub trait Frames {
    /// Within one frame, plain or frozen.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()>;
    /// Within one frozen frame.
    fn write(&mut self, address: u64, bytes: &[u8]);
    /// Freezes and approves these in one step, and makes all others plain.
    fn seal(&mut self, code: &[u64]) -> Option<()>;
    /// It changes nothing unless all are plain, and none is named twice.
    fn freeze(&mut self, frames: &[u64]) -> Option<()>;
    /// Lets ring 0 execute frozen frames.
    fn approve(&mut self, frames: &[u64]);
    /// Makes frozen frames plain.
    fn thaw(&mut self, frames: &[u64]);
}

/// Linux can change them at any time, so an address is looked up once and its frame is kept.
#[derive(Clone, Copy)]
pub struct Tables {
    pub root: u64,
    pub levels: u32,
    pub c_bit: u64,
}

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const HUGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;

/// What one entry of this level maps.
fn reach(level: u32) -> u64 {
    PAGE_SIZE << (9 * (level - 1))
}

impl Tables {
    fn target(self, entry: u64, level: u32) -> u64 {
        entry & ((1 << 52) - reach(level)) & !self.c_bit
    }

    pub(crate) fn physical(self, frames: &impl Frames, address: u64) -> Result<u64> {
        let mut entry = self.root;
        for level in (1..=self.levels).rev() {
            let place = self.target(entry, 1) + address / reach(level) % 512 * 8;
            (frames.read(place, entry.as_mut_bytes()))
                .filter(|()| entry & PRESENT != 0)
                .ok_or(Refusal::Address)?;
            if level == 1 || entry & HUGE != 0 {
                return Ok(self.target(entry, level) + address % reach(level));
            }
        }
        Err(Refusal::Address)
    }

    pub(crate) fn fill(self, frames: &impl Frames, address: u64, bytes: &mut [u8]) -> Result<()> {
        pieces(address, bytes.len()).try_for_each(|(address, part)| {
            let physical = self.physical(frames, address)?;
            (frames.read(physical, &mut bytes[part])).ok_or(Refusal::Address)
        })
    }

    pub fn read<T: FromBytes + IntoBytes>(self, frames: &impl Frames, address: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        self.fill(frames, address, value.as_mut_bytes())?;
        Ok(value)
    }

    /// A private copy, of at most `longest` bytes.
    pub(crate) fn copy(self, frames: &impl Frames, span: Span, longest: u64) -> Result<Vec<u8>> {
        let length = Some(span.length()).filter(|&length| length <= longest);
        let mut bytes = vec![0; length.ok_or(Refusal::Room)? as usize];
        self.fill(frames, span.start, &mut bytes)?;
        Ok(bytes)
    }

    /// The executable pages of the upper half, each with its frame.
    pub(crate) fn executable(self, frames: &impl Frames) -> Result<Vec<(u64, u64)>> {
        let mut found = Vec::new();
        let upper_bits = (512 * reach(self.levels)).wrapping_neg();
        let mut left = vec![(self.root | WRITABLE, self.levels, upper_bits)];
        while let Some((parent, level, start)) = left.pop() {
            let mut table = [0_u64; 512];
            (frames.read(self.target(parent, 1), table.as_mut_bytes())).ok_or(Refusal::Address)?;
            let first = if level == self.levels { 256 } else { 0 };
            for (index, &entry) in (0..).zip(&table).skip(first) {
                let (entry, address) = (entry & (parent | !WRITABLE), start + index * reach(level));
                if entry & (PRESENT | NO_EXECUTE) != PRESENT {
                    continue;
                } else if level > 1 && entry & HUGE == 0 {
                    left.push((entry, level - 1, address));
                } else if entry & WRITABLE != 0 {
                    return Err(Refusal::Writable);
                } else {
                    let offsets = (0..reach(level)).step_by(PAGE_SIZE as usize);
                    let frame = self.target(entry, level);
                    found.extend(offsets.map(|offset| (address + offset, frame + offset)));
                }
            }
        }
        Ok(found)
    }
}

/// Cuts so many bytes at the ends of pages. Each piece has its address, and its place among the bytes.
pub fn pieces(address: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let (start, at) = (done, address.wrapping_add(done as u64));
        done = length.min(start + (PAGE_SIZE - at % PAGE_SIZE) as usize);
        (start < length).then_some((at, start..done))
    })
}

/// A copy of one of Linux's tables, with the address that its entries' offsets count from.
#[derive(Default)]
pub struct Table {
    pub address: u64,
    pub bytes: Vec<u8>,
}

pub struct Entry<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl Table {
    pub fn entries(&self, size: usize) -> impl Iterator<Item = Entry<'_>> {
        let entries = self.bytes.chunks_exact(size).enumerate();
        entries.map(move |(index, bytes)| Entry {
            address: self.address.wrapping_add((index * size) as u64),
            bytes,
        })
    }
}

impl Entry<'_> {
    pub fn field<T: FromBytes>(&self, offset: usize) -> T {
        let (value, _) = T::read_from_prefix(&self.bytes[offset..]).expect("entries have one size");
        value
    }

    /// What a field points to, by 32 bits from its own place.
    pub fn pointer(&self, offset: usize) -> u64 {
        (self.address.wrapping_add(offset as u64))
            .wrapping_add_signed(self.field::<i32>(offset).into())
    }
}
