//! A process's way to its proxy: orders out, answers in. An answer that fits no order stops it.

mod calls;
mod own;
mod processes;
mod views;

use alloc::{collections::VecDeque, vec::Vec};
use core::{ops::Range, sync::atomic::Ordering::SeqCst};

use abi::{
    status,
    vm::{
        orders::{self, Answer, Order, Signal},
        region::{self, DATA_BYTES},
    },
};
pub use calls::MOST_BYTES;
use calls::{Place, Sent};
use linux_raw_sys::general::{SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGTRAP, SIGXFSZ};
pub use own::MOST_OWN_BYTES;
use platform::{Completion, Outcome, SignalInfo};
use rangemap::RangeSet;
pub use views::Identity;

use crate::{
    layout::PROXY,
    task::{self, Awaited, Line, Resident},
};

/// The start of a channel's data, for what is done with before the next order.
const SCRATCH: u64 = 1 << 20;
/// A proxy holds a signal back until the last of its kind was taken, so this is ample.
const MOST_SIGNALS: usize = 256;

pub struct Proxy {
    line: Line,
    /// Offsets in the region, of the channel's data that no call in flight has.
    free: RangeSet<u64>,
    sent: Vec<Sent>,
    done: VecDeque<(Completion, Place)>,
    signals: VecDeque<SignalInfo>,
    signals_seen: u32,
    awaits_reply: bool,
    reply: Option<orders::Result>,
    /// An answer has come since the last wait.
    has_news: bool,
    /// The proxy's addresses of which the scratch holds a copy.
    ahead: Range<u64>,
}

// SAFETY: each process has that page, and calls `start` first.
const RESIDENT: Resident<Proxy> = unsafe { Resident::at(PROXY) };

/// The first thing that a new process does.
pub fn start() {
    RESIDENT.start(Proxy::new(task::line()));
}

/// In a forked process, which has a copy of its parent's.
pub fn restart() {
    RESIDENT.forget_loans();
    with(|proxy| *proxy = Proxy::new(task::line()));
}

/// `work` must not call this again.
#[inline]
pub fn with<T>(work: impl FnOnce(&mut Proxy) -> T) -> T {
    RESIDENT.with(work)
}

/// The same, unless another task has it.
#[inline]
pub fn try_with<T>(work: impl FnOnce(&mut Proxy) -> T) -> Option<T> {
    RESIDENT.try_with(work)
}

/// Gives this task the proxy behind `line` for a `loan`. The other tasks wait for their own.
pub fn lend(line: Line, loan: impl FnOnce()) {
    let own = with(|proxy| core::mem::replace(proxy, Proxy::new(line)));
    RESIDENT.lend(loan);
    with(|proxy| *proxy = own);
}

#[cold]
fn malformed(what: &str) -> ! {
    task::stop(
        status::MALFORMED_REPLY,
        format_args!("stopped: the host sent {what}"),
    )
}

impl Proxy {
    fn new(line: Line) -> Self {
        let data = region::data(line.index());
        Self {
            line,
            free: RangeSet::from_iter(Some(data + SCRATCH..data + DATA_BYTES)),
            sent: Vec::new(),
            done: VecDeque::new(),
            signals: VecDeque::new(),
            signals_seen: 0,
            awaits_reply: false,
            reply: None,
            has_news: false,
            ahead: 0..0,
        }
    }

    /// Sends an order that has no reply.
    pub fn tell(&mut self, order: Order) {
        self.ahead = 0..0;
        let (ring, entry) = (&self.line.channel().highway.orders, order.encode());
        while !ring.push(&entry) {
            self.line.rouse();
            self.receive();
            self.ensure_sound();
            task::let_others_work();
            task::ensure_alive();
        }
        ring.notify(|_| self.line.rouse());
    }

    /// Sends an order and waits for its reply.
    pub fn ask(&mut self, order: Order) -> orders::Result {
        self.awaits_reply = true;
        self.tell(order);
        loop {
            self.receive();
            if let Some(reply) = self.reply.take() {
                return reply;
            }
            self.sleep();
        }
    }

