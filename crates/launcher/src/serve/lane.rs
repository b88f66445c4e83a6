//! The owner's end of an enclave's Highway.

use std::{
    io::{self, ErrorKind},
    sync::atomic::Ordering::SeqCst,
    time::{Duration, Instant},
};

use abi::link::shared::Shared;
use trust::protocol;

use super::segment::{self, Segment};

/// How long to look for an answer before sleeping, and after how long to yield between looks, since
/// the enclave may be waiting for this very core.
const SPIN: Duration = Duration::from_micros(50);
const YIELD_AFTER: Duration = Duration::from_micros(2);
/// Sleeps end this often, to see whether the enclave is still there.
const WATCH: Duration = Duration::from_millis(200);

pub struct Lane(Segment);

impl Lane {
    /// `None` unless the monitor runs on this machine, and this user may reach its memory.
    pub fn open(offer: protocol::Lane) -> Option<Self> {
        let segment = Segment::attach(offer.segment).ok()?;
        (segment.lane() == offer).then_some(Self(segment))
    }

    /// Gives an encoded order to the enclave, and waits for its answer. `None` if it has ended.
    pub fn call(&mut self, order: &[u8], timeout: Option<Duration>) -> io::Result<Option<Vec<u8>>> {
        let (shared, started) = (&*self.0, Instant::now());
        let ticket = (shared.post(Shared::OWNER, order, segment::wake))
            .ok_or_else(|| io::Error::other("the enclave has too many calls waiting"))?;
        let (answers, mailbox) = (
            &shared.highway.answers,
            &shared.mailboxes[usize::from(Shared::OWNER)],
        );
        let spins = || {
            if started.elapsed() > YIELD_AFTER {
                std::thread::yield_now();
            }
            started.elapsed() < SPIN
        };
        let mut is_gone = false;
        loop {
            is_gone |= shared.outbox.reader.closed.load(SeqCst) != 0;
            while answers.pop().is_some() {}
            match mailbox.answer.read(ticket) {
                None if !is_gone => {}
                answer => return Ok(answer),
            }
            let left = timeout.map_or(WATCH, |timeout| timeout.saturating_sub(started.elapsed()));
            if left.is_zero() {
                return Err(ErrorKind::TimedOut.into());
            }
            answers.wait(spins, |word, seen| {
                segment::sleep(word, seen, left.min(WATCH))
            });
            is_gone = started.elapsed() > WATCH && self.0.users() < 2;
        }
    }
}
