//! A module's code: the part that stays, and the part that only starts it.

use alloc::{vec, vec::Vec};

use abi::layout::PAGE_SIZE;

use crate::{Refusal, Result, Span};

pub struct Text([(u64, Vec<u8>); 2]);

impl Text {
    /// Zeros, in whole pages.
    pub fn new(parts: [Span; 2]) -> Self {
        let bytes = |part: Span| part.length().next_multiple_of(PAGE_SIZE) as usize;
        Self(parts.map(|part| (part.start, vec![0; bytes(part)])))
    }

    pub fn lasting(&self) -> Span {
        let (start, bytes) = &self.0[0];
        Span::new(*start, bytes.len() as u64)
    }

    pub fn pages(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.0.iter().flat_map(|(start, bytes)| {
            let pages = bytes.chunks(PAGE_SIZE as usize).zip(0..);
            pages.map(move |(page, index)| (start + index * PAGE_SIZE, page))
        })
    }

    /// To the end of its part.
    pub fn from(&self, address: u64) -> &[u8] {
        let rests = (self.0.iter())
            .filter_map(|(start, bytes)| bytes.get(address.wrapping_sub(*start) as usize..));
        rests.max_by_key(|rest| rest.len()).unwrap_or_default()
    }

    pub fn at(&mut self, address: u64, length: usize) -> Result<&mut [u8]> {
        let found = self.0.iter_mut().find_map(|(start, bytes)| {
            let rest = bytes.get_mut(address.wrapping_sub(*start) as usize..)?;
            rest.get_mut(..length)
        });
        found.ok_or(Refusal::Form)
    }

    pub fn put(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.at(address, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }
}
