//! Gives addresses of a run the names that its developer knows.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{
    atlas::Origin,
    program::{Context, Program},
    site::Reach,
};
use crate::report::{Frame, Home, Object, Place};

/// Stands for a module in the routines of a plan's detours.
const SWEEPS: &str = "(sweeps)";
/// What differs inside these is the doing of whoever called them.
const RUNTIME: [&str; 8] = [
    SWEEPS,
    "libc",
    "libm",
    "libpthread",
    "libstdc++",
    "libgcc_s",
    "ld-linux-x86-64",
    "ld-musl-x86_64",
];
/// Where modules and sources lie that are someone else's.
const SYSTEM_ROOTS: [&str; 7] = [
    "/lib",
    "/bin/",
    "/usr/lib",
    "/usr/bin/",
    "/usr/sbin/",
    "/usr/include/",
    "/rustc/",
];
const PACKAGE_FOLDERS: [&str; 5] = [
    "/site-packages/",
    "/dist-packages/",
    "/.cargo/",
    "/pkg/mod/",
    "/node_modules/",
];
/// The user's own code is a script of these, wherever they are installed.
const INTERPRETERS: [&str; 4] = ["python", "perl", "ruby", "node"];
/// Callers that a stack lists, and that are searched for the user's own.
const LISTED_CALLS: usize = 24;
const SEARCHED_CALLS: usize = 256;

pub struct Named {
    pub place: Place,
    /// Where its function starts in the file.
    pub function: u64,
    /// How far it is from being the user's own code.
    distance: u8,
}

pub struct Names<'a> {
    program: &'a Program,
    places: FxHashMap<u64, Rc<Named>>,
    frames: FxHashMap<u64, Vec<Frame>>,
    own_callers: FxHashMap<Context, Option<Rc<Named>>>,
}

