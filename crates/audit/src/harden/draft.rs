//! Chooses among the candidates of all processes, and makes the plan.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use abi::{
    manifest::Digest,
    plan::{Cure, Module, Plan, Site},
};
use sha2::{Digest as _, Sha256};

use super::{candidates::Candidate, cost::Usage};
use crate::{Error, Result, report::Place};

/// A plan may add this part of a run's instructions, or else this many.
const SHARE: u64 = 10;
const LEAST_LIMIT: u64 = 100_000_000;
/// Longer calls are not padded, since each would then cost as much.
const LONGEST_PAD: u64 = 1 << 16;

#[derive(Default)]
pub(crate) struct Drafting {
    pub candidates: Vec<(Candidate, Usage)>,
    /// Of whole runs, whatever the scope.
    pub instructions: u64,
    /// Every file whose code was mapped. The first program is first.
    pub modules: Vec<PathBuf>,
}

pub struct Draft {
    pub plan: Plan,
    /// In the order of [`Plan::sites`].
    pub sites: Vec<Planned>,
    /// The sites that have a cure which costs too much, the heaviest first.
    pub left: Vec<Left>,
    /// In instructions.
    pub limit: u64,
}

pub struct Planned {
    pub place: Place,
    /// The most in a run: how often it ran, and how often outside its objects.
    pub runs: u64,
    pub outside: u64,
}

pub struct Left {
    pub place: Place,
    pub cost: u64,
}

impl Drafting {
    /// The plan adds about `limit` instructions to a run at most.
    pub fn draft(mut self, limit: Option<u64>) -> Result<Draft> {
        let limit = limit.unwrap_or(LEAST_LIMIT.max(self.instructions / SHARE));
        let mut files: BTreeMap<PathBuf, BTreeMap<Site, Planned>> = BTreeMap::new();
        files.extend(
            self.modules
                .first()
                .map(|own| (own.clone(), BTreeMap::new())),
        );
        let (mut room, mut left, mut taken) = (limit, Vec::new(), BTreeSet::new());
        self.candidates.sort_by_key(|(own, _)| Reverse(own.weight));
        for (candidate, usage) in self.candidates {
            let (path, place) = (
                PathBuf::from(&candidate.place.module),
                candidate.place.clone(),
            );
            let key = (path.clone(), place.address, candidate.cure == Cure::OnePage);
            let cost = usage.by_oram(&candidate).unwrap_or(usage.cost);
            if taken.contains(&key) {
                continue;
            }
            if cost > room || taken.len() == Plan::MOST_SITES {
                left.extend((candidate.cure != Cure::OnePage).then_some(Left { place, cost }));
                continue;
            }
            room -= cost;
            taken.insert(key);
            for holder in &candidate.modules {
                files.entry(holder.clone()).or_default();
            }
            let Usage { runs, outside, .. } = usage;
            let planned = Planned {
                place,
                runs,
                outside,
            };
            files
                .entry(path)
                .or_default()
                .insert(site(candidate, &usage), planned);
        }

        // Or else the runtime would take these for other builds.
        let names = BTreeSet::from_iter(files.keys().map(|path| name(path)));
        for path in self
            .modules
            .into_iter()
            .filter(|own| names.contains(&name(own)))
        {
            files.entry(path).or_default();
        }
        // Copies of one file are one module.
        let mut modules: BTreeMap<Digest, (Module, BTreeMap<Site, Planned>)> = BTreeMap::new();
        for (path, sites) in files {
            let module = identify(&path)?;
            let (_, known) = modules
                .entry(module.sha256)
                .or_insert((module, BTreeMap::new()));
            if known.is_empty() {
                *known = sites;
            }
        }
        let modules = BTreeMap::from_iter(modules.into_values().map(|(mut module, sites)| {
            module.sites = sites.keys().cloned().collect();
            (module, sites)
        }));
        Ok(Draft {
            plan: Plan {
                modules: modules.keys().cloned().collect(),
            },
            sites: modules
                .into_values()
                .flat_map(BTreeMap::into_values)
                .collect(),
            left,
            limit,
        })
    }
}

fn site(mut candidate: Candidate, usage: &Usage) -> Site {
    let has_oram = usage.by_oram(&candidate).is_some();
    if let Cure::Sweep { objects } | Cure::Call { objects, .. } = &mut candidate.cure {
        objects.extend(candidate.objects.into_keys());
    }
    if let (Cure::Call { pad, .. }, Some([_, most @ ..=LONGEST_PAD])) =
        (&mut candidate.cure, usage.lengths)
    {
        *pad = most as u32;
    }
    let cure = match candidate.cure {
        Cure::Call {
            function,
            pointer,
            pad,
            objects,
        } if has_oram => Cure::Oram {
            function,
            pointer,
            pad,
            objects,
        },
        cure => cure,
    };
    Site {
        address: candidate.place.address,
        cure,
    }
}

fn name(path: &Path) -> String {
    Module::name_of(path.as_os_str().as_bytes())
}

fn identify(path: &Path) -> Result<Module> {
    let bytes = fs::read(path).map_err(|error| Error::file("read", path, error))?;
    Ok(Module {
        name: name(path),
        size: bytes.len() as u64,
        sha256: Digest(Sha256::digest(&bytes).into()),
        sites: BTreeSet::new(),
    })
}
