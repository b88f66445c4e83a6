//! Executable segments of files, each rewritten whole.

use alloc::{boxed::Box, format, sync::Arc, vec::Vec};
use core::ops::Range;

use abi::{
    layout::{PAGE_SIZE, page_floor, table_entry},
    plan::file_name,
    trace::Tag,
};
use platform::{Bytes, Platform};
use rangemap::RangeSet;
use rewrite::{Change, Entrance, Image, Options, Origin, Team, rewrite_in_team};

use super::{Cache, Counts, cache::Segment, pinned, unit::Unit};
use crate::{
    error::Result,
    memory::Space,
    own::{Console, file},
    rules::Pinned,
};

/// A larger file is translated on demand.
const LARGEST_FILE: u64 = 2 << 30;
/// A smaller file is done before progress could be read.
const PROGRESS_FROM: usize = 3 << 20;
/// Bytes of rewritten code. A larger loader is a whole C library too.
const MOST_AHEAD: usize = 1 << 20;

pub struct Modules {
    pub cache: Option<Cache>,
    pub options: Options,
    /// That may rewrite.
    most_cores: usize,
    room: Range<u64>,
    /// Where the search for a place begins, so that code addresses differ between runs.
    random_start: u64,
    units: Vec<Arc<Unit>>,
}

impl Modules {
    pub fn new(
        cache: Option<Cache>,
        options: Options,
        room: Range<u64>,
        random: u64,
        most_cores: usize,
    ) -> Self {
        let random_start = room.start + page_floor(random % ((room.end - room.start) / 2));
        Self {
            cache,
            options,
            most_cores,
            room,
            random_start,
            units: Vec::new(),
        }
    }

    /// What is no ELF segment, or finds no room, is left to be translated on demand.
    pub fn add<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        console: &Console,
        counts: &mut Counts,
        (range, changes): (Range<u64>, &'static [Change]),
        (fd, offset): (i32, u64),
        pinned: Option<&Pinned>,
    ) -> Result<()> {
        let options = Options {
            changes,
            ..self.options
        };
        let (platform, cache) = (&mut space.platform, self.cache.as_ref());
        let bytes = match pinned {
            Some(file) => pinned::obtain(
                platform,
                console,
                counts,
                cache,
                options,
                (file, offset),
                self.most_cores,
            )?,
            None => self.obtain(platform, console, counts, (fd, offset), options)?,
        };
        bytes.map_or(Ok(()), |bytes| self.place(space, bytes, &range, Some(fd)))
    }

