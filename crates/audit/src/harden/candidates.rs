//! The cure that each of an audit's sites could have.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::PathBuf,
};

use abi::{
    layout::PAGE_SIZE,
    plan::{self, Cure, Function, Object, Pointer},
};

use super::elf::Files;
use crate::{
    report::{Cause, Home, Place},
    sites::{Names, Program, Reach, Sightings, Site, Sites, is_allocating, is_runtime},
};

/// The most original code that is likely to fit a page once it is rewritten.
const ONE_PAGE: u64 = 1024;

pub struct Candidate {
    /// In the audited runs.
    pub address: u64,
    pub place: Place,
    /// Its objects are still to be filled in.
    pub cure: Cure,
    /// Where each lay in those runs.
    pub objects: BTreeMap<Object, Range<u64>>,
    /// Those that hold its objects.
    pub modules: BTreeSet<PathBuf>,
    pub stores: bool,
    /// The heaviest is planned first.
    pub weight: (bool, bool, u64, u64),
}

struct Search<'a> {
    program: &'a Program,
    names: Names<'a>,
    files: Files,
    /// The allocator's work depends on the secret, so any block may lie elsewhere.
    has_echoes: bool,
}

/// The heaviest comes first. `strays` count only in the C runtime.
pub fn candidates(program: &Program, found: [&Sites; 2], strays: &Sites) -> Vec<Candidate> {
    let mut sites = Vec::from_iter(found.into_iter().flat_map(Sites::iter));
    sites.sort_by_key(|&(site, seen)| (Reverse((seen.lookups, seen.times())), site));
    let mut names = Names::new(program);
    let in_runtime = |(site, _): &(&Site, _)| is_runtime(&names.of(site.address).place);
    let mut strays = Vec::from_iter(strays.iter().filter(in_runtime));
    strays.sort_by_key(|&(site, seen)| (Reverse(seen.times()), site));
    let mut search = Search {
        program,
        has_echoes: sites
            .iter()
            .any(|(site, _)| is_allocating(&mut names, site)),
        names,
        files: Files::default(),
    };
    let mut all: BTreeMap<(u64, bool), Candidate> = BTreeMap::new();
    for (site, seen) in sites.into_iter().chain(strays) {
        let found = match site.cause {
            Cause::Code => Vec::from_iter(search.branch(site.address)),
            _ => search.access(site, seen).unwrap_or_default(),
        };
        for mut new in found {
            // A whole heap costs much, and its size may itself depend on the secret.
            let is_table = !new.objects.contains_key(&Object::Heap);
            new.weight = (
                new.cure != Cure::OnePage,
                is_table,
                seen.old_reads,
                seen.times(),
            );
            let key = (new.address, new.cure == Cure::OnePage);
            match all.get_mut(&key) {
                Some(known) if known.cure == new.cure => {
                    known.objects.append(&mut new.objects);
                    known.modules.append(&mut new.modules);
                }
                Some(_) => {}
                None => _ = all.insert(key, new),
            }
        }
    }
    let mut all = Vec::from_iter(all.into_values());
    all.sort_by_key(|own| Reverse(own.weight));
    all
}

impl Search<'_> {
    fn branch(&mut self, address: u64) -> Option<Candidate> {
        let module = self.program.module(address)?;
        (!is_runtime(&self.names.of(address).place)).then_some(())?;
        let own = address.wrapping_sub(module.bias);
        let merge = self.files.get(&module.path).merge(own);
        let both_ways = merge.and_then(|merge| self.candidate(address, Cure::BothWays { merge }));
        both_ways.or_else(|| {
            let code = module.binary().function(own)?;
            (code.end - code.start <= ONE_PAGE).then_some(())?;
            self.candidate(code.start.wrapping_add(module.bias), Cure::OnePage)
        })
    }

    fn access(&mut self, site: &Site, seen: &Sightings) -> Option<Vec<Candidate>> {
        // A sweep does not hide which object it is of.
        let reach = (seen.reach.as_deref()).filter(|reach| 2 * reach.within >= seen.times())?;
        let (object, range, holder) = self.object(reach)?;
        let is_allocated = matches!(object, Object::Heap | Object::Mapping(_));
        if is_allocated && self.has_echoes && 2 * seen.old_reads < seen.times() {
            return None;
        }
        let module = self.program.module(site.address)?;
        let file = self.files.get(&module.path);
        let stores = file.stores(site.address.wrapping_sub(module.bias));
        let mut found = match is_runtime(&self.names.of(site.address).place) {
            // Everyone shares its code, so the call is planned.
            true => self.calls(site, stores)?,
            false => {
                let objects = BTreeSet::new();
                vec![self.candidate(site.address, Cure::Sweep { objects })?]
            }
        };
        for candidate in &mut found {
            candidate.objects.insert(object.clone(), range.clone());
            candidate.modules.extend(holder.clone());
            candidate.stores = stores;
        }
        Some(found)
    }

    fn calls(&mut self, site: &Site, stores: bool) -> Option<Vec<Candidate>> {
        let call = self.program.callers(site.context).next()?;
        (!is_runtime(&self.names.of(call).place)).then_some(())?;
        let module = self.program.module(call)?;
        let (file, call) = (self.files.get(&module.path), call.wrapping_sub(module.bias));
        let calls = match file.callee(call) {
            Some(_) => vec![call],
            None => file.tail_calls(module.binary().function(file.target(call)?)?),
        };
        let calls = Vec::from_iter(calls.into_iter().map(|call| (call, file.callee(call))));
        let inner = self.program.module(site.address)?;
        let base = (self.files.get(&inner.path)).base(site.address.wrapping_sub(inner.bias));
        let candidates = calls.into_iter().filter_map(|(call, function)| {
            let is_first = match function? {
                Function::Compare => base? == Pointer::First,
                Function::Copy | Function::CheckedCopy => stores,
            };
            let cure = Cure::Call {
                function: function?,
                pointer: if is_first {
                    Pointer::First
                } else {
                    Pointer::Second
                },
                pad: 0,
                objects: BTreeSet::new(),
            };
            self.candidate(call.wrapping_add(module.bias), cure)
        });
        Some(candidates.collect())
    }

    /// With its addresses, and the module that holds it. One within a page has nothing to hide.
    fn object(&mut self, reach: &Reach) -> Option<(Object, Range<u64>, Option<PathBuf>)> {
        let found = self.names.object(&[reach])?;
        let (range, size) = (reach.region.range.clone(), found.size?);
        let found = match found.home {
            Home::Module {
                module, address, ..
            } => {
                let start = address.wrapping_add(self.program.module_with_data(reach.first)?.bias);
                let object = Object::Data {
                    module: plan::Module::name_of(module.as_bytes()),
                    address,
                    size,
                };
                (object, start..start + size, Some(module.into()))
            }
            Home::File { path, .. } => {
                (Object::File(plan::file_name(path.as_bytes())), range, None)
            }
            Home::Mapping { .. } => (Object::Mapping(size), range, None),
            Home::Heap => (Object::Heap, range, None),
            Home::Stack => return None,
        };
        (found.1.start / PAGE_SIZE < (found.1.end - 1) / PAGE_SIZE).then_some(found)
    }

    fn candidate(&mut self, address: u64, cure: Cure) -> Option<Candidate> {
        let place = self.names.of(address).place.clone();
        let file = self.files.get(&self.program.module(address)?.path);
        file.check(place.address, &cure).ok()?;
        Some(Candidate {
            address,
            place,
            cure,
            objects: BTreeMap::new(),
            modules: BTreeSet::new(),
            stores: false,
            weight: Default::default(),
        })
    }
}
