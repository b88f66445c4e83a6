//! The runtime's end of the Highway. Here the other end is threads of this very process.
//!
//! There are at least as many workers as calls in flight, since any call may wait for ever.

mod patience;
mod sleeper;
mod worker;

use alloc::{boxed::Box, vec::Vec};
use core::{
    mem::ManuallyDrop,
    sync::atomic::Ordering::{Relaxed, SeqCst},
};

use abi::{
    calls::{Errno, Sysno},
    highway::{Entry, Ring},
};
use patience::Patience;
use platform::{Completion, Request};
pub use sleeper::Sleeper;
use worker::{Flight, ROAD, Workers};

use crate::{
    call::{self, Raw},
    futex::{give_way, sleep, wake_one},
    holes,
    signals::{self, CANCEL, CAUGHT},
    sys::{self, address},
};

struct Sent {
    /// Its address is the ticket on the road.
    flight: Box<Flight>,
    ticket: u32,
    request: Request,
    /// Its worker ends with it.
    dismissed: bool,
    cancelled: bool,
}

#[derive(Default)]
pub struct Highway {
    /// Workers outlive this, and Linux writes their replies and clears their ids until they end.
    sent: ManuallyDrop<Vec<Sent>>,
    #[expect(clippy::vec_box, reason = "a flight must not move")]
    spare_flights: Vec<Box<Flight>>,
    workers: ManuallyDrop<Workers>,
    idle_workers: usize,
    patience: Patience,
}

impl Highway {
    pub fn submit(&mut self, ticket: u32, mut request: Request) -> Result<(), Errno> {
        self.send(ticket, call::words(&mut request), request)
    }

    /// What the workers have done waits here for [`Self::complete`].
    pub fn answers() -> &'static Ring {
        &ROAD.answers
    }

    /// `request` is kept until the call is done.
    pub fn send(&mut self, ticket: u32, call: [u64; 7], mut request: Request) -> Result<(), Errno> {
        if self.idle_workers == 0 {
            self.hire()?;
        }
        holes::open(&mut request)?;
        self.idle_workers -= 1;
        let flight = self.spare_flights.pop().unwrap_or_default();
        let [number, words @ ..] = call;
        let order = Entry {
            ticket: address(&*flight),
            kind: number as u16,
            words,
        };
        while !ROAD.orders.push(&order) {
            give_way();
        }
        ROAD.orders.notify(wake_one);
        self.sent.push(Sent {
            flight,
            ticket,
            request,
            dismissed: false,
            cancelled: false,
        });
        Ok(())
    }

    pub fn complete(&mut self) -> Option<Completion> {
        let answer = ROAD.answers.pop()?;
        let is_answered = |sent: &Sent| address(&*sent.flight) == answer.ticket;
        let index = self.sent.iter().rposition(is_answered)?;
        let mut sent = self.sent.swap_remove(index);
        holes::fill(&mut sent.request);
        let [reply, raised, ..] = answer.words;
        let raised = (raised != 0).then(|| {
            signals::information(sent.flight.raised.each_ref().map(|word| word.load(Relaxed)))
        });
        self.idle_workers += usize::from(!sent.dismissed);
        // Even a look would take the line from the worker.
        if sent.cancelled {
            sent.flight.cancelled.store(0, Relaxed);
        }
        self.spare_flights.push(sent.flight);
        let raw = Raw {
            reply: reply as i64,
            cut: answer.kind.into(),
        };
        Some(Completion {
            ticket: sent.ticket,
            request: sent.request,
            outcome: raw.into(),
            raised,
        })
    }

    pub fn cancel(&mut self, ticket: u32) {
        for sent in self.sent.iter_mut().filter(|sent| sent.ticket == ticket) {
            sent.cancelled = true;
            let flight = &sent.flight;
            flight.cancelled.store(1, SeqCst);
            flight.signalling.store(true, SeqCst);
            if let worker @ 1.. = flight.worker.load(SeqCst) {
                _ = sys::plain(Sysno::tkill, [worker.into(), CANCEL.into()]);
            }
            flight.signalling.store(false, SeqCst);
        }
    }

    /// Sleeps until an answer, a signal, or the time is up.
    pub fn wait(&mut self, nanoseconds: Option<u64>) {
        if self.sent.is_empty() {
            sleep(nanoseconds);
        } else {
            self.patience.wait(&ROAD.answers, nanoseconds, &CAUGHT);
        }
    }

    pub fn reserve_workers(&mut self, count: usize) -> Result<(), Errno> {
        let busy = self.sent.iter().filter(|sent| !sent.dismissed).count();
        (busy + self.idle_workers..count).try_for_each(|_| self.hire())
    }

    fn hire(&mut self) -> Result<(), Errno> {
        self.workers.hire()?;
        self.idle_workers += 1;
        Ok(())
    }

    /// Linux keeps an identity for each thread, so the workers that have the old one must go.
    pub fn retire_workers(&mut self) {
        self.workers.dismiss();
        self.idle_workers = 0;
        self.sent.iter_mut().for_each(|sent| sent.dismissed = true);
    }

    /// In a forked child, which has no workers.
    pub fn forget_workers(&mut self) {
        self.workers.forget();
        self.idle_workers = 0;
        for mut sent in self.sent.drain(..) {
            holes::fill(&mut sent.request);
        }
    }
}
