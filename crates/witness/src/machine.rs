//! The TLB and the host that QEMU's machine lacks.
//!
//! Entries are of 4 KiB, as under a host with small pages, and an exit or a write to `CR3` empties
//! them. The guest's own exits are `in`, `out`, `hlt`, `wbinvd` and interrupts. `low-exit` knows the
//! kernel's frames and leaves them alone. `cache` fills the sets of the kernel's colours, 64 to a
//! colour. The clock counts the rewritten program's instructions, and so more than the model's.

use std::fs::File;

use abi::{
    layout::{PAGE_SIZE, page_floor},
    vm::{
        machine::{DIRECT, IO_APIC, KERNEL_COLOURS, LOCAL_APIC, REGION, WINDOW},
        region::Header,
    },
};
use observe::{
    Cache, Host, Kind, Move, Observer, Sight, Tactic, Tlb, Walk,
    witness::{Brief, Report, Totals, Truth},
};

use crate::{
    calls::Calls,
    guest::Guest,
    instruction::{Effect, Instruction},
    reports::Reports,
};

/// The bits of a page's number that tell canonical addresses apart.
const PAGES: u64 = 1 << 36;

/// Whose instruction runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Actor {
    Program,
    /// In ring 0, or in its page of ring 3.
    Kernel,
    Refill,
}

pub struct Machine {
    pub guest: Guest,
    pub calls: Calls,
    reports: Reports,
    totals: Totals,
    tells_truth: bool,

    tlb: Tlb,
    /// What the running instruction has touched. It touches it all again after a fault.
    needs: Vec<(u64, Kind)>,
    actor: Actor,
    is_refilling: bool,
    /// Of the program's last instruction, which runs again if it faulted.
    last_address: u64,

    host: Option<Host>,
    cache: Option<Cache>,
    /// The tactics still to come, the next one last.
    phases: Vec<(u64, Tactic)>,
    /// The instruction at which the host next wakes, or changes its tactic.
    deadline: u64,
    /// Grows as the guest makes progress.
    steps: u64,
    /// From a refill until the program goes on, the host does not stand in the way: a guest that
    /// is stuck there shows it nothing.
    is_lenient: bool,
}

impl Machine {
    pub fn new(brief: &Brief, calls: Calls, reports: File) -> Self {
        Self {
            guest: Guest::new(),
            calls,
            reports: Reports::new(reports),
            totals: Totals::default(),
            tells_truth: brief.tells_truth,
            tlb: Tlb::new(brief.tlb),
            needs: Vec::new(),
            actor: Actor::Kernel,
            is_refilling: false,
            last_address: 0,
            host: None,
            cache: None,
            phases: brief.phases.iter().rev().cloned().collect(),
            deadline: 0,
            steps: 0,
            is_lenient: false,
        }
    }

    /// The cue has come.
    pub fn start(&mut self) {
        self.guest.load_root();
        // The TLB starts empty, and the kernel must get to know.
        self.leave_guest();
        self.wake_host();
        self.look_at_calls();
    }

    #[inline(always)]
    pub fn run(&mut self, instruction: Instruction) {
        let (address, effect) = (instruction.address(), instruction.effect());
        match effect {
            Effect::Interrupted => self.leave_guest(),
            Effect::Refill => {
                (self.is_refilling, self.is_lenient) = (true, true);
                self.reports.begin_pass();
            }
            _ => {}
        }
        if address >= DIRECT || self.is_refilling || page_floor(address) == WINDOW {
            self.start_in_kernel(address);
        } else {
            self.start_in_program(address);
        }
        self.needs.clear();
        self.touch(address, instruction.length(), Kind::Execute);
        match effect {
            Effect::Exit => self.leave_guest(),
            Effect::LoadRoot => {
                self.guest.load_root();
                self.tlb.flush();
            }
            Effect::Leave if std::mem::take(&mut self.is_refilling) => {
                self.reports.end_pass(self.totals.instructions);
            }
            _ => {}
        }
    }

    /// The running instruction has made an access.
    #[inline(always)]
    pub fn access(&mut self, address: u64, size: u64, kind: Kind) {
        self.touch(address, size, kind);
        if kind == Kind::Read {
            self.tell_truth(address, false);
        } else if address.wrapping_sub(REGION) < size_of::<Header>() as u64 {
            self.look_at_calls();
        } else if [LOCAL_APIC, IO_APIC].contains(&page_floor(address).wrapping_sub(DIRECT)) {
            self.leave_guest();
        }
    }

    #[inline(always)]
    fn start_in_kernel(&mut self, address: u64) {
        self.actor = match self.is_refilling && address < DIRECT {
            true => Actor::Refill,
            false => Actor::Kernel,
        };
        self.totals.kernel_instructions += 1;
        if !self.is_lenient {
            self.steps += 1;
            if self.observer() == Some(Observer::SingleStep) {
                self.exit();
            }
        }
    }

    #[inline(always)]
    fn start_in_program(&mut self, address: u64) {
        let is_again = self.actor != Actor::Program && address == self.last_address;
        (self.actor, self.last_address) = (Actor::Program, address);
        self.steps += 1;
        if std::mem::take(&mut self.is_lenient) {
            self.host.iter_mut().for_each(Host::revoke);
        }
        if !is_again {
            self.totals.instructions += 1;
            self.tell_truth(address, true);
        }
        if self.totals.instructions >= self.deadline {
            self.wake_host();
        }
    }