    /// Sleeps until a call is done, a signal comes, the time is up, or another task wakes this one.
    pub fn wait(&mut self, nanoseconds: Option<u64>) {
        if self.prepare_wait(nanoseconds) {
            self.sleep();
        }
    }

    /// Sets the alarm for such a wait. False if that is over already.
    pub fn prepare_wait(&mut self, nanoseconds: Option<u64>) -> bool {
        self.has_news = false;
        nanoseconds.inspect(|&nanoseconds| self.tell(Order::Alarm { nanoseconds }));
        self.receive();
        self.ensure_sound();
        !self.has_news && !self.has_work()
    }

    /// Whether a call is done or a signal has come, and no core has taken it.
    pub fn has_work(&self) -> bool {
        !self.done.is_empty() || !self.signals.is_empty()
    }

    /// A signal that the last call may have caused, and that is therefore for its thread.
    pub fn take_raised(&mut self) -> Option<SignalInfo> {
        let is_raised = |signal: &SignalInfo| matches!(signal.signal as u32, SIGPIPE | SIGXFSZ);
        self.signals
            .remove(self.signals.iter().position(is_raised)?)
    }

    pub fn take_signal(&mut self) -> Option<SignalInfo> {
        self.receive();
        self.signals.pop_front()
    }

    /// The real and effective user and group, and the blocked and the ignored signals, that the
    /// proxy started with.
    pub fn inheritance(&self) -> ([u32; 4], [u64; 2]) {
        let channel = self.line.channel();
        (
            channel.ids.each_ref().map(|id| id.load(SeqCst)),
            channel.signals.each_ref().map(|set| set.load(SeqCst)),
        )
    }

    fn scratch(&self) -> u64 {
        region::data(self.line.index())
    }

    pub fn sleep(&self) {
        task::ensure_alive();
        self.ensure_sound();
        task::sleep(Awaited::Answer);
        task::ensure_alive();
    }

    fn ensure_sound(&self) {
        let highway = &self.line.channel().highway;
        if !highway.orders.is_sound_to_write() || !highway.answers.is_sound_to_read() {
            malformed("a corrupted ring");
        }
    }

    #[inline]
    fn receive(&mut self) {
        while let Some(entry) = self.line.channel().highway.answers.pop() {
            self.has_news = true;
            self.accept(Answer::decode(&entry));
        }
    }

    fn accept(&mut self, answer: Option<Answer>) {
        match answer {
            Some(Answer::Reply(result)) if self.awaits_reply => {
                (self.awaits_reply, self.reply) = (false, Some(result));
            }
            Some(Answer::Done { ticket, result }) => self.finish(ticket, outcome(result)),
            Some(Answer::Raised { ticket, signal }) => self.raise(ticket, information(signal)),
            Some(Answer::Caught(signal)) if self.signals.len() < MOST_SIGNALS => {
                self.signals.push_back(information(signal));
                self.signals_seen = self.signals_seen.wrapping_add(1);
            }
            Some(Answer::Caught(_)) => malformed("a flood of signals"),
            // The proxy has one alarm, so each that needs a later one must set that now.
            Some(Answer::TimeIsUp) => task::wake(Awaited::Work, usize::MAX),
            _ => malformed("an answer to nothing"),
        }
    }
}

fn outcome(result: orders::Result) -> Outcome {
    match result.cut {
        0 => Outcome::Replied(result.reply),
        1 => Outcome::NotStarted,
        _ => Outcome::Interrupted,
    }
}

/// Only the kernel can know of a fault, so the host may not claim one.
fn information([head, code, rest @ ..]: Signal) -> SignalInfo {
    let (signal, code) = (head as u32, code as i32);
    let is_fault = matches!(signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP) && code > 0;
    if is_fault || !(1..=64).contains(&signal) {
        malformed("an impossible signal");
    }
    let mut information = SignalInfo::new(signal as u8, code, 0);
    information.errno = (head >> 32) as i32;
    information.fields[..rest.len()].copy_from_slice(&rest);
    information
}
