//! Names sites, and gathers those with one cause into a finding.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use rustc_hash::FxHashMap;

use super::{diff::Sites, program::Program};
use crate::report::{Cause, Finding, Place};

/// What differs inside these is the doing of whoever called them.
const RUNTIME: [&str; 7] = [
    "libc",
    "libm",
    "libpthread",
    "libstdc++",
    "libgcc_s",
    "ld-linux-x86-64",
    "ld-musl-x86_64",
];

/// Sites of one source line, or of one function where lines are unknown.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// The part of the fingerprint before the ordinal.
    name: String,
    line: Option<(String, u32)>,
    /// Without a line: the function's start, or the call into the runtime.
    address: u64,
}

struct Group {
    finding: Finding,
    /// How often the site that stands for the group differed.
    busiest: u64,
    secrets: BTreeSet<usize>,
    instructions: BTreeSet<u64>,
    /// No comparison with the first secret shows it.
    is_hidden: bool,
}

/// Those that tell most secrets apart come first, then those that differ most often. `plain` are
/// the sites at which the first secret differs from another, and `hidden` those behind its branches.
pub fn findings(program: &Program, plain: &Sites, hidden: &Sites) -> Vec<Finding> {
    let mut places = FxHashMap::default();
    let mut place = |address| -> (Place, u64) {
        let found = places.entry(address);
        found.or_insert_with(|| locate(program, address)).clone()
    };
    let marked = [(false, plain), (true, hidden)].into_iter();
    let marked = marked.flat_map(|(is_hidden, all)| all.iter().map(move |own| (is_hidden, own)));
    let mut sites: Vec<_> = marked.collect();
    sites.sort();

    let mut groups: BTreeMap<Key, Group> = BTreeMap::new();
    for (is_hidden, (site, counts)) in sites {
        let (at, function) = place(site.address);
        let in_runtime = is_runtime(&at);
        let mut callers = program.callers(site.context).map(|call| place(call).0);
        let caller = match (in_runtime, &at.symbol) {
            (true, _) => callers.find(|caller| !is_runtime(caller)),
            (false, None) => callers.find(|caller| caller.symbol.is_some() && !is_runtime(caller)),
            (false, Some(_)) => None,
        };
        let key = key(&at, function, site.cause, caller.as_ref());
        let times = counts.iter().map(|count| count.1).sum();
        let finding = Finding::new(site.cause, at, caller);
        let group = groups.entry(key).or_insert_with(|| Group {
            finding: finding.clone(),
            busiest: times,
            secrets: BTreeSet::new(),
            instructions: BTreeSet::new(),
            is_hidden,
        });
        let total = group.finding.times + times;
        if times > group.busiest {
            (group.finding, group.busiest) = (finding, times);
        }
        group.finding.times = total;
        group.secrets.extend(counts.iter().map(|count| count.0));
        group.instructions.insert(site.address);
    }

    // Counting within a function survives edits that move its lines. What was hidden counts last,
    // so that it does not take the number under which a baseline knows another finding.
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, group)| group.is_hidden);
    let mut ordinals: BTreeMap<String, u32> = BTreeMap::new();
    let finish = |(key, group): (Key, Group)| {
        let ordinal = ordinals.entry(key.name.clone()).or_default();
        *ordinal += 1;
        Finding {
            fingerprint: format!("{}:{ordinal}", key.name),
            secrets: group.secrets.len(),
            instructions: group.instructions.len(),
            ..group.finding
        }
    };
    let mut findings: Vec<_> = groups.into_iter().map(finish).collect();
    findings.sort_by_key(|finding| Reverse((finding.secrets, finding.times)));
    findings
}

fn key(at: &Place, function: u64, cause: Cause, caller: Option<&Place>) -> Key {
    let (owner, what, address) = match caller {
        Some(caller) if is_runtime(at) => (caller, "runtime", caller.address),
        _ => (at, cause.name(), function),
    };
    let symbol = owner.symbol.as_deref().unwrap_or("?");
    let line = owner.file.clone().zip(owner.line);
    Key {
        name: format!("{}:{symbol}:{what}", stem(owner)),
        address: if line.is_some() { 0 } else { address },
        line,
    }
}

/// The place of `address`, and where its function starts in the file.
fn locate(program: &Program, address: u64) -> (Place, u64) {
    let Some(module) = program.module(address) else {
        let place = Place {
            module: "generated code".into(),
            address,
            ..Place::default()
        };
        return (place, address >> 12);
    };
    let (binary, address) = (module.binary(), address.wrapping_sub(module.bias));
    let (symbol, start) = binary.symbol(address).unzip();
    let (file, line) = binary.line(address).unzip();
    let place = Place {
        module: module.path.display().to_string(),
        address,
        symbol,
        offset: start.map(|start| address - start),
        file,
        line,
    };
    let function = start.or_else(|| binary.function_start(address));
    (place, function.unwrap_or(address))
}

/// The module's name without its version.
fn stem(place: &Place) -> &str {
    let name = place.module_name();
    name.split(".so").next().unwrap_or(name)
}

fn is_runtime(place: &Place) -> bool {
    RUNTIME.contains(&stem(place))
}
