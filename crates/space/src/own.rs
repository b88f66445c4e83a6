//! The areas of rewritten code and its lookup table, which take address space and frames as they
//! are used.

use alloc::{sync::Arc, vec, vec::Vec};
use core::ops::Range;

use abi::{
    calls::Errno,
    layout::{CODE, PAGE_SIZE, TABLE},
};
use platform::{Access, Advice};

use crate::{Area, Backend, Owner, Services, Space, backing, pages};

/// A multiple of all that the pager maps at once.
const STEP: u64 = 1 << 20;
/// Plain bytes that are loaded at a time: fresh memory is dear, so one small buffer serves for all.
const PART: usize = 128 << 10;

/// What some pages of either area hold.
pub trait Contents: Send + Sync {
    /// Fills whole pages from `address` on.
    fn write(&self, address: u64, pages: &mut [u8]) -> Result<(), Errno>;
}

/// Contents that wait for their first touch.
#[derive(Clone)]
pub struct Deferred(Arc<dyn Contents>);

impl PartialEq for Deferred {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Deferred {}

impl<P: Backend, R: Services<P>> Space<P, R> {
    /// Keeps the program out of both areas.
    pub fn reserve_own_areas(&mut self) -> Result<(), R::Error> {
        for (range, access, owner) in [
            (CODE, Access::EXECUTE, Owner::Code),
            (TABLE, Access::READ, Owner::Table),
        ] {
            let area = Area::new(access, self.private_placement(), owner);
            self.areas.insert(range, area);
        }
        self.claimed.clear();
        self.deferred.clear();
        // A traced lookup could not go on after a fault.
        match self.trace {
            Some(_) => self.claim(&TABLE).map(drop),
            None => Ok(()),
        }
    }

    /// Fills whole pages that are clear: at their first touch, where that shows the host no more.
    pub fn install(
        &mut self,
        range: Range<u64>,
        contents: Arc<dyn Contents>,
    ) -> Result<(), R::Error> {
        if self.defence.shown_chunk().is_none() {
            return self.load(range, &*contents);
        }
        if !range.is_empty() {
            self.deferred.insert(range, Deferred(contents));
        }
        Ok(())
    }

    /// Serves the first touches of `range` now, with no fault and no refill for each.
    pub fn load_ahead(&mut self, range: Range<u64>) -> Result<(), R::Error> {
        while let Some((part, _)) = self.deferred.overlapping(&range).next() {
            self.resolve(part.start.max(range.start), Access::READ)?;
        }
        Ok(())
    }

    /// Zeroes whole pages.
    pub fn clear(&mut self, range: Range<u64>) -> Result<(), R::Error> {
        if !range.is_empty() {
            self.deferred.remove(range.clone());
        }
        if self.defence.hides_pages() {
            return Ok(self.defence.discard(&mut self.platform, pages(&range))?);
        }
        self.claim(&range)?;
        Ok(self.platform.advise(range, Advice::Reset)?)
    }

    /// Those that are installed and have no frames yet.
    pub fn deferred_pages(&self) -> u64 {
        let lengths = self
            .deferred
            .iter()
            .map(|(range, _)| range.end - range.start);
        lengths.sum::<u64>() / PAGE_SIZE
    }

    /// Loads what waits in the chunk of `address`, if that is in either area. Gives what the pager
    /// may then map around it.
    pub(crate) fn load_chunk(&mut self, address: u64) -> Result<Option<Range<u64>>, R::Error> {
        let own = [CODE, TABLE].into_iter().find(|own| own.contains(&address));
        let Some((whole, count)) = own.zip(self.defence.shown_chunk()) else {
            return Ok(None);
        };
        let around = |size: u64| {
            let start = address / size * size;
            start.max(whole.start)..whole.end.min(start + size)
        };
        let chunk = around(count * PAGE_SIZE);
        let waiting = self.deferred.overlapping(&chunk).map(|(part, deferred)| {
            let part = part.start.max(chunk.start)..part.end.min(chunk.end);
            (part, deferred.0.clone())
        });
        for (part, contents) in Vec::from_iter(waiting) {
            self.deferred.remove(part.clone());
            self.platform.consult(part.clone());
            self.load(part, &*contents)?;
        }
        let step = around(STEP);
        Ok(self.deferred.gaps(&step).find(|gap| gap.contains(&address)))
    }

    fn load(&mut self, range: Range<u64>, contents: &dyn Contents) -> Result<(), R::Error> {
        self.claim(&range)?;
        let area = self.areas.get(&range.start).ok_or(Errno::EFAULT)?.clone();
        if !area.is_hidden() {
            let mut buffer = vec![0; PART];
            for at in range.clone().step_by(PART) {
                let part = &mut buffer[..PART.min((range.end - at) as usize)];
                contents.write(at, part)?;
                self.patch(at, part)?;
            }
            return Ok(());
        }
        self.unsettled = true;
        for page in pages(&range) {
            let frame = self.defence.load(&mut self.platform, page, area.region())?;
            let mut written = Ok(());
            (self.platform).fill(frame, |bytes| {
                written = contents.write(page * PAGE_SIZE, bytes)
            });
            written?;
        }
        Ok(())
    }

    /// Has the platform make what it lacks of either area around `range`. Says if there was any.
    pub(crate) fn claim(&mut self, range: &Range<u64>) -> Result<bool, R::Error> {
        let Some((whole, area)) = self.areas.get_key_value(&range.start) else {
            return Ok(false);
        };
        if area.owner == Owner::Program {
            return Ok(false);
        }
        let start = whole.start.max(range.start / STEP * STEP);
        let around = start..whole.end.min(range.end.next_multiple_of(STEP));
        let (access, backing) = (area.access, backing(area.placement, None));
        let lacking = Vec::from_iter(self.claimed.gaps(&around));
        for part in &lacking {
            self.platform.create(part.clone(), access, backing)?;
            self.claimed.insert(part.clone());
        }
        Ok(!lacking.is_empty())
    }
}
