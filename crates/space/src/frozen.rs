//! Telling whether memory still holds what it held, so that a copy can stand in for it.

use alloc::vec::Vec;
use core::ops::Range;

use crate::{Area, Backend, Owner, Placement, Services, Space, Stamp};

pub struct Frozen {
    range: Range<u64>,
    /// Those of its files. `None` once it may have changed.
    stamps: Option<Vec<Option<Stamp>>>,
}

impl<P: Backend, R: Services<P>> Space<P, R> {
    /// Starts to look out for any change of `range`. False if one could go unseen.
    pub fn freeze(&mut self, range: &Range<u64>) -> Result<bool, R::Error> {
        let fits = |(_, area): &(_, Area)| is_private_data(area) && !area.is_volatile();
        if !self.is_mapped(range) || !self.pieces(range).iter().all(fits) {
            return Ok(false);
        }
        self.thaw(range)?;
        self.watch(range)?;
        let (range, stamps) = (range.clone(), Some(self.stamps(range)?));
        self.frozen.push(Frozen { range, stamps });
        Ok(true)
    }

    pub fn is_frozen(&mut self, range: &Range<u64>) -> Result<bool, R::Error> {
        let now = Some(self.stamps(range)?);
        Ok((self.frozen.iter()).any(|own| own.range == *range && own.stamps == now))
    }

    /// Stops looking out for all that was frozen with a part of `range`. Says if there was any.
    pub fn thaw(&mut self, range: &Range<u64>) -> Result<bool, R::Error> {
        let thawed = Vec::from_iter(self.frozen.extract_if(.., |own| own.meets(range)));
        for own in &thawed {
            for (piece, area) in self.pieces(&own.range) {
                if area.watched && is_private_data(&area) {
                    self.protect(&piece, area.access)?;
                }
            }
        }
        Ok(!thawed.is_empty())
    }

    /// What `range` holds may change with no fault.
    pub(crate) fn spoil(&mut self, range: &Range<u64>) {
        let met = self.frozen.iter_mut().filter(|own| own.meets(range));
        met.for_each(|own| own.stamps = None);
    }

    fn stamps(&mut self, range: &Range<u64>) -> Result<Vec<Option<Stamp>>, R::Error> {
        let spans = self.pieces(range).into_iter().filter_map(|own| own.1.file);
        let mut files = Vec::from_iter(spans.map(|span| span.file));
        files.retain(|file| file.stamp.get().is_some());
        files.dedup_by_key(|file| file.id);
        (files.iter())
            .map(|file| R::stamp(&mut self.platform, &file.name, file.id))
            .collect()
    }
}

impl Frozen {
    fn meets(&self, range: &Range<u64>) -> bool {
        self.range.start < range.end && range.start < self.range.end
    }
}

fn is_private_data(area: &Area) -> bool {
    area.owner == Owner::Program && area.placement != Placement::Shared && !area.access.execute
}
