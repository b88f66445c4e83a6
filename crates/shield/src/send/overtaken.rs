//! Getting a call started that signals keep overtaking.
//!
//! A signal that comes while a call is staged runs its handler first, and the call is staged again.
//! A timer that is quicker than the staging would keep that up for ever.

use platform::{Outcome, Platform};

use super::{Route, Sender, patience::MILLISECOND};
use crate::{
    error::Result,
    forward::Staged,
    threads::{Overtaken, Thread},
};

/// Up to so many in a row may be chance.
const TOLERATED: u32 = 3;
/// The head start doubles with each further one, up to about a second.
const MOST_DOUBLINGS: u32 = 10;

impl<P: Platform> Sender<'_, P> {
    /// The route of a call that has been overtaken too often. `None` for any other.
    #[cold]
    pub(super) fn insist(&mut self, staged: &Staged, may_hire: bool) -> Result<Option<Route>> {
        if head_start(self.threads.current(), staged).is_none() {
            return Ok(None);
        }
        if !self.may_wait(staged)? {
            let outcome = self.space.platform.call(self.request, false);
            return Ok(Some(Route::Made(outcome)));
        }
        // A signal must be able to end the wait, and only a worker can be signalled later.
        Ok((may_hire && self.reserve_workers(0).is_ok()).then_some(Route::Highway))
    }
}

/// The nanoseconds for which signals leave this call to its worker.
pub fn head_start(thread: &Thread, staged: &Staged) -> Option<u64> {
    let excess = times(thread, staged).checked_sub(TOLERATED + 1)?;
    Some(MILLISECOND << excess.min(MOST_DOUBLINGS))
}

/// Counts a call that has not started, and forgets one that has.
#[cold]
pub fn count(thread: &mut Thread, staged: &Staged, outcome: Outcome) {
    let times = times(thread, staged);
    if outcome == Outcome::NotStarted {
        thread.overtaken = Some(Overtaken {
            call: (staged.call.number, staged.args),
            times: times.saturating_add(1),
        });
    } else if times > 0 {
        thread.overtaken = None;
    }
}

/// The handler's own calls come between two tries.
fn times(thread: &Thread, staged: &Staged) -> u32 {
    let is_same = |last: &&Overtaken| last.call == (staged.call.number, staged.args);
    (thread.overtaken.as_ref().filter(is_same)).map_or(0, |last| last.times)
}
