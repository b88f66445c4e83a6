//! Obeying the kernel's orders for one enclave.

use alloc::{string::String, vec::Vec};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use abi::{
    calls::{Errno, Sysno},
    status,
    vm::{
        self, Start,
        orders::{self, Answer, Order, Words},
        region::{self, CHANNELS, Channel},
    },
};
use linux::{
    call::{self, NEVER},
    copy, descriptor,
    highway::Highway,
    signals::{self, CAUGHT},
    spawn::{self, Exec},
    sys::{self, abort, address, address_mut},
};
use linux_raw_sys::general::*;
use platform::{Exit, Outcome, Request, SignalInfo};

use crate::{doorbell, region::header};

const SECOND: u64 = 1_000_000_000;
/// Time-stamp cycles to look for an order before sleeping. An emulated kernel is slow to give the next.
const SPIN: u64 = 1_000_000;
/// Waking a proxy is an exit, and in the simulator the refill after that outlasts [`SPIN`]. So a
/// proxy that had slept once would sleep before every order.
const SPIN_IN_SIMULATOR: u64 = 16 * SPIN;

pub struct Proxy {
    index: usize,
    channel: &'static Channel,
    workers: Highway,
    signals_sent: u32,
    /// On the monotonic clock.
    alarm: Option<u64>,
    /// Whether the last wait was so short that spinning would have paid.
    is_busy: bool,
}

impl Proxy {
    pub fn new(index: usize) -> Result<Self, Errno> {
        let channel = header().channels.get(index).ok_or(Errno::EINVAL)?;
        let (blocked, ignored) = signals::install(|_, _| None)?;
        channel.signals[0].store(blocked, SeqCst);
        channel.signals[1].store(ignored, SeqCst);
        let calls = [Sysno::getuid, Sysno::geteuid, Sysno::getgid, Sysno::getegid];
        for (id, call) in channel.ids.iter().zip(calls) {
            id.store(sys::plain(call, [])? as u32, SeqCst);
        }
        channel.doorbell.store(descriptor::word() as u32, SeqCst);
        // The workers of the proxy before may have left answers.
        channel.highway.orders.clear();
        channel.highway.answers.clear();
        let proxy = Self {
            index,
            channel,
            workers: Highway::default(),
            signals_sent: 0,
            alarm: None,
            is_busy: true,
        };
        proxy.report_start();
        Ok(proxy)
    }

    pub fn serve(mut self) -> ! {
        loop {
            self.pass_on_signals();
            self.pass_on_completions();
            match self.channel.highway.orders.pop() {
                Some(entry) => match Order::decode(&entry) {
                    Some(order) => self.obey(order),
                    None => corrupted(),
                },
                None => self.rest(),
            }
        }
    }

    fn obey(&mut self, order: Order) {
        let replied = |reply: Result<u64, Errno>| {
            reply.map_or_else(Outcome::failed, |value| Outcome::Replied(value as i64))
        };
        let outcome = match order {
            Order::Call(call) => loop {
                match make(&NEVER, &call) {
                    outcome @ Outcome::Replied(_) => break outcome,
                    _ => self.end_if_told(),
                }
            },
            Order::Interruptible { call, seen } if seen == self.signals_sent => {
                make(&CAUGHT, &call)
            }
            Order::Interruptible { .. } => Outcome::NotStarted,
            Order::Submit { call, ticket } => {
                if let Err(errno) = self.workers.send(ticket, call, Request::default()) {
                    let result = encode(Outcome::failed(errno));
                    self.answer(Answer::Done { ticket, result });
                }
                return;
            }
            Order::Cancel { ticket } => return self.workers.cancel(ticket),
            Order::DismissWorkers => return self.workers.retire_workers(),
            Order::ReserveWorkers { count } => {
                replied(self.workers.reserve_workers(count as usize).map(|()| 0))
            }
            Order::Copy { to, from, length } => {
                // SAFETY: the kernel names only the region and the views that it has had mapped.
                replied(Ok(unsafe { copy::between(to, from, length) }))
            }
            Order::Alarm { nanoseconds } => {
                let due = now().saturating_add(nanoseconds);
                return self.alarm = Some(self.alarm.map_or(due, |other| other.min(due)));
            }
            Order::Dispose { signal, how, flags } => {
                return signals::dispose(signal.into(), how, flags);
            }
            Order::Block { mask } => {
                signals::block(mask);
                Outcome::Replied(0)
            }
            Order::MoveDoorbell => {
                let moved = descriptor::adopt(descriptor::word());
                let doorbell = &self.channel.doorbell;
                doorbell.store(descriptor::word() as u32, SeqCst);
                replied(moved.map(|()| 0))
            }
            Order::Fork { channel, flags } => match self.fork(channel as usize % CHANNELS, flags) {
                Ok(0) => return,
                forked => replied(forked.map(u64::from)),
            },
            Order::Exec => return self.exec(),
        };
        // The signals that a call has caused come before its reply.
        self.pass_on_signals();
        self.answer(Answer::Reply(encode(outcome)));
    }