impl<'a> Names<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self {
            program,
            places: FxHashMap::default(),
            frames: FxHashMap::default(),
            own_callers: FxHashMap::default(),
        }
    }

    pub fn of(&mut self, address: u64) -> Rc<Named> {
        let name = || {
            let (place, function) = locate(self.program, address);
            let distance = distance(&place);
            Rc::new(Named {
                place,
                function,
                distance,
            })
        };
        self.places.entry(address).or_insert_with(name).clone()
    }

    pub fn callers(&mut self, context: Context) -> impl Iterator<Item = Rc<Named>> {
        self.program.callers(context).map(|call| self.of(call))
    }

    /// The nearest caller that is the user's own, unless `at` is so itself. In someone else's
    /// program, that is the nearest outside the C runtime.
    pub fn own_caller(&mut self, at: &Named, context: Context) -> Option<Rc<Named>> {
        self.nearest_own(context)
            .filter(|own| own.distance < at.distance)
    }

    /// Innermost first. It goes at least as far as the user's own caller.
    pub fn stack(&mut self, address: u64, context: Context) -> Vec<Frame> {
        let own = self.nearest_own(context);
        let is_own = |named: Rc<Named>| own.as_ref().is_some_and(|own| Rc::ptr_eq(own, &named));
        let depth = self.callers(context).position(is_own).unwrap_or(0);
        let calls = self
            .program
            .callers(context)
            .take(LISTED_CALLS.max(depth + 1));
        let addresses = [address].into_iter().chain(calls);
        addresses.flat_map(|address| self.frames(address)).collect()
    }

    /// The object that holds the first address of `reaches[0]`, and what all of them touch of it.
    pub fn object(&mut self, reaches: &[&Reach]) -> Option<Object> {
        let Reach { first, region, .. } = reaches.first()?;
        let module = self
            .program
            .module_with_data(*first)
            .filter(|module| match &region.origin {
                Origin::File(path, _) => *path == module.path,
                origin => *origin != Origin::Heap,
            });
        let (home, range, has_size) = match (module, &region.origin) {
            (Some(module), _) => {
                let (name, range) = module.binary().object(first.wrapping_sub(module.bias))?;
                let home = Home::Module {
                    module: module.path.display().to_string(),
                    name,
                    address: range.start,
                };
                let placed = |address: u64| address.wrapping_add(module.bias);
                (home, placed(range.start)..placed(range.end), true)
            }
            (None, origin) => {
                let home = match origin {
                    Origin::Start => Home::Stack,
                    Origin::Heap => Home::Heap,
                    Origin::File(path, offset) => Home::File {
                        path: path.display().to_string(),
                        offset: *offset,
                    },
                    Origin::Mapped(context) => Home::Mapping {
                        made_by: self.nearest_own(*context).map(|own| own.place.clone()),
                    },
                };
                (home, region.range.clone(), *origin != Origin::Start)
            }
        };
        let ends = reaches
            .iter()
            .flat_map(|reach| reach.pages.values().flatten());
        let mut touched = Vec::from_iter(ends.copied().filter(|address| range.contains(address)));
        touched.push(*first);
        touched.sort_unstable();
        Some(Object {
            home,
            size: has_size.then_some(range.end - range.start),
            pages: touched.chunk_by(|a, b| a >> 12 == b >> 12).count(),
            span: touched[touched.len() - 1] - touched[0] + 1,
        })
    }

    pub fn nearest_own(&mut self, context: Context) -> Option<Rc<Named>> {
        if let Some(known) = self.own_callers.get(&context) {
            return known.clone();
        }
        let callers = self.callers(context).take(SEARCHED_CALLS);
        let own = callers.min_by_key(|caller| caller.distance);
        self.own_callers.insert(context, own.clone());
        own
    }

    fn frames(&mut self, address: u64) -> Vec<Frame> {
        let (outer, program) = (self.of(address), self.program);
        let name = || {
            let module = program.module(program.planned_site(address).unwrap_or(address));
            let lines = module.map(|module| module.binary().frames(outer.place.address));
            let mut lines = lines.unwrap_or_default();
            let frame = |mut place: Place, line: Option<(String, u32)>, inlined| {
                (place.file, place.line) = line.unzip();
                Frame { place, inlined }
            };
            let last = frame(
                outer.place.clone(),
                lines.pop().and_then(|last| last.1),
                false,
            );
            let inlined = lines.into_iter().map(|(symbol, line)| {
                let place = Place {
                    symbol,
                    offset: None,
                    ..outer.place.clone()
                };
                frame(place, line, true)
            });
            inlined.chain([last]).collect()
        };
        self.frames.entry(address).or_insert_with(name).clone()
    }
}

fn locate(program: &Program, address: u64) -> (Place, u64) {
    let address = program.planned_site(address).unwrap_or(address);
    let Some(module) = program.module(address) else {
        let (module, start) = match detour::AREA.contains(&address) {
            true => (SWEEPS, detour::routines::START),
            false => ("generated code", 0),
        };
        let place = Place {
            module: module.into(),
            address: address.wrapping_sub(start),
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
    let function = start.or_else(|| Some(binary.function(address)?.start));
    (place, function.unwrap_or(address))
}

fn distance(place: &Place) -> u8 {
    let is_foreign = |path: &str| {
        SYSTEM_ROOTS.iter().any(|root| path.starts_with(root))
            || PACKAGE_FOLDERS.iter().any(|folder| path.contains(folder))
    };
    let is_standard = |name: &String| {
        ["std::", "core::", "_start"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    match &place.file {
        _ if is_runtime(place) => 3,
        _ if is_foreign(&place.module) || !place.module.starts_with('/') => 2,
        _ if is_interpreter(place) => 2,
        Some(file) if is_foreign(file) => 2,
        Some(_) => 0,
        None if place.short_symbol().as_ref().is_some_and(is_standard) => 2,
        None => 1,
    }
}

fn is_interpreter(place: &Place) -> bool {
    let name = stem(place).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    INTERPRETERS.contains(&name.strip_prefix("lib").unwrap_or(name))
        || place.module.contains("/lib-dynload/")
}

/// The module's name without its version.
pub fn stem(place: &Place) -> &str {
    let name = place.module_name();
    name.split(".so").next().unwrap_or(name)
}

pub fn is_runtime(place: &Place) -> bool {
    RUNTIME.contains(&stem(place))
}
