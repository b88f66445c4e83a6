//! System calls: a request's data goes to the shared region, and what may have changed comes back.

use alloc::vec::Vec;
use core::ops::Range;

use abi::{
    calls::{Errno, Sysno},
    layout::PAGE_SIZE,
    vm::{
        orders::{Order, Words},
        region::IN_PROXY,
    },
};
use linux_raw_sys::general::{PROT_NONE, PROT_READ, PROT_WRITE};
use platform::{Completion, Outcome, Request, SignalInfo};

use super::{Proxy, SCRATCH, malformed, outcome};
use crate::shared;

/// The most file data in one request, so that a few fit in a channel together.
pub const MOST_BYTES: u64 = 16 << 20;

pub struct Sent {
    ticket: u32,
    request: Request,
    place: Place,
    raised: Option<SignalInfo>,
}

/// Where a request's data lies in the region.
pub struct Place {
    room: Range<u64>,
    /// The proxy's addresses at which it must fault.
    holes: Vec<Range<u64>>,
    /// A buffer that the host fills, as far as its reply says. Only that part is ever copied.
    filled: Range<usize>,
    comes_back: bool,
}

impl Place {
    fn send(room: Range<u64>, request: &mut Request) -> (Self, Words) {
        let base = IN_PROXY + room.start;
        let [a, b, c, d, e, f] = request.place(base);
        let number = Sysno::new(request.number() as usize);
        let data = request.data();
        let (start, end) = (b.wrapping_sub(base), b.wrapping_sub(base).saturating_add(c));
        let fills = matches!(
            number,
            Some(Sysno::read | Sysno::pread64 | Sysno::recvfrom | Sysno::getdents64)
        );
        let filled = match fills && end <= data.len() as u64 {
            true => start as usize..end as usize,
            false => 0..0,
        };
        shared::write(room.start, &data[..filled.start]);
        shared::write(room.start + filled.end as u64, &data[filled.end..]);
        let comes_back = !matches!(
            number,
            Some(Sysno::write | Sysno::pwrite64 | Sysno::writev | Sysno::sendto)
        );
        let address = |hole: &Range<usize>| base + hole.start as u64..base + hole.end as u64;
        let place = Self {
            room,
            holes: request.holes().iter().map(address).collect(),
            filled,
            comes_back,
        };
        (place, [request.number().into(), a, b, c, d, e, f])
    }

    fn fetch(&self, request: &mut Request, outcome: Outcome) {
        if let (Outcome::Replied(reply), true) = (outcome, self.comes_back) {
            let count = (reply.max(0) as usize).min(self.filled.len());
            let (data, end) = (request.data_mut(), self.filled.end);
            shared::read(self.room.start, &mut data[..self.filled.start + count]);
            shared::read(self.room.start + end as u64, &mut data[end..]);
        }
    }
}

impl Proxy {
    /// `adjust` may change the call's words before they leave.
    pub fn call(
        &mut self,
        request: &mut Request,
        interruptible: bool,
        adjust: impl FnOnce(&mut Words),
    ) -> Outcome {
        if interruptible && !self.signals.is_empty() {
            return Outcome::NotStarted;
        }
        let length = request.data().len() as u64;
        let room = match length <= SCRATCH {
            true => Some(self.scratch()..self.scratch()),
            false => self.reserve(length),
        };
        let Some(room) = room else {
            return Outcome::failed(Errno::ENOMEM);
        };
        let (place, mut call) = Place::send(room, request);
        adjust(&mut call);
        let seen = self.signals_seen;
        let outcome = match self.protect_holes(&place, PROT_NONE) {
            Ok(()) => outcome(self.ask(match interruptible {
                true => Order::Interruptible { call, seen },
                false => Order::Call(call),
            })),
            Err(errno) => Outcome::failed(errno),
        };
        place.fetch(request, outcome);
        self.release(place);
        outcome
    }

    /// A call of the kernel's own, whose pointers are the proxy's.
    pub fn plain<const N: usize>(&mut self, number: Sysno, words: [u64; N]) -> Result<u64, Errno> {
        let mut call = [number as u64, 0, 0, 0, 0, 0, 0];
        call[1..=N].copy_from_slice(&words);
        split(self.ask(Order::Call(call)).reply)
    }

    pub fn submit(
        &mut self,
        ticket: u32,
        mut request: Request,
        adjust: impl FnOnce(&mut Words),
    ) -> Result<(), Errno> {
        let room = self.reserve(request.data().len() as u64);
        let (place, mut call) = Place::send(room.ok_or(Errno::ENOMEM)?, &mut request);
        adjust(&mut call);
        if let Err(errno) = self.protect_holes(&place, PROT_NONE) {
            self.release(place);
            return Err(errno);
        }
        self.sent.push(Sent {
            ticket,
            request,
            place,
            raised: None,
        });
        self.tell(Order::Submit { call, ticket });
        Ok(())
    }

    pub fn complete(&mut self) -> Option<Completion> {
        self.receive();
        let (completion, place) = self.done.pop_front()?;
        self.release(place);
        Some(completion)
    }

    pub(super) fn raise(&mut self, ticket: u32, signal: SignalInfo) {
        let index = self.index_of(ticket);
        self.sent[index].raised = Some(signal);
    }

    pub(super) fn finish(&mut self, ticket: u32, outcome: Outcome) {
        let mut sent = self.sent.swap_remove(self.index_of(ticket));
        sent.place.fetch(&mut sent.request, outcome);
        let completion = Completion {
            ticket,
            request: sent.request,
            outcome,
            raised: sent.raised,
        };
        // Filling its holes takes an order, and another may be waiting for its reply.
        self.done.push_back((completion, sent.place));
    }

    fn index_of(&self, ticket: u32) -> usize {
        let index = self.sent.iter().position(|sent| sent.ticket == ticket);
        index.unwrap_or_else(|| malformed("an answer to nothing"))
    }

    fn reserve(&mut self, length: u64) -> Option<Range<u64>> {
        let length = length.max(1).next_multiple_of(PAGE_SIZE);
        let gap = self.free.iter().find(|gap| gap.end - gap.start >= length)?;
        let room = gap.start..gap.start + length;
        self.free.remove(room.clone());
        Some(room)
    }

    fn protect_holes(&mut self, place: &Place, protection: u32) -> Result<(), Errno> {
        place.holes.iter().try_for_each(|hole| {
            let words = [hole.start, hole.end - hole.start, protection.into()];
            self.plain(Sysno::mprotect, words).map(drop)
        })
    }

    fn release(&mut self, place: Place) {
        _ = self.protect_holes(&place, PROT_READ | PROT_WRITE);
        if !place.room.is_empty() {
            self.free.insert(place.room);
        }
    }
}

pub(super) fn split(reply: i64) -> Result<u64, Errno> {
    match reply {
        -511..=-1 => Err(Errno::new(-reply as i32)),
        ..0 => malformed("an unknown error number"),
        _ => Ok(reply as u64),
    }
}
