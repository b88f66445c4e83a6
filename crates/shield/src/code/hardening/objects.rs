//! Finding the objects that a plan's detours sweep.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use abi::{
    layout::{PAGE_SIZE, page_ceil, page_floor},
    plan::{Cure, Object, file_name},
};
use detour::routines::{self, Stop, register};
use platform::{Platform, Trap};
use rangemap::RangeSet;

use super::{Hardening, Place};
use crate::{error::Result, memory::Space, random::Random};

impl Hardening {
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

fn whole_pages(range: Range<u64>) -> Range<u64> {
    page_floor(range.start)..page_ceil(range.end).unwrap_or(0)
}