    fn fork(&mut self, index: usize, flags: u32) -> Result<u32, Errno> {
        let channel = &header().channels[index];
        channel.doorbell.store(descriptor::word() as u32, SeqCst);
        let pid = spawn::fork(flags)?;
        if pid == 0 {
            // The parent's calls may have holes, and a later child may get its channel.
            let data = region::IN_PROXY + region::data(self.index);
            let words = [data, region::DATA_BYTES, sys::READ_WRITE.into()];
            // SAFETY: it only allows more.
            _ = unsafe { sys::raw(Sysno::mprotect, words) };
            (self.index, self.channel) = (index, channel);
            (self.signals_sent, self.alarm) = (0, None);
            self.workers.forget_workers();
            CAUGHT.store(0, SeqCst);
        } else {
            channel.pid.store(pid, SeqCst);
        }
        Ok(pid)
    }

    /// Returns only if it fails.
    fn exec(&mut self) {
        let start = Start::Executed {
            doorbell: descriptor::word() as i32,
            channel: self.index,
        };
        let start = [vm::PREFIX, &serde_json::to_vec(&start).unwrap_or_default()].concat();
        let set_flags = |flags: u32| {
            _ = sys::plain(
                Sysno::fcntl,
                [descriptor::word(), F_SETFD.into(), flags.into()],
            );
        };
        set_flags(0);
        let errno = Exec::default().run(&[Vec::from("pageblind")], &[start]);
        set_flags(FD_CLOEXEC);
        let error = &self.channel.exec_error;
        error.store(errno.into_raw() as u32, SeqCst);
        self.report_start();
    }

    fn report_start(&self) {
        self.channel.starts.fetch_add(1, SeqCst);
        self.announce();
    }

    fn announce(&self) {
        header().answered.insert(self.index);
        doorbell::announce();
    }

    fn answer(&self, answer: Answer) {
        while !self.channel.highway.answers.push(&answer.encode()) {
            if !self.channel.highway.answers.is_sound_to_write() {
                corrupted();
            }
            self.announce();
            self.end_if_told();
            _ = sys::plain(Sysno::sched_yield, []);
        }
        self.announce();
    }

    fn pass_on_signals(&mut self) {
        while let Some(information) = signals::take() {
            self.end_if_told();
            self.signals_sent = self.signals_sent.wrapping_add(1);
            self.answer(Answer::Caught(words(information)));
        }
    }

    fn pass_on_completions(&mut self) {
        while let Some(done) = self.workers.complete() {
            let (ticket, result) = (done.ticket, encode(done.outcome));
            if let Some(signal) = done.raised.map(words) {
                self.answer(Answer::Raised { ticket, signal });
            }
            self.answer(Answer::Done { ticket, result });
        }
    }

    fn end_if_told(&self) {
        if let Some(ending) = Exit::decode(self.channel.ending.load(SeqCst)) {
            if !self.channel.last_words.is_empty() {
                let words = String::from_iter(self.channel.last_words.chars());
                sys::say(format_args!("{words}"));
            }
            spawn::end(ending);
        }
        if !header().failure.is_empty() {
            abort(format_args!(
                "{}",
                String::from_iter(header().failure.chars())
            ));
        }
    }

