//! Applies a plan: knows its modules by their contents, maps their detours, and finds the objects
//! that those sweep.

use alloc::{collections::BTreeMap, format, string::String, vec, vec::Vec};
use core::{mem, ops::Range};

use abi::{
    layout::{PAGE_SIZE, page_ceil, page_floor},
    manifest::Digest,
    plan::{Cure, Module, Object, Plan, Site, file_name},
    status,
};
use detour::{
    pages::{BLANK, Page},
    routines::{self, Stop, register},
};
use platform::{Platform, Trap};
use rangemap::{RangeMap, RangeSet};
use rewrite::{Change, FRAGMENT_WINDOW};
use sha2::{Digest as _, Sha256};

use super::{
    Cache,
    detours::{self, Detours},
    mirrors::Mirrors,
    settled::settle,
};
use crate::{
    error::{Error, Result},
    memory::Space,
    own::{
        Console,
        file::{self, Status},
    },
    random::Random,
    rules::Pinned,
};

/// Among the `XSAVE` components.
const AVX: u64 = 1 << 2;
/// A smaller file is hashed sooner than its hash is found in the cache.
const LARGE: u64 = 32 << 10;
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

    /// What was in `range` is gone. A new anonymous mapping may have taken its place.
    pub fn follow<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        range: &Range<u64>,
        is_anonymous: bool,
    ) -> Result<()> {
        if !self.has_plan() || range.is_empty() {
            return Ok(());
        }
        (self.places).retain(|own| own.code.start < range.start || range.end < own.code.end);
        self.mirrors.forget(space, range)?;
        let size = range.end - range.start;
        let mut objects = self.cures.iter().flat_map(Cure::objects);
        match is_anonymous && objects.any(|own| *own == Object::Mapping(size)) {
            true => self.mappings.insert(range.clone(), (range.start, size)),
            false => self.mappings.remove(range.clone()),
        }
        // An object may have grown. Were that left to be noticed, it would show which part was used.
        let touches =
            |_: &usize, own: &mut Range<u64>| own.start <= range.end && range.start <= own.end;
        for (site, _) in self.bound.extract_if(.., touches) {
            space.put(detour::record(site), [0_u64; 2])?;
        }
        Ok(())
    }

    /// Sees to a trap at `at` that is a routine's own business, and says where that goes on.
    pub fn mend<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        (random, heap): (&mut Random, &Range<u64>),
        (at, trap): (u64, &Trap),
        registers: &mut [u64; 16],
    ) -> Result<Option<u64>> {
        let fault = trap.need().map(|_| trap.address);
        match routines::stop(at, fault, registers).filter(|_| self.has_routines) {
            None => Ok(None),
            Some(Stop::Hole { resume, limit }) => {
                let page = registers[register::PAGE];
                let next = space.pieces(&(page..limit)).into_iter().next();
                registers[register::PAGE] = match next {
                    Some((piece, _)) if piece.start == page => piece.end,
                    Some((piece, _)) => piece.start,
                    None => limit,
                };
                Ok(Some(resume))
            }
            Some(Stop::Fetches(resume)) => {
                let object = registers[register::START]..registers[register::END];
                let (address, window) = (registers[register::ADDRESS], registers[register::PAGE]);
                if self.bound.values().any(|own| *own == object)
                    && self
                        .mirrors
                        .fetch(space, random, &object, (address, window))?
                {
                    registers[register::START] = window;
                    registers[register::END] = window + 2 * PAGE_SIZE;
                    registers[register::ADDRESS] = window + address % PAGE_SIZE;
                }
                Ok(Some(resume))
            }
            Some(Stop::Asks(resume)) => {
                let start = registers[register::ADDRESS];
                let access = start..start.saturating_add(registers[register::LENGTH]);
                let site = detour::site_at(registers[register::RECORD]).unwrap_or(usize::MAX);
                let objects = self.cures.get(site).into_iter().flat_map(Cure::objects);
                // Oblivious: which ranges there are does not depend on the access.
                let ranges = objects.flat_map(|object| self.ranges(space, heap, object));
                let holds = |own: &Range<u64>| {
                    !access.is_empty() && own.start <= access.start && access.end <= own.end
                };
                let found = ranges.map(whole_pages).find(holds);
                let words = (found.as_ref()).map_or([0; 2], |own| [own.start, own.end - own.start]);
                [registers[register::START], registers[register::SIZE]] = words;
                match found {
                    Some(range) => {
                        space.put(detour::record(site), words)?;
                        self.bound.insert(site, range);
                    }
                    None => self.outside += 1,
                }
                Ok(Some(resume))
            }
        }
    }

    /// All that `object` may stand for just now.
    fn ranges<P: Platform>(
        &self,
        space: &Space<P>,
        heap: &Range<u64>,
        object: &Object,
    ) -> Vec<Range<u64>> {
        match object {
            Object::Data {
                module,
                address,
                size,
            } => {
                let is_named = |own: &&Place| self.modules[own.module].module.name == *module;
                let starts = self.places.iter().filter(is_named);
                let starts = starts.map(|own| address.wrapping_add(own.bias));
                starts
                    .map(|start| start..start.saturating_add(*size))
                    .collect()
            }
            Object::File(name) => {
                let named = space.areas().filter(|(_, area)| {
                    (area.file.as_ref()).is_some_and(|span| file_name(&span.file.name) == *name)
                });
                Vec::from_iter(RangeSet::from_iter(named.map(|(range, _)| range.clone())))
            }
            Object::Mapping(size) => {
                let sized = self.mappings.iter().filter(|(_, own)| own.1 == *size);
                sized.map(|(range, _)| range.clone()).collect()
            }
            Object::Heap => vec![heap.clone()],
        }
    }
}

fn refuse(why: String) -> Error {
    Error::stop(status::CANNOT_RUN, format!("stopped: {why}"))
}

fn meet(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

fn whole_pages(range: Range<u64>) -> Range<u64> {
    page_floor(range.start)..page_ceil(range.end).unwrap_or(0)
}

/// The hash of a file, which the cache keeps for as long as the file stays as it is.
fn identify(
    platform: &mut impl Platform,
    (cache, console): (Option<&Cache>, &Console),
    fd: i32,
) -> Result<Digest> {
    let status = file::status(platform, fd)?;
    let cache = cache.filter(|_| status.size >= LARGE);
    let Some((cache, name)) = cache.and_then(|own| Some((own, own.name_of_state(&status)?))) else {
        return hash(platform, fd, &status);
    };
    if let Some(Ok(kept)) = cache.recall(platform, name)?.map(TryInto::try_into) {
        return Ok(Digest(kept));
    }
    let is_settled = settle(platform, fd, &status)?;
    let digest = hash(platform, fd, &status)?;
    if is_settled {
        cache.keep(platform, console, name, &digest.0)?;
    }
    Ok(digest)
}

fn hash(platform: &mut impl Platform, fd: i32, &Status { size, .. }: &Status) -> Result<Digest> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; file::CHUNK.min(size as usize)]);
    for offset in (0..size).step_by(file::CHUNK) {
        let count = file::read_at(platform, fd, offset, &mut buffer)?;
        hasher.update(&buffer[..count]);
    }
    Ok(Digest(hasher.finalize().into()))
}
