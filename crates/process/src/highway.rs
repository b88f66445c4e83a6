//! The Highway: calls that may wait go to worker threads through shared memory.
//!
//! Each call in flight has a lane with a worker of its own, since any of them may wait for ever.
//! Both sides spin for a moment and then sleep, so a quick call costs no wake-up and an idle
//! process no CPU.

use alloc::{boxed::Box, vec::Vec};
use core::{
    arch::{asm, x86_64::_rdtsc},
    sync::atomic::{
        AtomicU32, AtomicU64,
        Ordering::{Relaxed, SeqCst},
    },
};

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::*;
use shield::{Completion, Request};

use crate::{
    call::{self, Raw},
    signals::{self, CANCEL, CAUGHT, bit},
    sys::{self, address, address_mut},
};

const STACK_SIZE: u64 = 64 << 10;
const SPIN_CYCLES: u64 = 20_000;

/// Rung by a worker when it has answered.
static ANSWERS: Bell = Bell::new();

/// A count that one side raises and the other waits on.
#[repr(align(128))]
struct Bell {
    rings: AtomicU32,
    sleeper: AtomicU32,
}

/// The core writes the order and the worker the answer, in separate cache lines.
struct Shared {
    orders: Bell,
    order: Order,
    answer: Answer,
}

#[derive(Default)]
#[repr(align(128))]
struct Order {
    call: [AtomicU64; 7],
    cancelled: AtomicU64,
    /// The worker's id. Linux clears it when the worker has ended.
    worker: AtomicU32,
}

#[derive(Default)]
#[repr(align(128))]
struct Answer {
    /// How many orders were answered.
    count: AtomicU32,
    reply: AtomicU64,
    cut: AtomicU64,
    raised: [AtomicU64; 16],
}

struct Lane {
    shared: &'static Shared,
    stack: u64,
    orders: u32,
    /// Its worker still has an identity that the process has given up.
    stale: bool,
}

#[derive(Default)]
pub struct Highway {
    idle: Vec<Lane>,
    busy: Vec<(Lane, u32, Request)>,
}

impl Highway {
    pub fn submit(&mut self, ticket: u32, mut request: Request) -> Result<(), Errno> {
        let mut lane = self.idle.pop().map_or_else(Lane::new, Ok)?;
        if let Err(errno) = lane.start() {
            self.idle.push(lane);
            return Err(errno);
        }
        lane.order(&call::words(&mut request));
        self.busy.push((lane, ticket, request));
        Ok(())
    }

    pub fn complete(&mut self) -> Option<Completion> {
        let index = self
            .busy
            .iter()
            .position(|(lane, ..)| lane.has_answered())?;
        let (mut lane, ticket, request) = self.busy.swap_remove(index);
        let answer = &lane.shared.answer;
        let outcome = Raw {
            reply: answer.reply.load(Relaxed) as i64,
            cut: answer.cut.load(Relaxed),
        }
        .into();
        let raised = answer.raised[0].load(Relaxed) != 0;
        let raised = raised.then(|| {
            signals::information(answer.raised.each_ref().map(|word| word.swap(0, Relaxed)))
        });
        if lane.stale {
            lane.retire();
        }
        self.idle.push(lane);
        Some(Completion {
            ticket,
            request,
            outcome,
            raised,
        })
    }

    pub fn cancel(&self, ticket: u32) {
        for (lane, ..) in self.busy.iter().filter(|(_, own, _)| *own == ticket) {
            lane.shared.order.cancelled.store(1, SeqCst);
            _ = sys::plain(
                Sysno::tkill,
                [lane.shared.order.worker.load(SeqCst).into(), CANCEL.into()],
            );
        }
    }

    /// Sleeps until an answer, a signal, or the time is up.
    pub fn wait(&self, nanoseconds: Option<u64>) {
        let seen = ANSWERS.rings.load(SeqCst);
        if self.busy.is_empty() {
            return sleep(nanoseconds);
        }
        if !self.busy.iter().any(|(lane, ..)| lane.has_answered()) {
            ANSWERS.wait(seen, nanoseconds, &CAUGHT);
        }
    }

    /// Linux keeps an identity for each thread, so the workers that have the old one must go.
    pub fn retire_workers(&mut self) {
        self.idle.iter_mut().for_each(Lane::retire);
        self.busy
            .iter_mut()
            .for_each(|(lane, ..)| lane.stale = true);
    }

    /// In a forked child, which has no workers.
    pub fn forget_workers(&mut self) {
        self.idle.extend(self.busy.drain(..).map(|(lane, ..)| lane));
        self.idle
            .iter()
            .for_each(|lane| lane.shared.order.worker.store(0, SeqCst));
    }
}

/// Sleeps until a signal, or the time is up.
pub fn sleep(nanoseconds: Option<u64>) {
    futex_wait(
        &AtomicU32::new(0),
        FUTEX_WAIT_PRIVATE,
        0,
        nanoseconds,
        &CAUGHT,
    );
}

impl Lane {
    fn new() -> Result<Self, Errno> {
        let stack = sys::allocate(STACK_SIZE)?;
        let shared = Box::leak(Box::new(Shared {
            orders: Bell::new(),
            order: Order::default(),
            answer: Answer::default(),
        }));
        Ok(Self {
            shared,
            stack,
            orders: 0,
            stale: false,
        })
    }

