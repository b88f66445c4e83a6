//! What a refill needs from the platform.

use abi::layout::REFILL_RET_OFFSET;

use crate::machine::Reading;

/// The most that a page allows. Touching it that way leaves the host no fault to provoke.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Use {
    Read,
    Write,
    Execute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Touch {
    pub page: u64,
    pub how: Use,
    /// In a page to execute, where its `ret` is.
    pub ret: u16,
}

impl Touch {
    pub fn new(page: u64, how: Use) -> Self {
        let ret = REFILL_RET_OFFSET as u16;
        Self { page, how, ret }
    }
}

/// The TLB, as far as software can fill it.
pub trait Tlb {
    /// Whether the host may have run since the program stopped, or since this was last asked.
    /// A whole canary alone is no reason to say no: the stay must also be too short for an exit.
    fn disturbed(&mut self) -> bool;
    /// `None` for a page that must not be touched.
    fn use_of(&self, page: u64) -> Option<Use>;
    /// The same as a touch, for which a platform may know a quicker `ret`.
    fn touch_of(&self, page: u64) -> Option<Touch> {
        Some(Touch::new(page, self.use_of(page)?))
    }
    /// Arms the sensor, touches the platform's own fixed pages and then these in order, and reads
    /// the sensor for that time alone.
    fn touch(&mut self, lists: [&[Touch]; 2]) -> Reading;
    /// Watches for a [storm](crate::sensor::STORM_GAPS), and sleeps if there is one.
    fn sleeps_in_storm(&mut self, _milliseconds: u32) -> bool {
        false
    }
    /// The entries of [`abi::access_map`].
    fn access_map(&mut self) -> &mut [u64];
}