    /// Puts the image of the code in `range` to use. That code is from the file `fd`, if from any.
    pub fn place<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        bytes: Bytes,
        range: &Range<u64>,
        fd: Option<i32>,
    ) -> Result<()> {
        let Ok(image) = Image::parse((*bytes).as_ref()) else {
            return Ok(());
        };
        let bias = range.start.wrapping_sub(page_floor(image.source().start));
        let at = self.find_room(image.code_len(), |unit| &unit.code);
        let production_at = self.find_room(image.production_len(), |unit| &unit.production);
        let Some((at, production_at)) = at.zip(production_at) else {
            return Ok(());
        };
        let unit = Arc::new(Unit::new(bytes, bias, at, production_at)?);
        if unit.source.is_empty() || unit.source.end > range.end {
            return Ok(());
        }

        let table = table_pages(&unit);
        unit.check_place()?;
        space.clear(table.clone())?;
        space.install(unit.code.start.into()..unit.code.end.into(), unit.clone())?;
        space.install(table.clone(), unit.clone())?;
        if self.options.trace {
            if let Some(fd) = fd {
                let path = file::name(&mut space.platform, fd).unwrap_or_default();
                let words = [bias, unit.source.start, unit.source.end];
                space.record_with(&path, Tag::Module, &words);
            }
            unit.record(space)?;
            space.record(Tag::Clear, &[table.start, table.end]);
            for pages in [unit.production_pages(), table] {
                space.record(Tag::Install, &[pages.start, pages.end]);
            }
        }
        self.units.push(unit);
        Ok(())
    }

    pub fn remove<P: Platform>(&mut self, space: &mut Space<P>, range: &Range<u64>) -> Result<()> {
        for unit in self.units.extract_if(.., |unit| unit.overlaps(range)) {
            space.clear(table_pages(&unit))?;
            space.clear(unit.code.start.into()..unit.code.end.into())?;
            for pages in [table_pages(&unit), unit.production_pages()] {
                space.record(Tag::Clear, &[pages.start, pages.end]);
            }
        }
        Ok(())
    }

    pub fn load_ahead<P: Platform>(&self, space: &mut Space<P>, original: u64) -> Result<()> {
        let is_it = |unit: &&Arc<Unit>| unit.source.contains(&original);
        if let Some(unit) = self.units.iter().find(is_it)
            && unit.code.len() <= MOST_AHEAD
        {
            space.load_ahead(unit.code.start.into()..unit.code.end.into())?;
            space.load_ahead(table_pages(unit))?;
        }
        Ok(())
    }

    pub fn unit(&self, range: &Range<u64>) -> Option<&Unit> {
        let found = self.units.iter().find(|unit| unit.overlaps(range));
        found.map(Arc::as_ref)
    }

    pub fn covers(&self, range: &Range<u64>) -> bool {
        self.unit(range).is_some()
    }

    pub fn translated(&self, original: u64) -> Option<Entrance> {
        self.units.iter().find_map(|unit| unit.translated(original))
    }

    pub fn origin(&self, at: u32) -> Option<Origin> {
        self.units.iter().find_map(|unit| unit.origin(at))
    }

    fn find_room(&self, length: u32, place: fn(&Unit) -> &Range<u32>) -> Option<u32> {
        let length = u64::from(length);
        let used = self
            .units
            .iter()
            .map(|unit| place(unit))
            .filter(|code| !code.is_empty());
        let used: RangeSet<u64> = used
            .map(|code| code.start.into()..code.end.into())
            .collect();
        let first_fit =
            |within: &Range<u64>| used.gaps(within).find(|gap| gap.end - gap.start >= length);
        let gap =
            first_fit(&(self.random_start..self.room.end)).or_else(|| first_fit(&self.room))?;
        Some(gap.start as u32)
    }

    /// The segment's image, from the cache or from the rewriter.
    fn obtain(
        &self,
        platform: &mut impl Platform,
        console: &Console,
        counts: &mut Counts,
        (fd, offset): (i32, u64),
        options: Options,
    ) -> Result<Option<Bytes>> {
        let status = file::status(platform, fd)?;
        let (size, segment) = (
            status.size,
            Segment {
                fd,
                status,
                offset,
                options,
            },
        );
        if let Some(cache) = &self.cache
            && let Some(entry) = cache.find(platform, &segment)?
        {
            counts.modules_cached += 1;
            return Ok(Some(Box::new(entry)));
        }
        if size > LARGEST_FILE || file::read(platform, fd, 0, 4)? != object::elf::ELFMAG {
            return Ok(None);
        }
        let mut is_new = false;
        let mut rewrite = |platform: &mut _| {
            is_new = true;
            let elf = file::read(platform, fd, 0, size as usize)?;
            let image = rewrite_with_progress(platform, console, self.most_cores, &segment, &elf);
            Ok(image.map(|image| [elf, image]))
        };
        let image = match &self.cache {
            Some(cache) => cache.find_or_make(platform, console, &segment, rewrite)?,
            None => rewrite(platform)?.map(|[_, image]| Box::new(image) as Bytes),
        };
        counts.modules_rewritten += u64::from(image.is_some() && is_new);
        counts.modules_cached += u64::from(image.is_some() && !is_new);
        Ok(image)
    }
}

fn rewrite_with_progress<P: Platform>(
    platform: &mut P,
    console: &Console,
    most_cores: usize,
    &Segment {
        fd,
        offset,
        options,
        ..
    }: &Segment,
    elf: &[u8],
) -> Option<Vec<u8>> {
    let team: Team = &|job| P::in_team(most_cores, job);
    if elf.len() < PROGRESS_FROM || !console.shows_progress(platform) {
        return rewrite_in_team(team, elf, offset, options, &mut |_, _| ()).ok();
    }
    let name = file_name(&file::name(platform, fd).unwrap_or_default());
    let mut shown = None;
    let image = rewrite_in_team(team, elf, offset, options, &mut |done, total| {
        let percent = done.saturating_mul(100) / total.max(1);
        if shown.replace(percent) != Some(percent) {
            console.progress(
                platform,
                &format!("pageblind: rewriting {name:.50} {percent}%"),
            );
        }
    });
    console.progress(platform, "");
    image.ok()
}

/// The table has a page for each page of original code.
fn table_pages(unit: &Unit) -> Range<u64> {
    let [first, last] = [unit.source.start, unit.source.end - 1].map(page_floor);
    table_entry(first)..table_entry(last) + PAGE_SIZE
}
