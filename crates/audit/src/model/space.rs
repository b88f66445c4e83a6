//! The program's address space, which asks of the defence what the shield's does.

use std::ops::Range;

use abi::layout::{CODE, PAGE_SIZE, TABLE};
use defence::{Defence, Error, Region, Use};
use rangemap::RangeMap;

use super::hardware::{Hardware, PAGES};
use crate::record::Rare;

/// Pages of a file that the shield copies at a first touch.
const FILE_CHUNK: u64 = (16 << 20) / PAGE_SIZE;
/// The shield patches a fragment into this many pages at most, and loads longer code.
const PATCH: u64 = 2;
/// The most pages of one area that the model pins. The rest are backed on demand.
const MOST_PINNED: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Area {
    shared: bool,
    file: bool,
    /// A file that hidden memory has no copy of yet.
    unread: bool,
    accessible: bool,
    writable: bool,
}

/// By page. Memory outside all areas counts as private and anonymous.
#[derive(Default)]
pub struct Areas(RangeMap<u64, Area>);

impl Areas {
    /// How a refill would touch `page`.
    pub fn use_of(&self, page: u64) -> Option<Use> {
        match self.0.get(&page) {
            _ if pages(&CODE).contains(&page) => Some(Use::Execute),
            _ if pages(&TABLE).contains(&page) => Some(Use::Read),
            Some(area) if area.shared || !area.accessible => None,
            Some(area) if !area.writable => Some(Use::Read),
            _ => Some(Use::Write),
        }
    }

    /// The area around `page`.
    fn around(&self, page: u64) -> Range<u64> {
        let own = [CODE, TABLE]
            .map(|range| pages(&range))
            .into_iter()
            .find(|own| own.contains(&page));
        own.or_else(|| Some(self.0.get_key_value(&page)?.0.clone()))
            .unwrap_or(page..page + 1)
    }
}

pub struct Space {
    pub defence: Option<Defence>,
    pub areas: Areas,
}

impl Space {
    pub fn new(defence: Option<Defence>) -> Self {
        Self {
            defence,
            areas: Areas::default(),
        }
    }

    /// Serves a fault on `page`.
    pub fn resolve(&mut self, m: &mut Hardware, page: u64) -> Result<(), Error> {
        let found = self.areas.0.get_key_value(&page);
        let found = found.map(|(range, area)| (range.clone(), *area));
        let shared = found.as_ref().is_some_and(|(_, area)| area.shared);
        let Some(pager) = pager(&mut self.defence).filter(|_| !shared) else {
            m.clock.excuse();
            m.back(page);
            return Ok(());
        };
        if let Some((range, mut area)) = found.filter(|(_, area)| area.unread) {
            let start = range.start + (page - range.start) / FILE_CHUNK * FILE_CHUNK;
            let chunk = start..range.end.min(start + FILE_CHUNK);
            load(pager, m, chunk.clone())?;
            pager.settle(m)?;
            area.unread = false;
            self.areas.0.insert(chunk, area);
        }
        pager
            .page_in(m, page, region(page), self.areas.around(page))
            .map(drop)
    }

    /// Moves freshly loaded pages, as the shield does before the program goes on.
    pub fn settle(&mut self, m: &mut Hardware) -> Result<(), Error> {
        pager(&mut self.defence).map_or(Ok(()), |pager| pager.settle(m))
    }

