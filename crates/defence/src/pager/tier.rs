//! Which chunks are hot.
//!
//! The choice rests on nothing but the order of faults on chunks, which the host sees anyway.
//! It respects the TLB's sets, since a hot page that a refill pushes out again is not hidden.

use alloc::{collections::BTreeSet, vec::Vec};
use core::ops::Range;

use abi::{
    layout::{CODE, PAGE_SIZE, TABLE},
    tlb::{self, TlbRoom},
};

/// Pages in a chunk.
pub const CHUNK: u64 = 4;
const SETS: u64 = tlb::SETS as u64 / CHUNK;
/// Code may take the place of data in use, but for this many chunks a set.
const DATA_WAYS: usize = 2;
/// Trials beyond the rules, which see a program through the loader's sweeps over its libraries.
const SPARE_TRIALS: u32 = 256;

#[derive(Clone, Copy)]
struct Way {
    chunk: u64,
    /// It was pushed out and came back, so it was in use at that time.
    proven: bool,
    /// The count of instructions when it came in.
    since: u64,
}

pub enum Admission {
    /// With the chunk that it pushes out, if any.
    Hot(Option<Displaced>),
    Resident,
}

pub enum Displaced {
    /// To be unmapped, so that it faults if it is still in use.
    OnTrial(u64),
    /// To leave the hot tier for good.
    Demoted(u64),
}

pub struct Tier {
    /// Each oldest first.
    sets: Vec<Vec<Way>>,
    /// The user's limit, and the CPU's.
    most_chunks: u64,
    tlb: TlbRoom,
    /// What it may fill just now.
    room: TlbRoom,
    on_trial: BTreeSet<u64>,
    spare_trials: u32,
}

impl Tier {
    pub fn new(pages: u32, room: TlbRoom) -> Self {
        Self {
            sets: (0..SETS).map(|_| Vec::new()).collect(),
            most_chunks: u64::from(pages) / CHUNK,
            tlb: room,
            room,
            on_trial: BTreeSet::new(),
            spare_trials: SPARE_TRIALS,
        }
    }

    /// The most pages of data that it can hold.
    pub fn data_pages(&self) -> u64 {
        (self.chunks() * CHUNK).min(u64::from(self.room.data) * u64::from(tlb::SETS))
    }

    /// Whether `chunk` was pushed out, with more than chance crowds out of a few sets.
    pub fn was_crowded_out(&self, chunk: u64) -> bool {
        self.on_trial.len() > SETS as usize && self.on_trial.contains(&chunk)
    }

    /// Finds a faulting chunk its place, with a resident tier to fall back on.
    ///
    /// A proven chunk is safe until the run is twice as old. So the tier follows a program from
    /// phase to phase, and its faults grow only with the logarithm of the time.
    pub fn admit(&mut self, chunk: u64, now: u64) -> Admission {
        let proven = self.on_trial.remove(&chunk);
        let (ways, own_ways) = (self.ways(chunk), self.ways_of_kind(chunk));
        let is_alike = |other| is_executed(other) == is_executed(chunk);
        let set = &mut self.sets[(chunk % SETS) as usize];
        if set.iter().any(|way| way.chunk == chunk) {
            return Admission::Hot(None);
        }
        let crowded = count(set, is_alike) >= own_ways;
        let oldest_rival = |may_go: &dyn Fn(&Way) -> bool| {
            (set.iter()).position(|way| (!crowded || is_alike(way.chunk)) && may_go(way))
        };
        let doubtful =
            oldest_rival(&|way| !way.proven).or_else(|| oldest_rival(&|way| way.since < now / 2));
        let spare_data = !(crowded && is_executed(chunk))
            && is_code(chunk)
            && count(set, |chunk| !is_code(chunk)) > DATA_WAYS;
        let displaced = if set.len() < ways && !crowded {
            None
        } else if let Some(index) = doubtful {
            Some(Displaced::OnTrial(set.remove(index).chunk))
        } else if let Some(index) = oldest_rival(&|_| self.spare_trials > 0) {
            self.spare_trials -= 1;
            Some(Displaced::OnTrial(set.remove(index).chunk))
        } else if let Some(index) = set
            .iter()
            .rposition(|way| spare_data && !is_code(way.chunk))
        {
            Some(Displaced::Demoted(set.remove(index).chunk))
        } else {
            return Admission::Resident;
        };
        set.push(Way {
            chunk,
            proven,
            since: now,
        });
        if let Some(Displaced::OnTrial(chunk)) = displaced {
            self.on_trial.insert(chunk);
        }
        Admission::Hot(displaced)
    }

