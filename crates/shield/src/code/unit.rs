//! One piece of rewritten code at its place in memory.

use alloc::{format, vec, vec::Vec};
use core::ops::Range;

use abi::{
    layout::{PAGE_SIZE, page_floor, table_entry},
    trace::Tag,
};
use platform::Platform;
use rewrite::{Entrance, Image, Origin};

use crate::{
    error::{Error, Result},
    memory::Space,
};

/// Bytes that are installed at a time: fresh memory is dear, so one small buffer serves for all.
const PART: usize = 128 << 10;

pub struct Unit {
    bytes: Vec<u8>,
    bias: u64,
    /// Where the rewritten code is.
    pub code: Range<u32>,
    /// Where it would be if it were not traced.
    pub production: Range<u32>,
    /// The original code that it stands for.
    pub source: Range<u64>,
}

impl Unit {
    pub fn new(bytes: Vec<u8>, bias: u64, at: u32, production_at: u32) -> Result<Self> {
        let image = Image::parse(&bytes).map_err(broken)?;
        let source = image.source().start.wrapping_add(bias)..image.source().end.wrapping_add(bias);
        Ok(Self {
            code: at..at.saturating_add(image.code_len()),
            production: production_at..production_at.saturating_add(image.production_len()),
            source,
            bytes,
            bias,
        })
    }

    /// Tells the trace what this code stands for.
    pub fn record<P: Platform>(&self, space: &mut Space<P>) -> Result<()> {
        let words = [self.code.start, self.code.end, self.production.start].map(u64::from);
        space.record_with(
            self.image()?.script(),
            Tag::Script,
            &[words[0], words[1], words[2], self.bias],
        );
        Ok(())
    }

    pub fn production_pages(&self) -> Range<u64> {
        page_floor(self.production.start.into())
            ..u64::from(self.production.end).next_multiple_of(PAGE_SIZE)
    }

    pub fn image(&self) -> Result<Image<'_>> {
        Image::parse(&self.bytes).map_err(broken)
    }

    pub fn linked(&self) -> Result<Vec<u8>> {
        let mut code = vec![0; self.code.len()];
        self.image()?
            .link(self.bias, self.code.start, &mut code)
            .map_err(broken)?;
        Ok(code)
    }

    /// Fills the pages of a segment's code, and `table` with its entries.
    pub fn install<P: Platform>(&self, space: &mut Space<P>, table: Range<u64>) -> Result<()> {
        let (image, mut buffer) = (self.image()?, vec![0; PART]);
        for at in self.code.clone().step_by(PART) {
            let part = &mut buffer[..PART.min((self.code.end - at) as usize)];
            image
                .link_part(self.bias, self.code.start, at - self.code.start, part)
                .map_err(broken)?;
            space.install(at.into(), part)?;
        }
        let mut entries = self.entries()?.peekable();
        for at in table.clone().step_by(PART) {
            let part = &mut buffer[..PART.min((table.end - at) as usize)];
            part.fill(0);
            let (fields, _) = part.as_chunks_mut();
            let index = |original| table_entry(original).wrapping_sub(at) as usize / 4;
            while let Some((original, pad)) = entries.next_if(|entry| index(entry.0) < fields.len())
            {
                fields[index(original)] = pad.to_le_bytes();
            }
            space.install(at, part)?;
        }
        Ok(())
    }

    /// Each original address that has a landing pad, and that pad.
    pub fn entries(&self) -> Result<impl Iterator<Item = (u64, u32)>> {
        let place =
            |(original, pad): (u64, u32)| (original.wrapping_add(self.bias), self.code.start + pad);
        Ok(self.image()?.entries().map(place))
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.source.start < range.end && range.start < self.source.end
    }

    pub fn translated(&self, original: u64) -> Option<Entrance> {
        self.source.contains(&original).then_some(())?;
        let image = self.image().ok()?;
        let entrance = image.translated(original.wrapping_sub(self.bias))?;
        Some(Entrance {
            at: self.code.start + entrance.at,
            ..entrance
        })
    }

    pub fn origin(&self, at: u32) -> Option<Origin> {
        self.code.contains(&at).then_some(())?;
        let origin = self.image().ok()?.origin(at - self.code.start)?;
        Some(Origin {
            address: origin.address.wrapping_add(self.bias),
            ..origin
        })
    }
}

fn broken(error: rewrite::Error) -> Error {
    Error::failed(format!("cannot load rewritten code: {error}"))
}
