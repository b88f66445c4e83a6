//! An enclave's way to the monitor: a System V segment. That needs no descriptor, so nothing that
//! the program closes can lose it, and a new runtime finds it again by its id.

use alloc::vec::Vec;
use core::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, SeqCst},
};

use abi::{
    calls::{Errno, Sysno, ipc::SHM_REMAP},
    highway::Entry,
    link::{
        Kind, Unsent,
        shared::{Appended, BELL, Shared, VERSION, WELCOME_TICKET},
    },
    status,
};
use linux::{
    call::NEVER,
    futex::{self, Scope},
    signals::CAUGHT,
    spawn,
    sys::{self, address, time_stamp},
};
use linux_raw_sys::{general::*, prctl::PR_SET_PDEATHSIG};

/// In time-stamp cycles: how long to look for the owner's next order over the Highway, and after how
/// long to yield between looks, since the owner may be waiting for this very core.
const SPIN: u64 = 150_000;
const YIELD_AFTER: u64 = 6_000;
/// Sleeps end after so many nanoseconds, to see whether the monitor is still there.
const WATCH: u64 = 1_000_000_000;

/// Linux's `robust_list_head`, with an empty list and the outbox's lock as the one in hand.
static ROBUST: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

pub struct Segment {
    shared: &'static Shared,
    /// This process's id, once Linux knows to free the lock when the process ends.
    holder: Option<u32>,
    last_order: Option<Entry>,
}

impl Segment {
    pub fn attach(token: u64) -> Result<Self, Errno> {
        Self::attach_at(token, sys::allocate(size_of::<Shared>() as u64)?)
    }

    fn attach_at(token: u64, at: u64) -> Result<Self, Errno> {
        // SAFETY: the place is set aside for a `Shared`, for good. That is all atomics, and the
        // monitor's segments have its size.
        let shared = unsafe {
            sys::raw(Sysno::shmat, [token, at, SHM_REMAP.into()])?;
            &*(at as *const Shared)
        };
        let segment = Self {
            shared,
            holder: None,
            last_order: None,
        };
        (shared.version.load(SeqCst) == VERSION)
            .then_some(segment)
            .ok_or(Errno::EPROTO)
    }

    /// In a child process of the same enclave.
    pub fn forked(&mut self) {
        self.holder = None;
    }

    /// Forks, and makes the child a child of the monitor with a link of its own.
    pub fn fork_enclave(&mut self, token: u64) -> Result<u32, Errno> {
        let flags = CLONE_PARENT | CLONE_PARENT_SETTID | SIGCHLD;
        // SAFETY: as for a plain fork, and it writes one atomic word.
        let pid = unsafe {
            sys::raw(
                Sysno::clone,
                [flags.into(), 0, address(&self.shared.forked)],
            )
        }?;
        if pid == 0 {
            _ = sys::plain(Sysno::setpgid, [0, 0]);
            _ = sys::plain(Sysno::prctl, [PR_SET_PDEATHSIG.into(), SIGKILL.into()]);
            *self = Self::attach_at(token, address(self.shared))
                .unwrap_or_else(|_| sys::exit(status::FAILED));
        }
        Ok(pid as u32)
    }

    #[inline]
    fn append(&mut self, kind: Kind, bytes: &[u8]) -> Appended {
        // A `vfork` child has its parent's `self`.
        let holder = match spawn::borrows_memory() {
            true => self.register(),
            false => self.holder.unwrap_or_else(|| self.register()),
        };
        self.holder = (!spawn::borrows_memory()).then_some(holder);
        let lock = &self.shared.outbox.writers.lock;
        let free = |word: u32| (word & FUTEX_TID_MASK == 0).then_some(holder);
        while lock.fetch_update(Acquire, Relaxed, free).is_err() {
            _ = sys::plain(Sysno::sched_yield, []);
        }
        let appended = self.shared.outbox.append(kind, bytes);
        lock.store(0, SeqCst);
        appended
    }

