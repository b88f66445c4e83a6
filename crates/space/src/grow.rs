//! Stacks, which grow down when they are touched below their start.

use core::ops::Range;

use abi::layout::{PAGE_SIZE, PROGRAM, page_floor};
use platform::Access;

use crate::{Backend, NewMapping, Owner, Services, Space};

/// What Linux keeps free below a stack.
pub const GUARD_GAP: u64 = 1 << 20;
/// A stack grows by this much more than it must, so that the host does not learn its depth.
const STEP: u64 = 16 << 20;

impl<P: Backend, R: Services<P>> Space<P, R> {
    /// The pages around `address` that belong to one stack and allow the same.
    pub fn stack_at(&self, address: u64) -> Option<Range<u64>> {
        let (range, area) = self.areas.get_key_value(&address)?;
        let part = |address: u64| {
            let (range, other) = self.areas.get_key_value(&address)?;
            (other.grows_down && other.access == area.access).then_some(range)
        };
        let mut stack = part(range.start)?.clone();
        while let Some(lower) = part(stack.start - 1) {
            stack.start = lower.start;
        }
        while let Some(higher) = part(stack.end) {
            stack.end = higher.end;
        }
        Some(stack)
    }

    /// Has the stack above an unmapped address reach it, if there is one and its limit allows.
    #[cold]
    pub(crate) fn grow_to(&mut self, address: u64) -> Result<bool, R::Error> {
        let (above, below) = (address..PROGRAM.end.max(address), 0..address);
        let next = self.areas.overlapping(&above).next();
        let Some((stack, area)) =
            next.and_then(|(range, area)| Some((self.stack_at(range.start)?, area.clone())))
        else {
            return Ok(false);
        };
        let floor = match self.areas.overlapping(&below).next_back() {
            None => PROGRAM.start,
            Some((range, lower)) if lower.grows_down || lower.access == Access::NONE => range.end,
            Some((range, lower)) if lower.owner != Owner::Program => range.end,
            Some((range, _)) => range.end + GUARD_GAP,
        };
        let limit = R::stack_limit(&mut self.platform)?;
        let lowest = floor.max(stack.end.saturating_sub(limit).next_multiple_of(PAGE_SIZE));
        if address < lowest {
            return Ok(false);
        }
        let range = lowest.max(page_floor(address).saturating_sub(STEP))..stack.start;
        let new = NewMapping {
            grows_down: true,
            ..NewMapping::zeros(area.access)
        };
        match self.map(range.clone(), new) {
            Err(error) if R::is_errno(&error) => return Ok(false),
            mapped => mapped?,
        }
        self.change(&range, |grown| grown.on_fork = area.on_fork)?;
        Ok(true)
    }
}
