//! Maps a plan's detours, and has them rewritten as a module is.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use abi::layout::PAGE_SIZE;
use detour::pages::{self, Page};
use platform::{Access, Platform};
use space::NewMapping;

use super::{Cache, modules::Modules};
use crate::{error::Result, memory::Space, own::Console};

pub struct Detours<'a, P> {
    pub space: &'a mut Space<P>,
    pub modules: &'a mut Modules,
    pub console: &'a Console,
    /// A manifest takes nothing from the cache that it has not pinned.
    pub trusts_cache: bool,
}

/// Before any module can take their place.
pub fn reserve<P: Platform>(space: &mut Space<P>) -> Result<()> {
    space.map(detour::AREA, NewMapping::zeros(Access::NONE))?;
    space.map(detour::RECORDS, NewMapping::zeros(Access::WRITE))?;
    space.seal(&detour::AREA)
}

impl<P: Platform> Detours<'_, P> {
    /// Fills `range` with what `build` makes, for a module with this `bias`. The cache knows that by
    /// `name`, which spares a start the decoder's tables: they take longer than all the rest.
    pub fn add(
        &mut self,
        range: Range<u64>,
        (name, bias): (&[u8], u64),
        build: impl FnOnce(&mut Space<P>) -> Result<Vec<Page>>,
    ) -> Result<()> {
        let (options, size) = (self.modules.options, (range.end - range.start) as usize);
        let cache = self.modules.cache.as_ref().filter(|_| self.trusts_cache);
        let key = Cache::name(name, range.start, options);
        let kept = cache.map_or(Ok(None), |cache| {
            cache.recall(&mut self.space.platform, key)
        })?;
        let mut code = match kept.filter(|kept| kept.len() >= size) {
            Some(kept) => kept,
            None => {
                let pages = build(self.space)?;
                let elf = pages::as_elf(range.start, &pages);
                // Without an image they are translated on demand.
                let image = rewrite::rewrite_segment(&elf, pages::OFFSET, options, &mut |_, _| ());
                let both = [pages.as_flattened(), &image.unwrap_or_default()].concat();
                if let Some(cache) = cache {
                    cache.keep(&mut self.space.platform, self.console, key, &both)?;
                }
                both
            }
        };
        let image = code.split_off(size);
        pages::link(code.as_chunks_mut::<{ PAGE_SIZE as usize }>().0, bias);
        self.space
            .map(range.clone(), NewMapping::zeros(Access::WRITE))?;
        self.space.write(range.start, &code)?;
        self.space.protect(&range, Access::EXECUTE)?;
        self.space.seal(&range)?;
        // An earlier load of the module had other exits, and the same code.
        match self.modules.covers(&range) {
            true => Ok(()),
            false => self
                .modules
                .place(self.space, Box::new(image), &range, None),
        }
    }
}
