//! A call that is made of others, each of which passes the log and the guard.

use abi::calls::{Errno, Sysno};

use crate::step::Step;

pub type Reply = core::result::Result<u64, Errno>;

/// Its service is asked again after each part that it has had forwarded. No part may wait for
/// another thread, but the last.
#[derive(Default)]
pub struct Progress {
    /// The last part, with its reply.
    pub made: Option<(Sysno, [u64; 6], Reply)>,
    /// The part that is asked for takes the whole call's place.
    pub is_last: bool,
    pub(super) done: u64,
    /// The request that is under way, with its address.
    pub(super) block: Option<([u64; 8], u64)>,
}

impl Progress {
    pub(super) fn end_with(&mut self, number: Sysno, args: [u64; 6]) -> Step {
        self.is_last = true;
        Step::Forward(number, args)
    }
}
