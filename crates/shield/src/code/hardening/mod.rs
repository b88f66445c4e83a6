//! Applies a plan: knows its modules by their contents, and maps their detours.

mod identify;
mod mirrors;
mod objects;

use alloc::{collections::BTreeMap, format, string::String, vec, vec::Vec};
use core::{mem, ops::Range};

use abi::{
    layout::PAGE_SIZE,
    plan::{Cure, Module, Plan, Site, file_name},
    status,
};
use detour::{
    pages::{BLANK, Page},
    routines,
};
use identify::identify;
use mirrors::Mirrors;
use platform::Platform;
use rangemap::RangeMap;
use rewrite::{Change, FRAGMENT_WINDOW};

use super::{
    Cache,
    detours::{self, Detours},
};
use crate::{
    error::{Error, Result},
    memory::Space,
    own::{Console, file},
    rules::Pinned,
};

/// Among the `XSAVE` components.
const AVX: u64 = 1 << 2;
const AGAIN: &str = "`pageblind harden` makes a new one";

struct Planned {
    module: Module,
    /// The number of its first site.
    first_site: usize,
    changes: &'static [Change],
    was_loaded: bool,
}

/// An executable segment of a planned module.
struct Place {
    module: usize,
    bias: u64,
    code: Range<u64>,
}

impl Place {
    fn build<P: Platform>(
        &self,
        space: &mut Space<P>,
        number: usize,
        site: &Site,
    ) -> Result<core::result::Result<Option<Page>, detour::Unfit>> {
        let mut failure = Ok(());
        let read = &mut |own: u64, bytes: &mut [u8]| {
            let at = own.wrapping_add(self.bias);
            if self.code.contains(&at) && failure.is_ok() {
                let length = bytes.len().min((self.code.end - at) as usize);
                failure = space.read(at, &mut bytes[..length]);
            }
        };
        let built = detour::build(number, site.address, &site.cure, &mut detour::Text { read });
        failure.map(|()| built)
    }
}

#[derive(Default)]
pub struct Hardening {
    modules: Vec<Planned>,
    /// By the numbers of their sites.
    cures: Vec<Cure>,
    places: Vec<Place>,
    /// What is left of the anonymous mappings of planned sizes, each with its start and size.
    mappings: RangeMap<u64, (u64, u64)>,
    /// What the sites' records say.
    bound: BTreeMap<usize, Range<u64>>,
    has_routines: bool,
    pub mirrors: Mirrors,
    pub has_children: bool,
    /// The accesses that no planned object held.
    pub outside: u64,
}

impl Hardening {
    pub fn new(plan: Option<&Plan>) -> Result<Self> {
        let mut all = Self::default();
        for module in plan.iter().flat_map(|plan| &plan.modules) {
            let (first_site, mut changes) = (all.cures.len(), Vec::new());
            for (number, site) in (first_site..).zip(&module.sites) {
                let (from, to) = (site.address, detour::start(number) as u32);
                changes.push(match site.cure {
                    Cure::OnePage => Change::NewPage(from),
                    _ => Change::Detour { from, to },
                });
                if let Cure::BothWays { merge } = site.cure {
                    changes.push(Change::Landing(merge));
                }
                all.cures.push(site.cure.clone());
            }
            all.modules.push(Planned {
                module: module.clone(),
                first_site,
                changes: changes.leak(),
                was_loaded: false,
            });
        }
        match all.cures.len() {
            0..=Plan::MOST_SITES => Ok(all),
            _ => Err(refuse("the plan has too many sites".into())),
        }
    }

    pub fn has_plan(&self) -> bool {
        !self.modules.is_empty()
    }

    /// Before the first program is mapped.
    pub fn reserve<P: Platform>(&self, space: &mut Space<P>) -> Result<()> {
        match self.cures.iter().all(|cure| *cure == Cure::OnePage) {
            true => Ok(()),
            false => detours::reserve(space),
        }
    }

    /// Once the first program is mapped, and before any other file is.
    pub fn check_program(&self, path: &[u8]) -> Result<()> {
        if self.has_plan() && !self.modules.iter().any(|own| own.was_loaded) {
            let name = file_name(path);
            return Err(refuse(format!("the plan is not for {name:?}; {AGAIN}")));
        }
        Ok(())
    }

    /// Those that have sites, and that this process has never had.
    pub fn missing(&self) -> impl Iterator<Item = &str> {
        let is_missing = |own: &&Planned| !own.was_loaded && !own.changes.is_empty();
        (self.modules.iter().filter(is_missing)).map(|own| own.module.name.as_str())
    }