    /// Waits for an order, a worker, a signal or the alarm. It may return early.
    fn rest(&mut self) {
        let (started, orders) = (sys::time_stamp(), &self.channel.highway.orders);
        let spin = spin();
        let is_told = || self.channel.ending.load(SeqCst) != 0;
        let patient = || {
            // QEMU may be waiting for this very core.
            _ = sys::plain(Sysno::sched_yield, []);
            let is_calm = CAUGHT.load(SeqCst) == 0 && Highway::answers().is_empty() && !is_told();
            is_calm && self.is_busy && sys::time_stamp().wrapping_sub(started) < spin
        };
        orders.wait(patient, |bell, seen| {
            if !is_told() {
                Highway::answers().wait(
                    || false,
                    |other, also| self.sleep([(bell, seen), (other, also)]),
                );
            }
        });
        self.is_busy = sys::time_stamp().wrapping_sub(started) < spin;
        self.end_if_told();
        if self.alarm.take_if(|alarm| *alarm <= now()).is_some() {
            self.answer(Answer::TimeIsUp);
        }
    }

    /// The first word is the region's. Once a second it looks whether the VM is still whole.
    fn sleep(&self, [shared, own]: [(&AtomicU32, u32); 2]) {
        let look = now() + SECOND;
        let until = self.alarm.map_or(look, |alarm| alarm.min(look));
        let waiter = |(word, seen): (&AtomicU32, u32), flags: u32| {
            [
                seen.into(),
                address(word),
                u64::from(FUTEX2_SIZE_U32 | flags),
            ]
        };
        let waiters = [waiter(shared, 0), waiter(own, FUTEX2_PRIVATE)];
        let time = [until / SECOND, until % SECOND];
        let (list, clock) = (address(&waiters), CLOCK_MONOTONIC.into());
        let call = [
            Sysno::futex_waitv as u64,
            list,
            2,
            0,
            address(&time),
            clock,
            0,
        ];
        match make(&CAUGHT, &call) {
            outcome if outcome == Outcome::failed(Errno::ENOSYS) => {
                abort(format_args!("this kernel lacks futex_waitv"))
            }
            _ if now() < look => {}
            _ if !self.channel.highway.orders.is_sound_to_read() => corrupted(),
            _ if doorbell::qemu_has_ended() => {
                self.end_if_told();
                abort(format_args!("QEMU has ended"))
            }
            _ => {}
        }
    }
}

/// The witness has a sensor too, but only one CPU.
fn spin() -> u64 {
    match header().has_sensor.load(SeqCst) != 0 && header().cpus.load(SeqCst) > 1 {
        true => SPIN_IN_SIMULATOR,
        false => SPIN,
    }
}

fn make(stop: &AtomicU64, call: &Words) -> Outcome {
    // SAFETY: the kernel's calls point only into the region and its views.
    unsafe { call::unless(stop, call) }.into()
}

fn corrupted() -> ! {
    sys::say(format_args!("stopped: a corrupted ring"));
    sys::exit(status::MALFORMED_REPLY)
}

fn encode(outcome: Outcome) -> orders::Result {
    let (cut, reply) = match outcome {
        Outcome::Replied(reply) => (0, reply),
        Outcome::NotStarted => (1, 0),
        Outcome::Interrupted => (2, 0),
    };
    orders::Result { cut, reply }
}

fn words(information: SignalInfo) -> orders::Signal {
    let [a, b, c, d, ..] = information.fields;
    let head = u64::from(information.errno as u32) << 32 | u64::from(information.signal as u32);
    [head, u64::from(information.code as u32), a, b, c, d]
}

fn now() -> u64 {
    let mut time = [0_u64; 2];
    let words = [CLOCK_MONOTONIC.into(), address_mut(&mut time)];
    // SAFETY: it writes one `timespec`.
    _ = unsafe { sys::raw(Sysno::clock_gettime, words) };
    time[0] * SECOND + time[1]
}
