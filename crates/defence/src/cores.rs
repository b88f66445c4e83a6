//! What each core has of its own, where several run one address space. They share the budget.

use alloc::{borrow::ToOwned, vec::Vec};
use core::mem::{swap, take};

use abi::settings::Settings;

use crate::{
    Defence, Event, Reading, Tlb, Touch, Whereabouts,
    config::Refill,
    policy::{Judge, Pacer},
    recent::Recent,
    refill,
};

/// What the defence has learnt of one core's sensor and TLB.
pub struct Watch {
    judge: Judge,
    pacer: Pacer,
    recent: Recent,
    cold: bool,
}

/// A refill that a core makes by itself, while others use the [`Defence`].
#[derive(Default)]
pub struct Errand {
    lists: [Vec<Touch>; 2],
    /// That of the hot tier when the lists were copied.
    version: Option<u64>,
    /// The lists are dear to make, so they wait until a refill is due.
    is_outdated: bool,
    may_be_needed: bool,
    is_due: bool,
    is_lenient: bool,
    passes: u64,
    has_failed: bool,
}

impl Watch {
    pub fn new(settings: &Settings) -> Self {
        Self {
            judge: Judge::NEW,
            pacer: Pacer::new(settings.strict),
            recent: Recent::default(),
            cold: true,
        }
    }
}

impl Errand {
    pub fn may_be_needed(&self) -> bool {
        self.may_be_needed
    }

    /// Refills if need be, with the passes that are free. Says whether the program may go on.
    pub fn run(
        &mut self,
        is_disturbed: bool,
        mut touch: impl FnMut([&[Touch]; 2]) -> Reading,
    ) -> bool {
        let (mut spoilt, mut goes_on) = (0, !(is_disturbed || self.is_due));
        if self.is_outdated {
            self.is_due = !goes_on;
            return goes_on;
        }
        while !goes_on && !self.has_failed {
            self.passes += 1;
            let weight = refill::weigh(touch([&self.lists[0], &self.lists[1]]));
            (spoilt, goes_on) = (spoilt + weight, weight == 0);
            self.has_failed = spoilt > refill::FREE;
        }
        goes_on || self.is_lenient
    }
}

impl Defence {
    /// As a core begins to use the defence, and as it ends.
    pub fn exchange(&mut self, watch: &mut Watch) {
        swap(&mut self.judge, &mut watch.judge);
        swap(&mut self.recent, &mut watch.recent);
        swap(&mut self.cold, &mut watch.cold);
        self.policy.exchange(&mut watch.pacer);
    }

    /// Takes the place of [`Self::resume`]. No page may be unmapped until the errand has run.
    pub fn plan_errand(&mut self, m: &mut impl Tlb, at: Whereabouts, errand: &mut Errand) {
        let (mut is_due, now) = (take(&mut self.cold), self.pager.stats.instructions);
        self.policy.shelter.wait(m);
        let lists = match self.mechanisms.refill {
            Refill::Never => return,
            Refill::Recent(count) => {
                is_due |= m.disturbed();
                if is_due || self.recent.is_stale(now) {
                    self.recent.absorb(m.access_map(), now);
                }
                errand.is_outdated = !is_due;
                is_due.then(|| self.recent.pick(m, count, at))
            }
            Refill::HotTier => {
                let version = self.pager.hot_version();
                let is_new = errand.version.replace(version) != Some(version);
                is_due |= is_new;
                is_new.then(|| self.pager.hot_pages(m))
            }
        };
        for (copy, list) in errand.lists.iter_mut().zip(lists.into_iter().flatten()) {
            list.clone_into(copy);
        }
        (errand.may_be_needed, errand.is_due) = (true, is_due);
        errand.is_lenient = self.policy.has_given_up();
    }

    /// Counts an errand's passes, and pays if none was clean.
    pub fn settle_errand(&mut self, errand: &mut Errand) -> Option<Event> {
        let stats = &mut self.pager.stats;
        stats.refills += u64::from(errand.passes > 0);
        stats.refill_passes += take(&mut errand.passes);
        self.cold |= errand.has_failed || errand.is_outdated && errand.is_due;
        take(&mut errand.has_failed).then(|| self.policy.pay_for_pass(stats))?
    }
}
