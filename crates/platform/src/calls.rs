//! The way to Linux.

use abi::calls::Errno;

use crate::{Request, SignalInfo};

/// The most file data that Linux moves in one call.
pub const MOST_TRANSFER: u64 = 0x7fff_f000;

/// System calls, made at once or over the Highway.
pub trait Calls {
    /// The most file data that one request holds.
    const MOST_BYTES: u64 = MOST_TRANSFER;

    /// Makes a call and waits for it. If `interruptible`, a caught signal ends the wait.
    fn call(&mut self, request: &mut Request, interruptible: bool) -> Outcome;
    /// Starts a call that [`Calls::complete`] hands back under the same `ticket`.
    fn submit(&mut self, ticket: u32, request: Request) -> Result<(), Errno>;
    fn complete(&mut self) -> Option<Completion>;
    /// Makes sure that Linux can have this many submitted calls under way.
    fn reserve_workers(&mut self, _count: u32) -> Result<(), Errno> {
        Ok(())
    }
    /// Asks for a submitted call to end early. It still completes.
    fn cancel(&mut self, ticket: u32);
    /// Sleeps until a completion, a signal, or the time is up.
    fn wait(&mut self, nanoseconds: Option<u64>);
    /// Whether the platform may answer a call for the time of one of Linux's own clocks, with no stop.
    fn answer_clocks(&mut self, _may: bool) {}
    /// What Linux keeps for each thread has changed, such as the user: later calls must all have that.
    fn identity_changed(&mut self);
    /// A descriptor of Linux's that the program must not reach.
    fn own_descriptor(&self) -> Option<i32>;
    fn move_own_descriptor(&mut self) -> Result<(), Errno>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Linux's raw reply, not yet checked.
    Replied(i64),
    /// A signal came first.
    NotStarted,
    /// A signal ended the wait, in a call that `SA_RESTART` starts again.
    Interrupted,
}

impl Outcome {
    #[inline]
    pub fn failed(errno: Errno) -> Self {
        Self::Replied(-i64::from(errno.into_raw()))
    }
}

pub struct Completion {
    pub ticket: u32,
    pub request: Request,
    pub outcome: Outcome,
    /// The `SIGPIPE` or `SIGXFSZ` that came with the reply.
    pub raised: Option<SignalInfo>,
}
