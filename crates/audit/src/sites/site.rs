//! The instructions that depend on the secret, and what each was seen to do.

use std::collections::{BTreeMap, btree_map::Entry};

use abi::layout::page_floor;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{atlas::Region, program::Context};
use crate::report::Cause;

/// Later sites lose their calling context, and later pages are not listed. That bounds memory.
const MOST_SITES: usize = 1 << 17;
const MOST_PAGES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site {
    pub address: u64,
    pub cause: Cause,
    pub context: Context,
}

#[derive(Default)]
pub struct Sightings {
    /// The secrets (by index) that differ there from another, and how many times.
    pub counts: Vec<(usize, u64)>,
    pub reach: Option<Box<Reach>>,
    /// How many sites were seen before it.
    pub order: usize,
    /// See [`Finding::lookups`](crate::report::Finding).
    pub lookups: u64,
    /// The times that it read data which is older than the secret.
    pub old_reads: u64,
}

impl Sightings {
    pub fn times(&self) -> u64 {
        self.counts.iter().map(|count| count.1).sum()
    }
}

/// The addresses that the secret chose, in the region of the first.
pub struct Reach {
    pub first: u64,
    pub region: Region,
    /// The lowest and the highest on each page.
    pub pages: BTreeMap<u64, [u64; 2]>,
    /// The times that the secret chose within the region, and not between it and another.
    pub within: u64,
}

#[derive(Default)]
pub struct Sites {
    all: FxHashMap<Site, Sightings>,
    pages: usize,
    /// For each secret, how far its lookups lay from those that they were compared with.
    distances: FxHashSet<(usize, u64)>,
}

impl Sites {
    /// `region` is asked about the first of the `touched` addresses, once for each site.
    pub fn note(
        &mut self,
        mut site: Site,
        secret: usize,
        touched: &[u64],
        region: impl FnOnce(u64) -> Option<Region>,
    ) {
        if self.is_full() && !self.all.contains_key(&site) {
            site.context = 0;
        }
        let order = self.all.len();
        let new = || Sightings {
            order,
            ..Sightings::default()
        };
        let Sightings { counts, reach, .. } = self.all.entry(site).or_insert_with(new);
        if let Some(&first) = touched.first().filter(|_| counts.is_empty()) {
            let pages = BTreeMap::new();
            *reach = region(first).map(|region| {
                Reach {
                    first,
                    region,
                    pages,
                    within: 0,
                }
                .into()
            });
        }
        match counts.last_mut() {
            Some((known, times)) if *known == secret => *times += 1,
            _ => counts.push((secret, 1)),
        }
        let Some(reach) = reach else { return };
        let is_within = |address: &u64| reach.region.range.contains(address);
        reach.within += u64::from(!touched.is_empty() && touched.iter().all(is_within));
        for &address in touched
            .iter()
            .filter(|own| reach.region.range.contains(own))
        {
            match reach.pages.entry(page_floor(address)) {
                Entry::Occupied(mut ends) => {
                    let [low, high] = *ends.get();
                    ends.insert([low.min(address), high.max(address)]);
                }
                Entry::Vacant(_) if self.pages == MOST_PAGES => {}
                Entry::Vacant(ends) => {
                    ends.insert([address; 2]);
                    self.pages += 1;
                }
            }
        }
    }

    /// A site that was noted has read old data. Reads at one `distance` are of one entry.
    pub fn note_lookup(&mut self, site: Site, secret: usize, distance: u64) {
        let is_new = self.distances.len() < MOST_PAGES && self.distances.insert((secret, distance));
        if let Some(sightings) = self.all.get_mut(&site) {
            sightings.lookups += u64::from(is_new);
            sightings.old_reads += 1;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Site, &Sightings)> {
        self.all.iter()
    }

    /// Whether new sites lose their callers.
    pub fn is_full(&self) -> bool {
        self.all.len() >= MOST_SITES
    }

    pub fn has(&self, cause: Cause) -> bool {
        self.all.keys().any(|site| site.cause == cause)
    }
}

/// Sites that a statistical test found, which counts nothing.
impl FromIterator<Site> for Sites {
    fn from_iter<T: IntoIterator<Item = Site>>(sites: T) -> Self {
        let all = sites.into_iter().map(|site| (site, Sightings::default()));
        Self {
            all: all.collect(),
            ..Self::default()
        }
    }
}