    /// Makes a chunk hot in any case, and gives those that must go. Chunks that came in at this
    /// same tick stay, since one instruction may need them all.
    pub fn force(&mut self, chunk: u64, now: u64) -> Vec<u64> {
        let (ways, own_ways) = (self.ways(chunk), self.ways_of_kind(chunk));
        let is_alike = |other| is_executed(other) == is_executed(chunk);
        let set = &mut self.sets[(chunk % SETS) as usize];
        if !set.iter().any(|way| way.chunk == chunk) {
            set.push(Way {
                chunk,
                proven: false,
                since: now,
            });
        }
        let may_go = |way: &Way| way.since != now && way.chunk != chunk;
        let excess = count(set, is_alike).saturating_sub(own_ways);
        let alike = set.extract_if(.., |way| is_alike(way.chunk) && may_go(way));
        let mut gone = Vec::from_iter(alike.take(excess));
        let excess = set.len().saturating_sub(ways);
        gone.extend(set.extract_if(..excess, |way| may_go(way)));
        gone.into_iter().map(|way| way.chunk).collect()
    }

    /// Frees the places of the chunks that lie wholly in `pages`.
    pub fn forget(&mut self, pages: &Range<u64>) {
        let chunks = pages.start.div_ceil(CHUNK)..pages.end / CHUNK;
        if !chunks.is_empty() {
            self.sets
                .iter_mut()
                .for_each(|set| set.retain(|way| !chunks.contains(&way.chunk)));
            self.on_trial.extract_if(chunks, |_| true).for_each(drop);
        }
    }

    /// Keeps to what the smallest TLBs hold if `narrow`, and gives the oldest chunks beyond that.
    /// They are on trial.
    pub fn resize(&mut self, narrow: bool) -> Vec<u64> {
        let (tlb, least) = (self.tlb, TlbRoom::default());
        self.room = match narrow {
            true => TlbRoom {
                code: tlb.code.min(least.code),
                data: tlb.data.min(least.data),
                both: tlb.both.min(least.both),
            },
            false => tlb,
        };
        let mut gone = Vec::new();
        for set in &mut self.sets {
            let excess = count(set, is_executed).saturating_sub(self.room.code.into());
            gone.extend(
                set.extract_if(.., |way| is_executed(way.chunk))
                    .take(excess),
            );
            gone.extend(set.drain(..set.len().saturating_sub(self.room.both.into())));
        }
        let gone = Vec::from_iter(gone.into_iter().map(|way| way.chunk));
        self.on_trial.extend(&gone);
        gone
    }

    fn chunks(&self) -> u64 {
        self.most_chunks.min(u64::from(self.room.both) * SETS)
    }

    fn ways(&self, chunk: u64) -> usize {
        ((self.chunks() + SETS - 1 - chunk % SETS) / SETS) as usize
    }

    /// A CPU may keep instructions in a TLB of their own.
    fn ways_of_kind(&self, chunk: u64) -> usize {
        match is_executed(chunk) {
            true => self.room.code.into(),
            false => self.room.data.into(),
        }
    }
}

pub fn pages(chunk: u64) -> Range<u64> {
    chunk * CHUNK..(chunk + 1) * CHUNK
}

fn count(set: &[Way], is_counted: impl Fn(u64) -> bool) -> usize {
    set.iter().filter(|way| is_counted(way.chunk)).count()
}

fn is_executed(chunk: u64) -> bool {
    CODE.contains(&(chunk * CHUNK * PAGE_SIZE))
}

/// Rewritten code or its lookup table: either shows the program's path.
pub fn is_code(chunk: u64) -> bool {
    is_executed(chunk) || TABLE.contains(&(chunk * CHUNK * PAGE_SIZE))
}