    #[cold]
    fn register(&self) -> u32 {
        ROBUST[0].store(address(&ROBUST), Relaxed);
        ROBUST[2].store(address(&self.shared.outbox.writers.lock), Relaxed);
        // SAFETY: both last for good. The program's own robust lists never reach Linux.
        _ = unsafe {
            sys::raw(
                Sysno::set_robust_list,
                [address(&ROBUST), size_of_val(&ROBUST) as u64],
            )
        };
        sys::plain(Sysno::getpid, []).unwrap_or(1) as u32
    }

    /// A process that has changed its user may not signal. The monitor also looks unasked.
    fn ring(&self) {
        if self.shared.rung.swap(1, SeqCst) == 0 {
            _ = self.signal_monitor(BELL);
        }
    }

    fn signal_monitor(&self, signal: u32) -> Result<u64, Errno> {
        sys::plain(
            Sysno::kill,
            [self.shared.monitor.load(Relaxed).into(), signal.into()],
        )
    }

    fn sleep(&self, word: &AtomicU32, seen: u32, stop: &AtomicU64) {
        if futex::wait(word, Scope::Shared, seen, Some(WATCH), stop)
            && self.signal_monitor(0) == Err(Errno::ESRCH)
        {
            sys::exit(status::FAILED);
        }
    }
}

impl platform::Link for Segment {
    fn welcome(&mut self) -> Vec<u8> {
        let welcome = self.shared.welcome.read(WELCOME_TICKET).unwrap_or_default();
        self.shared.welcome.write(0, &alloc::vec![0; welcome.len()]);
        welcome
    }

    fn send(&mut self, kind: Kind, bytes: &[u8], patient: bool) -> Result<(), Unsent> {
        let reader = &self.shared.outbox.reader;
        loop {
            let appended = self.append(kind, bytes);
            // The monitor closes before its last look, so it sees what came before this.
            if reader.closed.load(SeqCst) != 0 {
                return Err(Unsent::Closed);
            }
            match appended {
                Appended::Yes if kind == Kind::Record => return Ok(()),
                Appended::Yes | Appended::Crowded => {
                    self.ring();
                    return Ok(());
                }
                Appended::NotAllowed if !patient => return Err(Unsent::Full),
                // The monitor wakes all who wait whenever it has made room, and they try again.
                _ if reader.awaited.swap(1, SeqCst) == 0 => self.ring(),
                _ => self.sleep(&reader.awaited, 1, &NEVER),
            }
        }
    }

    fn receive(&mut self, patient: bool) -> Option<Vec<u8>> {
        let orders = &self.shared.highway.orders;
        let is_owners = self
            .last_order
            .is_some_and(|order| order.kind == Shared::OWNER);
        let started = time_stamp();
        let spins = || match time_stamp().wrapping_sub(started) {
            _ if !is_owners => false,
            ..YIELD_AFTER => true,
            spun => spun < SPIN && sys::plain(Sysno::sched_yield, []).is_ok(),
        };
        loop {
            while let Some(order) = orders.pop() {
                let mailbox = self.shared.mailboxes.get(usize::from(order.kind));
                if let Some(bytes) = mailbox.and_then(|mailbox| mailbox.order.read(order.ticket)) {
                    self.last_order = Some(order);
                    return Some(bytes);
                }
            }
            if !patient || CAUGHT.load(SeqCst) != 0 {
                return None;
            }
            orders.wait(spins, |word, seen| self.sleep(word, seen, &CAUGHT));
        }
    }

    fn answer(&mut self, answer: &[u8]) {
        let Some(order) = self.last_order else { return };
        self.shared.mailboxes[usize::from(order.kind)]
            .answer
            .write(order.ticket, answer);
        if order.kind == Shared::MONITOR {
            return self.ring();
        }
        let answers = &self.shared.highway.answers;
        answers.push(&order);
        answers.notify(|word| futex::wake(word, Scope::Shared, 1));
    }
}
