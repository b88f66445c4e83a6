//! The model's side of a refill.

use abi::access_map::{self, ENTRIES};
use abi::layout::PAGE_SIZE;
use defence::{Reading, Tlb, Touch, Use};

use super::hardware::Hardware;
use crate::record::CONTEXT_BASE;

/// The page access map, as rewritten code would have written it. Empty until it does.
#[derive(Default)]
pub struct AccessMap(Vec<u64>);

impl AccessMap {
    pub fn note(&mut self, page: u64) {
        let address = page.wrapping_mul(PAGE_SIZE);
        self.0.resize(ENTRIES, 0);
        self.0[access_map::index(address)] = address;
    }
}

/// All that the defence needs for a refill.
pub struct Refiller<'a> {
    pub hardware: &'a mut Hardware,
    pub map: &'a mut AccessMap,
}

impl Tlb for Refiller<'_> {
    fn disturbed(&mut self) -> bool {
        self.hardware.is_stirred()
    }

    fn use_of(&self, page: u64) -> Option<Use> {
        let how = match self.hardware.tables.rights(page) {
            None => Use::Write,
            Some(rights) if !rights.access.read || rights.is_shared => return None,
            Some(rights) if rights.access.execute => Use::Execute,
            Some(rights) if rights.access.write => Use::Write,
            Some(_) => Use::Read,
        };
        self.hardware.is_mapped(page).then_some(how)
    }

    fn touch(&mut self, lists: [&[Touch]; 2]) -> Reading {
        let offsets = access_map::EXTENT
            .step_by(PAGE_SIZE as usize)
            .filter(|_| !self.map.0.is_empty());
        let page = |offset| (CONTEXT_BASE + u64::from(offset)) / PAGE_SIZE;
        let map = offsets.map(|offset| Touch::new(page(offset), Use::Write));
        let map: Vec<Touch> = map
            .filter(|touch| self.hardware.is_mapped(touch.page))
            .collect();
        self.hardware
            .refill_pass(&[&map, lists[0], lists[1]].concat())
    }

    fn access_map(&mut self) -> &mut [u64] {
        &mut self.map.0
    }
}