    /// Follows a change to the address space.
    pub fn apply(&mut self, m: &mut Hardware, change: &Rare) -> Result<(), Error> {
        match *change {
            Rare::Map {
                ref range,
                writable,
                accessible,
                shared,
                file,
            } => {
                let area = Area {
                    shared,
                    file,
                    unread: file,
                    accessible,
                    writable,
                };
                self.forget(m, pages(range))?;
                self.insert(m, pages(range), area);
            }
            Rare::Protect {
                ref range,
                writable,
                accessible,
            } => {
                for (piece, mut area) in self.pieces(pages(range)) {
                    if (area.writable, area.accessible) != (writable, accessible) {
                        if let Some(pager) = pager(&mut self.defence) {
                            pager.unmap_range(m, piece.clone())?;
                        }
                        (area.writable, area.accessible) = (writable, accessible);
                        self.insert(m, piece, area);
                    }
                }
            }
            Rare::Unmap(ref range) => self.forget(m, pages(range))?,
            Rare::Reset(ref range) => {
                let pieces = self.pieces(pages(range));
                self.forget(m, pages(range))?;
                for (piece, area) in pieces {
                    let unread = area.file;
                    self.insert(m, piece, Area { unread, ..area });
                }
            }
            Rare::Move { ref from, ref to } => self.relocate(m, pages(from), pages(to))?,
            Rare::Install(ref range) => self.install(m, pages(range))?,
            Rare::Exec => self.forget(m, 0..PAGES)?,
            Rare::Fork => {
                if let Some(pager) = pager(&mut self.defence) {
                    pager.unmap_range(m, 0..PAGES)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn install(&mut self, m: &mut Hardware, pages: Range<u64>) -> Result<(), Error> {
        if self.defence.is_none() {
            return Ok(());
        }
        match pager(&mut self.defence) {
            None => pages.for_each(|page| m.back(page)),
            Some(pager) if pages.end - pages.start > PATCH => {
                pager.discard(m, pages.clone())?;
                load(pager, m, pages)?;
            }
            Some(pager) => {
                for page in pages {
                    let frame = pager.open(m, page, region(page))?;
                    m.write(frame);
                }
            }
        }
        Ok(())
    }

    fn relocate(
        &mut self,
        m: &mut Hardware,
        from: Range<u64>,
        to: Range<u64>,
    ) -> Result<(), Error> {
        let pieces = self.pieces(from.clone());
        let moved = |page| page - from.start + to.start;
        if from.start != to.start && !from.is_empty() {
            self.forget(m, to.clone())?;
            if let Some(pager) = pager(&mut self.defence) {
                pager.relocate(m, from.clone(), to.start)?;
            }
            m.release(from.clone());
            self.areas.0.remove(from.clone());
        }
        if let Some(&(_, last)) = pieces.last() {
            let unread = last.file;
            self.insert(m, moved(from.end)..to.end, Area { unread, ..last });
        }
        for (piece, area) in pieces {
            self.insert(m, moved(piece.start)..moved(piece.end), area);
        }
        Ok(())
    }

    fn insert(&mut self, m: &mut Hardware, pages: Range<u64>, area: Area) {
        if pages.is_empty() {
            return;
        }
        let pins = self.defence.as_ref().is_some_and(Defence::pins_memory);
        if pins && area.accessible && !area.shared {
            let pinned = pages.clone().take(MOST_PINNED);
            pinned.for_each(|page| m.back(page));
        }
        self.areas.0.insert(pages, area);
    }

    fn forget(&mut self, m: &mut Hardware, pages: Range<u64>) -> Result<(), Error> {
        if pages.is_empty() {
            return Ok(());
        }
        if let Some(pager) = pager(&mut self.defence) {
            pager.discard(m, pages.clone())?;
        }
        m.release(pages.clone());
        self.areas.0.remove(pages);
        Ok(())
    }

    /// The areas in `pages`, cut to them.
    fn pieces(&self, pages: Range<u64>) -> Vec<(Range<u64>, Area)> {
        let cut = |piece: &Range<u64>| piece.start.max(pages.start)..piece.end.min(pages.end);
        let found = self.areas.0.overlapping(&pages);
        found.map(|(piece, area)| (cut(piece), *area)).collect()
    }
}

/// The defence, if private memory goes through its pager.
fn pager(defence: &mut Option<Defence>) -> Option<&mut Defence> {
    defence.as_mut().filter(|defence| defence.hides_pages())
}

fn load(pager: &mut Defence, m: &mut Hardware, pages: Range<u64>) -> Result<(), Error> {
    for page in pages {
        let frame = pager.load(m, page, region(page))?;
        m.write(frame);
    }
    Ok(())
}

fn region(page: u64) -> Region {
    if CODE.contains(&(page * PAGE_SIZE)) {
        Region::Code
    } else {
        Region::Data
    }
}

fn pages(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE_SIZE..range.end.div_ceil(PAGE_SIZE)
}
