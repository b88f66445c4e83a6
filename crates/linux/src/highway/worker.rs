//! The threads that take orders from the Highway. They never allocate.

use alloc::{boxed::Box, vec::Vec};
use core::sync::atomic::{
    AtomicBool, AtomicU32, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};

use abi::{
    calls::{Errno, Sysno},
    highway::{Entry, Highway},
};

use super::patience::Patience;
use crate::{
    call::{self, NEVER},
    futex::{self, Scope, give_way, wake_one},
    signals, sys, thread,
};

const STACK_SIZE: u64 = 64 << 10;

pub static ROAD: Highway = Highway::new();
/// A worker takes orders only while this is what it was at its start.
static CREW: AtomicU64 = AtomicU64::new(0);
/// The workers that may have seen `CREW` and have no order yet.
static LOOKING: AtomicU32 = AtomicU32::new(0);

/// What the runtime and one call's worker share besides the road.
#[derive(Default)]
#[repr(align(128))]
pub struct Flight {
    pub cancelled: AtomicU64,
    /// The worker's id while it is in the call.
    pub worker: AtomicU32,
    /// The runtime may be sending that worker a signal.
    pub signalling: AtomicBool,
    /// The signal that came with the reply.
    pub raised: [AtomicU64; 16],
}

struct Seat {
    stack: u64,
    /// Linux clears it when the worker has ended.
    id: Box<AtomicU32>,
}

#[derive(Default)]
pub struct Workers(Vec<Seat>);

impl Workers {
    pub fn hire(&mut self) -> Result<(), Errno> {
        let is_free = |seat: &Seat| seat.id.load(SeqCst) == 0;
        let index = self.0.iter().position(is_free).unwrap_or(self.0.len());
        if index == self.0.len() {
            self.0.push(Seat {
                stack: sys::allocate(STACK_SIZE)?,
                id: Box::default(),
            });
        }
        let Seat { stack, id } = &self.0[index];
        // SAFETY: a free seat has no thread, and its id is boxed.
        unsafe { thread::spawn(stack + STACK_SIZE, id, work, CREW.load(SeqCst)) }.map(drop)
    }

    /// Once it returns, no present worker takes another order.
    pub fn dismiss(&mut self) {
        while !ROAD.orders.is_empty() {
            give_way();
        }
        CREW.fetch_add(1, SeqCst);
        while LOOKING.load(SeqCst) != 0 {
            ROAD.orders
                .rouse(|word| futex::wake(word, Scope::Private, i32::MAX));
            give_way();
        }
    }

    /// In a forked child.
    pub fn forget(&mut self) {
        if !self.0.is_empty() {
            self.0.iter().for_each(|seat| seat.id.store(0, SeqCst));
            LOOKING.store(0, SeqCst);
            ROAD.orders.clear();
            ROAD.answers.clear();
        }
    }
}

extern "C" fn work(crew: u64) -> ! {
    let id = sys::plain(Sysno::gettid, []).unwrap_or(0) as u32;
    let (mut patience, mut mask) = (Patience::default(), u64::MAX);
    while let Some(order) = next_order(crew, &mut patience) {
        if core::mem::replace(&mut mask, signals::worker_mask()) != mask {
            signals::set_mask(mask);
        }
        let answer = serve(id, &order);
        while !ROAD.answers.push(&answer) {
            give_way();
        }
        ROAD.answers.notify(wake_one);
    }
    thread::exit()
}

fn next_order(crew: u64, patience: &mut Patience) -> Option<Entry> {
    LOOKING.fetch_add(1, SeqCst);
    let mut order = None;
    while order.is_none() && CREW.load(SeqCst) == crew {
        order = ROAD.orders.pop();
        if order.is_none() {
            patience.wait(&ROAD.orders, None, &NEVER);
        }
    }
    LOOKING.fetch_sub(1, SeqCst);
    ROAD.orders.notify(wake_one);
    order
}

#[inline(always)]
fn serve(id: u32, order: &Entry) -> Entry {
    // SAFETY: a ticket is the address of a flight, which the runtime keeps until it is answered.
    let flight = unsafe { &*(order.ticket as *const Flight) };
    let [a, b, c, d, e, f] = order.words;
    flight.worker.store(id, SeqCst);
    // SAFETY: the call points only into its request, which the runtime keeps as long.
    let raw = unsafe { call::unless(&flight.cancelled, &[order.kind.into(), a, b, c, d, e, f]) };
    flight.worker.store(0, SeqCst);
    if flight.cancelled.load(SeqCst) != 0 {
        // A late signal must not cut the next call short. Any call takes one that was sent.
        while flight.signalling.load(SeqCst) {
            give_way();
        }
        _ = sys::plain(Sysno::gettid, []);
    }

    let raised = signals::take_raised(&raw);
    for (to, word) in flight.raised.iter().zip(raised.into_iter().flatten()) {
        to.store(word, Relaxed);
    }
    Entry {
        ticket: order.ticket,
        kind: raw.cut as u16,
        words: [raw.reply as u64, raised.is_some().into(), 0, 0, 0, 0],
    }
}