    /// Which of the plan's modules a file is, with the changes that its code needs.
    pub fn recognise(
        &mut self,
        platform: &mut impl Platform,
        cache: (Option<&Cache>, &Console),
        fd: i32,
        pinned: Option<&Pinned>,
    ) -> Result<Option<(usize, &'static [Change])>> {
        if !self.has_plan() {
            return Ok(None);
        }
        let (path, size) = match pinned {
            Some(Pinned { copy, .. }) => (copy.name.clone(), copy.bytes.len() as u64),
            None => (
                file::name(platform, fd).unwrap_or_default(),
                file::status(platform, fd)?.size,
            ),
        };
        if self.modules.iter().any(|own| own.module.size == size) {
            let sha256 =
                pinned.map_or_else(|| identify(platform, cache, fd), |own| Ok(own.sha256))?;
            let mut all = self.modules.iter_mut().enumerate();
            if let Some((index, own)) = all.find(|(_, own)| own.module.sha256 == sha256) {
                own.was_loaded = true;
                return Ok(Some((index, own.changes)));
            }
        }
        let name = Module::name_of(&path);
        if self.modules.iter().any(|own| own.module.name == name) {
            let path = String::from_utf8_lossy(&path);
            return Err(refuse(format!(
                "the plan is for another build of {path:?}; {AGAIN}"
            )));
        }
        Ok(None)
    }

    /// Maps the detours of a segment that was just added at `range`.
    pub fn install<P: Platform>(
        &mut self,
        detours: &mut Detours<P>,
        module: usize,
        range: &Range<u64>,
    ) -> Result<()> {
        let planned = &self.modules[module];
        let Module { name, sites, .. } = &planned.module;
        let cannot = |why: &str| refuse(format!("the plan cannot be applied to {name}: {why}"));
        let Some(unit) = detours.modules.unit(range) else {
            return match sites.is_empty() {
                true => Ok(()),
                false => Err(cannot("its code is not rewritten whole")),
            };
        };
        let (bias, code) = (unit.bias, unit.source.clone());
        let is_twin = |own: &Place| own.module == module && own.bias != bias;
        if !sites.is_empty() && self.places.iter().any(is_twin) {
            return Err(cannot("it is loaded twice"));
        }
        let place = Place { module, bias, code };
        let has_detour = |(_, site): &(_, &Site)| {
            site.cure != Cure::OnePage && place.code.contains(&site.address.wrapping_add(bias))
        };
        let sites = Vec::from_iter((planned.first_site..).zip(sites).filter(has_detour));
        if let Some((&(first, _), &(last, _))) = sites.first().zip(sites.last()) {
            let cures = || sites.iter().map(|(_, site)| &site.cure);
            let has_call =
                cures().any(|cure| matches!(cure, Cure::Call { .. } | Cure::Oram { .. }));
            if has_call && detours.space.platform.vector_features() & AVX == 0 {
                return Err(cannot("this CPU has no AVX"));
            }
            let sweeps = cures().any(|cure| cure.objects().next().is_some());
            if sweeps && !mem::replace(&mut self.has_routines, true) {
                let page = routines::page().map_err(cannot)?;
                let range = routines::START..routines::START + PAGE_SIZE;
                detours.add(range, (&page, 0), |_| Ok(vec![page]))?;
            }
            let name = postcard::to_allocvec(&(planned.module.sha256, &sites));
            let name = name.map_err(|_| cannot("its sites have no name"))?;
            let range = detour::start(first)..detour::start(last + 1);
            detours.add(range, (&name, bias), |space| {
                let mut pages = vec![BLANK; last + 1 - first];
                for &(number, site) in &sites {
                    let unfit = |why| cannot(&format!("at {:#x}, {why}", site.address));
                    let page = place.build(space, number, site)?.map_err(unfit)?;
                    pages[number - first] = page.unwrap_or(BLANK);
                }
                Ok(pages)
            })?;
        }
        self.places.push(place);
        Ok(())
    }

    /// For a fragment that starts at `entry`. `is_whole` says whether a segment still has its image.
    pub fn changes_near(
        &self,
        entry: u64,
        is_whole: impl Fn(&Range<u64>) -> bool,
    ) -> Result<Vec<Change>> {
        let window = entry..entry.saturating_add(FRAGMENT_WINDOW as u64);
        let mut changes = Vec::new();
        for place in self.places.iter().filter(|own| meet(&own.code, &window)) {
            let own = &self.modules[place.module];
            if !own.changes.is_empty() && !is_whole(&place.code) {
                let name = &own.module.name;
                return Err(refuse(format!(
                    "the code of {name} was changed, so the plan does not fit"
                )));
            }
            changes.extend(own.changes.iter().map(|own| own.moved(place.bias)));
        }
        Ok(changes)
    }
}

fn refuse(why: String) -> Error {
    Error::stop(status::CANNOT_RUN, format!("stopped: {why}"))
}

fn meet(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}
