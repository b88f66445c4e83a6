//! The frozen pages, by the addresses for which their code was made.

use alloc::{collections::BTreeMap, vec::Vec};

use abi::layout::PAGE_SIZE;

use crate::{Frames, Refusal, Result, Span, memory::pieces};

#[derive(Default)]
pub struct Code(BTreeMap<u64, u64>);

impl Code {
    pub fn add(&mut self, pages: impl IntoIterator<Item = (u64, u64)>) {
        self.0.extend(pages);
    }

    pub fn has(&self, address: u64) -> bool {
        self.physical(address).is_ok()
    }

    /// Gives the frames of the pages that start in `span`.
    pub fn remove(&mut self, span: Span) -> Vec<u64> {
        let pages = self.0.extract_if(span.start..span.end, |_, _| true);
        pages.map(|(_, frame)| frame).collect()
    }

    fn physical(&self, address: u64) -> Result<u64> {
        let within = address % PAGE_SIZE;
        let frame = self.0.get(&(address - within)).ok_or(Refusal::NotCode)?;
        Ok(frame + within)
    }

    pub fn read(&self, frames: &impl Frames, address: u64, bytes: &mut [u8]) -> Result<()> {
        pieces(address, bytes.len()).try_for_each(|(address, part)| {
            (frames.read(self.physical(address)?, &mut bytes[part])).ok_or(Refusal::NotCode)
        })
    }

    pub fn write(&self, frames: &mut impl Frames, address: u64, bytes: &[u8]) -> Result<()> {
        pieces(address, bytes.len()).try_for_each(|(address, part)| {
            frames.write(self.physical(address)?, &bytes[part]);
            Ok(())
        })
    }
}