    /// Gives the lane a worker, if it has none.
    fn start(&mut self) -> Result<(), Errno> {
        let worker = &self.shared.order.worker;
        if worker.load(SeqCst) != 0 {
            return Ok(());
        }
        self.stale = false;
        self.shared.answer.count.store(self.orders, SeqCst);
        let flags = CLONE_VM
            | CLONE_FS
            | CLONE_FILES
            | CLONE_SIGHAND
            | CLONE_THREAD
            | CLONE_SYSVSEM
            | CLONE_PARENT_SETTID
            | CLONE_CHILD_CLEARTID;
        // The worker inherits this mask, so the program's signals never come to it.
        let mask = signals::set_mask(!bit(CANCEL));
        let reply: i64;
        // SAFETY: the new thread runs `work` on the lane's own stack, and never returns here.
        unsafe {
            asm!(
                "syscall", "test rax, rax", "jnz 2f", "mov rdi, r12", "call {work}", "2:",
                work = sym work,
                inout("rax") Sysno::clone as u64 => reply,
                in("rdi") u64::from(flags), in("rsi") self.stack + STACK_SIZE,
                in("rdx") worker.as_ptr(), in("r10") worker.as_ptr(), in("r12") self.shared,
                out("rcx") _, out("r11") _,
            );
        }
        signals::set_mask(mask);
        Errno::from_ret(reply as usize).map(drop)
    }

    fn order(&mut self, call: &[u64; 7]) {
        self.shared
            .order
            .call
            .iter()
            .zip(call)
            .for_each(|(to, &word)| to.store(word, Relaxed));
        self.shared.order.cancelled.store(0, Relaxed);
        self.orders = self.orders.wrapping_add(1);
        self.shared.orders.ring();
    }

    fn has_answered(&self) -> bool {
        self.shared.answer.count.load(SeqCst) == self.orders
    }

    fn retire(&mut self) {
        let worker = &self.shared.order.worker;
        if worker.load(SeqCst) != 0 {
            self.order(&[Sysno::exit as u64, 0, 0, 0, 0, 0, 0]);
        }
        while let id @ 1.. = worker.load(SeqCst) {
            futex_wait(worker, FUTEX_WAIT, id, None, &AtomicU64::new(0));
        }
    }
}

extern "C" fn work(shared: &Shared) -> ! {
    let (order, answer) = (&shared.order, &shared.answer);
    loop {
        let count = answer.count.load(Relaxed);
        while shared.orders.rings.load(SeqCst) == count {
            shared.orders.wait(count, None, &AtomicU64::new(0));
        }
        let call = order.call.each_ref().map(|word| word.load(Relaxed));
        // SAFETY: the call points only into its request, which the lane keeps until it is answered.
        let raw = unsafe { call::unless(&order.cancelled, &call) };
        if call[0] == Sysno::exit as u64 {
            // A late cancellation came in its way.
            continue;
        }
        if raw.cut == 0
            && [Errno::EPIPE, Errno::EFBIG]
                .iter()
                .any(|errno| raw.reply == -i64::from(errno.into_raw()))
        {
            answer
                .raised
                .iter()
                .zip(take_raised())
                .for_each(|(to, word)| to.store(word, Relaxed));
        }
        answer.reply.store(raw.reply as u64, Relaxed);
        answer.cut.store(raw.cut, Relaxed);
        answer.count.store(count.wrapping_add(1), SeqCst);
        ANSWERS.ring();
    }
}

/// The signal that Linux sent this worker along with an error; zeros if there is none.
fn take_raised() -> [u64; 16] {
    let (set, no_time, mut words) = (bit(SIGPIPE) | bit(SIGXFSZ), [0_u64; 2], [0_u64; 16]);
    // SAFETY: it reads the set and the time, and writes one `siginfo_t`.
    _ = unsafe {
        sys::raw(
            Sysno::rt_sigtimedwait,
            [address(&set), address_mut(&mut words), address(&no_time), 8],
        )
    };
    words
}

impl Bell {
    const fn new() -> Self {
        Self {
            rings: AtomicU32::new(0),
            sleeper: AtomicU32::new(0),
        }
    }

    fn ring(&self) {
        self.rings.fetch_add(1, SeqCst);
        if self.sleeper.load(SeqCst) != 0 {
            // SAFETY: waking touches no memory.
            _ = unsafe {
                sys::raw(
                    Sysno::futex,
                    [address(&self.rings), FUTEX_WAKE_PRIVATE.into(), 1],
                )
            };
        }
    }

    /// May return early.
    fn wait(&self, seen: u32, nanoseconds: Option<u64>, stop: &AtomicU64) {
        // SAFETY: every x86-64 CPU has a time stamp.
        let now = || unsafe { _rdtsc() };
        let started = now();
        while now().wrapping_sub(started) < SPIN_CYCLES {
            if self.rings.load(SeqCst) != seen {
                return;
            }
        }
        self.sleeper.store(1, SeqCst);
        futex_wait(&self.rings, FUTEX_WAIT_PRIVATE, seen, nanoseconds, stop);
        self.sleeper.store(0, SeqCst);
    }
}

fn futex_wait(
    word: &AtomicU32,
    operation: u32,
    seen: u32,
    nanoseconds: Option<u64>,
    stop: &AtomicU64,
) {
    let time = nanoseconds.map(|time| [time / 1_000_000_000, time % 1_000_000_000]);
    let call = [
        Sysno::futex as u64,
        address(word),
        operation.into(),
        seen.into(),
        time.as_ref().map_or(0, address),
        0,
        0,
    ];
    // SAFETY: it reads the word and the time.
    unsafe { call::unless(stop, &call) };
}
