//! One piece of rewritten code at its place in memory.

use alloc::{format, vec, vec::Vec};
use core::ops::Range;

use abi::{
    calls::Errno,
    layout::{PAGE_SIZE, TABLE, page_floor},
    trace::Tag,
};
use platform::{Bytes, Platform};
use rewrite::{Entrance, Image, Origin};
use space::Contents;

use crate::{
    error::{Error, Result},
    memory::Space,
};

pub struct Unit {
    bytes: Bytes,
    pub bias: u64,
    /// Where the rewritten code is.
    pub code: Range<u32>,
    /// Where it would be if it were not traced.
    pub production: Range<u32>,
    /// The original code that it stands for.
    pub source: Range<u64>,
}

impl Unit {
    pub fn new(bytes: Bytes, bias: u64, at: u32, production_at: u32) -> Result<Self> {
        let image = Image::parse((*bytes).as_ref()).map_err(broken)?;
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
        Image::parse((*self.bytes).as_ref()).map_err(broken)
    }

    /// Fails unless the code can run at its place.
    pub fn check_place(&self) -> Result<()> {
        let image = self.image()?;
        (image.link_part(self.bias, self.code.start, 0, &mut [])).map_err(broken)
    }

    pub fn linked(&self) -> Result<Vec<u8>> {
        let mut code = vec![0; self.code.len()];
        self.image()?
            .link(self.bias, self.code.start, &mut code)
            .map_err(broken)?;
        Ok(code)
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

/// A segment's code, and its part of the table.
impl Contents for Unit {
    fn write(&self, address: u64, pages: &mut [u8]) -> core::result::Result<(), Errno> {
        let image = self.image().map_err(|_| Errno::EIO)?;
        let Some(original) = address.checked_sub(TABLE.start) else {
            let offset = (address as u32).wrapping_sub(self.code.start);
            let linked = image.link_part(self.bias, self.code.start, offset, pages);
            return linked.map_err(|_| Errno::EIO);
        };
        pages.fill(0);
        let (fields, start) = (pages.as_chunks_mut().0, original.wrapping_sub(self.bias));
        for (original, pad) in image.entries_from(start) {
            match fields.get_mut(original.wrapping_sub(start) as usize / 4) {
                Some(field) => *field = self.code.start.wrapping_add(pad).to_le_bytes(),
                None => break,
            }
        }
        Ok(())
    }
}

fn broken(error: rewrite::Error) -> Error {
    Error::failed(format!("cannot load rewritten code: {error}"))
}
