//! The descriptors that `poll` and `select` wait for.

use abi::calls::Len;
use platform::{Access, Platform};

use super::{Output, stage::Stager};
use crate::error::Result;

impl<P: Platform> Stager<'_, P> {
    pub fn polls(&mut self, address: u64, count: usize) -> Result<Option<usize>> {
        let Some(length) = self.length(Len::Items(count, 8), Access::READ) else {
            return Ok(None);
        };
        let place = self.copy(address, length)?;
        // A call that a signal ends before it starts has found nothing.
        let (polls, _) = (self.request.bytes_mut(place.at, place.length)).as_chunks_mut::<8>();
        polls.iter_mut().for_each(|poll| poll[6..].fill(0));
        self.staged.outputs.push(Output::Polls(place));
        Ok(Some(place.at))
    }

    /// Callers pass their limit on descriptors with a far smaller set. Linux looks no further than
    /// its table of descriptors reaches, and what lies beyond is not the host's to see.
    pub fn fd_set(&mut self, address: u64) -> Result<Option<usize>> {
        let Ok(asked) = u32::try_from(self.request.get(0) as i32) else {
            return Ok(None);
        };
        let bits = self
            .descriptors
            .within_table(&mut self.space.platform, asked)?;
        self.request.set(0, bits.into());
        self.staged.capacity += u64::from(bits);
        let place = self.copy(address, bits.div_ceil(64) as usize * 8)?;
        self.staged.outputs.push(Output::FdSet(place));
        Ok(Some(place.at))
    }
}