    #[inline(always)]
    fn observer(&self) -> Option<Observer> {
        self.host.as_ref().map(|host| host.observer)
    }

    #[inline(always)]
    fn touch(&mut self, address: u64, size: u64, kind: Kind) {
        self.touch_page(address, size, kind);
        let room = PAGE_SIZE - address % PAGE_SIZE;
        if size > room {
            self.touch_page(address.wrapping_add(room), size - room, kind);
        }
    }

    #[inline(always)]
    fn touch_page(&mut self, address: u64, size: u64, kind: Kind) {
        let need = (page_floor(address), kind);
        // QEMU splits a wide access into words.
        if self.needs.last() != Some(&need) {
            self.needs.push(need);
            if !self.tlb.hits(address / PAGE_SIZE % PAGES, kind) {
                self.walk_from(self.needs.len() - 1);
            }
        }
        if let Some(cache) = &mut self.cache
            && let Some(found) = self.guest.translate(address)
        {
            cache.touch(found.frame, address % PAGE_SIZE, size);
        }
    }

    /// Walks the page tables for the running instruction's needs, from the `next`th on.
    fn walk_from(&mut self, mut next: usize) {
        while let Some(&(address, kind)) = self.needs.get(next) {
            next += 1;
            let page = address / PAGE_SIZE % PAGES;
            if self.tlb.hits(page, kind) {
                continue;
            }
            let is_spared = self.spares_kernel();
            let Some(found) = self.guest.translate(address) else {
                continue;
            };
            if let Some(cache) = &mut self.cache {
                for &entry in found.entries.iter().filter(|&&entry| entry != 0) {
                    cache.touch(entry / PAGE_SIZE, entry % PAGE_SIZE, 8);
                }
            }
            let host = self.host.as_mut().filter(|_| !is_spared);
            let walk = host.map_or(Walk::Unseen, |host| {
                host.walk(found.frame, kind, self.steps)
            });
            if walk != Walk::Unseen {
                let (clock, in_kernel) = (self.totals.instructions, self.actor == Actor::Kernel);
                self.reports.show_walk(clock, kind.into(), found, in_kernel);
            }
            if walk == Walk::Fault {
                self.exit();
                next = 0;
            } else {
                self.tlb.fill(page, kind);
            }
        }
    }

    /// Whether the host leaves the running instruction's frames present, as the kernel's.
    fn spares_kernel(&self) -> bool {
        self.actor == Actor::Kernel
            && match self.observer() {
                Some(Observer::PageFault) => self.is_lenient,
                // It would spend its few frames on the kernel's answer to its own faults.
                Some(Observer::LowExit) => true,
                _ => false,
            }
    }

    fn wake_host(&mut self) {
        let clock = self.totals.instructions;
        let next = match self.phases.pop_if(|(start, _)| *start <= clock) {
            Some((_, tactic)) => {
                let observer = tactic.observer;
                self.cache = (observer == Observer::Cache).then(|| Cache::new(KERNEL_COLOURS));
                self.host = Some(Host::new(tactic));
                observer.first_move()
            }
            None => self.host.as_mut().map_or(Move::Wait, Host::wake),
        };
        match next {
            Move::Wait => {}
            Move::Exit => self.exit(),
            Move::Interrupt => {
                self.exit();
                self.reports.show(clock, Sight::Interrupt, 0);
            }
            Move::Evict => self.tlb.flush(),
            Move::Probe => {
                for set in self.cache.as_mut().map(Cache::probe).into_iter().flatten() {
                    self.reports.show(clock, Sight::Set, set);
                }
            }
        }
        let period = self.host.as_ref().map_or(u64::MAX, |host| host.period);
        let change = self.phases.last().map_or(u64::MAX, |&(start, _)| start);
        self.deadline = clock.saturating_add(period).min(change);
    }

    /// An exit of the observer's making.
    #[inline]
    fn exit(&mut self) {
        self.totals.exits += 1;
        self.totals.exits_from_program += u64::from(self.actor == Actor::Program);
        self.tlb.flush();
        self.guest.mark_exit();
    }

    /// An exit that an honest host has too.
    #[cold]
    fn leave_guest(&mut self) {
        self.totals.own_exits += 1;
        self.tlb.flush();
        self.guest.mark_exit();
    }

    /// The kernel has written to the shared region. If that ends the program, QEMU is killed
    /// without warning, so nothing may wait.
    #[cold]
    fn look_at_calls(&mut self) {
        let (clock, is_watching) = (self.totals.instructions, self.host.is_some());
        let sights = self.calls.look().into_iter().filter(|_| is_watching);
        sights.for_each(|(kind, number)| self.reports.show(clock, kind, number));
        self.totals.walks_checked = self.guest.walks_checked;
        self.reports.settle(self.totals);
    }

    #[inline(always)]
    fn tell_truth(&mut self, address: u64, is_fetch: bool) {
        if self.tells_truth && self.actor == Actor::Program {
            self.reports.send(Report::Truth(Truth {
                clock: self.totals.instructions,
                is_fetch,
                address,
            }));
        }
    }
}
