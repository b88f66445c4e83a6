//! Gathers the sites that have one cause into a finding.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    names::{Named, Names, is_runtime, stem},
    program::Program,
    site::{Sightings, Site, Sites},
};
use crate::report::{Cause, Finding, Place};

/// Sites of one source line, or of one function where lines are unknown.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// The part of the fingerprint before the ordinal.
    name: String,
    line: Option<(String, u32)>,
    /// Without a line: the function's start, or the call into the runtime.
    address: u64,
}

struct Group<'a> {
    sites: Vec<(&'a Site, &'a Sightings)>,
    /// No comparison with the first secret shows it.
    is_hidden: bool,
}

/// In order of their weight. `plain` are the sites at which the first secret differs from another,
/// and `hidden` those behind its branches.
pub fn findings(program: &Program, plain: &Sites, hidden: &Sites) -> Vec<Finding> {
    let mut names = Names::new(program);
    let marked = [(false, plain), (true, hidden)].into_iter();
    let marked = marked.flat_map(|(is_hidden, all)| all.iter().map(move |own| (is_hidden, own)));
    let mut sites: Vec<_> = marked.collect();
    sites.sort_by_key(|&(is_hidden, (site, _))| (is_hidden, site));

    let mut groups: BTreeMap<Key, Group> = BTreeMap::new();
    for (is_hidden, (site, sightings)) in sites {
        let (at, caller) = (names.of(site.address), caller(&mut names, site));
        let sites = Vec::new();
        let group = groups.entry(key(&at, site.cause, caller.as_ref()));
        (group.or_insert(Group { sites, is_hidden }).sites).push((site, sightings));
    }

    // Counting within a function survives edits that move its lines. What was hidden counts last,
    // so that it does not take the number under which a baseline knows another finding.
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, group)| group.is_hidden);
    let mut ordinals: BTreeMap<String, u32> = BTreeMap::new();
    let finish = |(key, group): (Key, Group)| {
        let ordinal = ordinals.entry(key.name.clone()).or_default();
        *ordinal += 1;
        describe(&mut names, format!("{}:{ordinal}", key.name), group.sites)
    };
    let mut findings: Vec<_> = groups.into_iter().map(finish).collect();
    findings.sort_by_key(|finding| Reverse(finding.weight()));
    findings
}

/// The site that was seen first.
pub fn earliest(program: &Program, sites: &Sites) -> Option<Finding> {
    let first = sites.iter().min_by_key(|(_, sightings)| sightings.order)?;
    Some(describe(
        &mut Names::new(program),
        String::new(),
        vec![first],
    ))
}

/// The site with most lookups, or else the one that differed most often, stands for all.
fn describe(
    names: &mut Names,
    fingerprint: String,
    mut sites: Vec<(&Site, &Sightings)>,
) -> Finding {
    sites.sort_by_key(|(_, sightings)| Reverse((sightings.lookups, sightings.times())));
    let (busiest, at) = (sites[0].0, names.of(sites[0].0.address));
    let mut own_callers: Vec<Place> = Vec::new();
    for (site, _) in &sites {
        let at = names.of(site.address);
        let own = names.own_caller(&at, site.context);
        let is_new = |own: &&Named| {
            !own_callers
                .iter()
                .any(|known| known.is_same_line(&own.place))
        };
        let own = own.as_deref().filter(is_new).map(|own| own.place.clone());
        own_callers.extend(own.filter(|_| own_callers.len() < Finding::MOST_CALLERS));
    }
    let all = || sites.iter().map(|(_, sightings)| sightings);
    let reaches = Vec::from_iter(all().filter_map(|sightings| sightings.reach.as_deref()));
    let secrets = all()
        .flat_map(|sightings| &sightings.counts)
        .map(|count| count.0);
    Finding {
        fingerprint,
        cause: busiest.cause,
        place: at.place.clone(),
        caller: caller(names, busiest),
        own_callers,
        stack: names.stack(busiest.address, busiest.context),
        object: names.object(&reaches),
        secrets: BTreeSet::from_iter(secrets).len(),
        times: all().map(|sightings| sightings.times()).sum(),
        instructions: BTreeSet::from_iter(sites.iter().map(|(site, _)| site.address)).len(),
        lookups: match is_allocating(names, busiest) {
            true => 0,
            false => all().map(|sightings| sightings.lookups).sum(),
        },
        known: false,
    }
}

/// An allocator reads its old lists by addresses that any change of size moves.
pub fn is_allocating(names: &mut Names, site: &Site) -> bool {
    let is_allocator = |name: &String| {
        ["alloc", "free", "memalign"]
            .iter()
            .any(|part| name.contains(part))
    };
    let frames = [names.of(site.address)]
        .into_iter()
        .chain(names.callers(site.context));
    let mut inside = frames.take_while(|frame| is_runtime(&frame.place));
    inside.any(|frame| frame.place.symbol.as_ref().is_some_and(is_allocator))
}

fn caller(names: &mut Names, site: &Site) -> Option<Place> {
    let at = names.of(site.address);
    let mut outside = (names.callers(site.context)).filter(|caller| !is_runtime(&caller.place));
    let found = match (is_runtime(&at.place), &at.place.symbol) {
        (true, _) => outside.next(),
        (false, None) => outside.find(|caller| caller.place.symbol.is_some()),
        (false, Some(_)) => None,
    };
    found.map(|caller| caller.place.clone())
}

fn key(at: &Named, cause: Cause, caller: Option<&Place>) -> Key {
    let (owner, what, address) = match caller {
        Some(caller) if is_runtime(&at.place) => (caller, "runtime", caller.address),
        _ => (&at.place, cause.name(), at.function),
    };
    let symbol = owner.symbol.as_deref().unwrap_or("?");
    let line = owner.file.clone().zip(owner.line);
    Key {
        name: format!("{}:{symbol}:{what}", stem(owner)),
        address: if line.is_some() { 0 } else { address },
        line,
    }
}
