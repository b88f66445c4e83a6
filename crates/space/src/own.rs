//! The areas of rewritten code and its lookup table, which take address space as they are used.

use alloc::vec::Vec;
use core::ops::Range;

use abi::layout::{CODE, TABLE};
use platform::Access;

use crate::{Area, Backend, Owner, Services, Space, backing};

/// A multiple of all that the pager maps at once.
const STEP: u64 = 1 << 20;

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
        // A traced lookup could not go on after a fault.
        match self.trace {
            Some(_) => self.claim(&TABLE).map(drop),
            None => Ok(()),
        }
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
