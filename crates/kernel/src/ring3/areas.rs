//! What is mapped where. Ranges are whole pages of the program's own.

use alloc::{rc::Rc, vec::Vec};
use core::ops::Range;

use abi::{
    calls::{Errno, Sysno},
    layout::{PAGE_SIZE, PROGRAM, page_floor},
};
use defence::Use;
use platform::{Access, Advice, Backing};
use ring0::tlb;

use super::{lower::rights, pages::Pages, source::Source};
use crate::{
    memory::{
        frames, space,
        tables::{DIRTY, FORKED, FRAME, NO_EXECUTE, PRESENT, SEALED, WRITABLE},
    },
    proxy, task,
};

#[derive(Clone)]
pub enum Kind {
    Hidden,
    Zeros,
    /// `base` is the address of the source's first page.
    Mapped {
        source: Rc<Source>,
        base: u64,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub struct Area {
    pub access: Access,
    pub kind: Kind,
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Hidden, Self::Hidden) | (Self::Zeros, Self::Zeros) => true,
            (
                Self::Mapped { source, base },
                Self::Mapped {
                    source: to,
                    base: at,
                },
            ) => Rc::ptr_eq(source, to) && base == at,
            _ => false,
        }
    }
}

impl Eq for Kind {}

impl Area {
    pub fn is_shared(&self) -> bool {
        matches!(&self.kind, Kind::Mapped { source, .. } if source.object.is_some())
    }
}

fn programs(range: &Range<u64>) -> Result<(), Errno> {
    let inside = PROGRAM.start <= range.start && !range.is_empty() && range.end <= PROGRAM.end;
    inside.then_some(()).ok_or(Errno::EINVAL)
}

impl Pages {
    pub(super) fn create_area(
        &mut self,
        range: Range<u64>,
        access: Access,
        backing: Backing,
    ) -> Result<(), Errno> {
        programs(&range)?;
        let length = range.end - range.start;
        let kind = match backing {
            Backing::Hidden => Kind::Hidden,
            Backing::Plain {
                shared: false,
                file: None,
            } => Kind::Zeros,
            Backing::Plain { shared, file } => {
                // A private mapping reads the file, so that must have what shared ones wrote.
                if file.is_some() && !shared {
                    self.write_back(PROGRAM);
                }
                self.show(
                    Source::open(shared, file, length, access.write)?,
                    range.start,
                )
            }
            Backing::Segment { id, creator } => self.show(
                Source::attach(id, creator, length, access.write)?,
                range.start,
            ),
        };
        self.empty(&range);
        self.areas.insert(range, Area { access, kind });
        self.close_unused_sources();
        Ok(())
    }

    fn show(&mut self, source: Source, base: u64) -> Kind {
        let source = Rc::new(source);
        self.sources.push(source.clone());
        Kind::Mapped { source, base }
    }

    pub(super) fn protect_area(&mut self, range: Range<u64>, access: Access) -> Result<(), Errno> {
        for (piece, area) in self.pieces(&range) {
            match &area.kind {
                Kind::Hidden => {}
                Kind::Mapped { source, .. } if access.write && !source.may_write => {
                    return Err(Errno::EACCES);
                }
                _ => space::current().for_each(piece.clone(), |_, slot| {
                    if slot.get() & SEALED == 0 {
                        tlb::withdraw();
                        let entry = slot.get();
                        let held_back = u64::from(entry & FORKED != 0) * WRITABLE;
                        let bare = entry & !(PRESENT | WRITABLE | NO_EXECUTE);
                        slot.set(bare | rights(access) & !held_back);
                    }
                }),
            }
            self.areas.insert(piece, Area { access, ..area });
        }
        Ok(())
    }

    pub(super) fn release_area(&mut self, range: Range<u64>) -> Result<(), Errno> {
        programs(&range)?;
        self.empty(&range);
        self.areas.remove(range);
        self.close_unused_sources();
        Ok(())
    }

    pub(super) fn move_area(&mut self, from: Range<u64>, to: Range<u64>) -> Result<(), Errno> {
        programs(&from).and(programs(&to))?;
        let shift = to.start.wrapping_sub(from.start);
        let mut pieces = self.pieces(&from);
        let (last, area) = pieces.last_mut().ok_or(Errno::EFAULT)?;
        last.end = to.end.wrapping_sub(shift);
        if let Kind::Mapped { source, base } = &area.kind {
            source.grow(last.end.wrapping_sub(*base))?;
        }
        if shift != 0 {
            // A sealed page is bound to its place.
            space::current().for_each(from.clone(), |page, slot| {
                self.unseal(page, slot);
                let place = self.lower.slot(page.wrapping_add(shift));
                tlb::withdraw();
                place.set(slot.take());
            });
            self.areas.remove(from);
        }
        for (piece, mut area) in pieces {
            if let Kind::Mapped { base, .. } = &mut area.kind {
                *base = base.wrapping_add(shift);
            }
            let piece = piece.start.wrapping_add(shift)..piece.end.wrapping_add(shift);
            self.areas.insert(piece, area);
        }
        Ok(())
    }

    pub(super) fn advise_area(&mut self, range: Range<u64>, advice: Advice) -> Result<(), Errno> {
        let need = |write| if write { Access::WRITE } else { Access::READ };
        match advice {
            Advice::Populate { write } => return self.populate(range, need(write)),
            Advice::Reset => self.empty(&range),
            Advice::Reread => {
                self.reread(&range);
                proxy::with(|proxy| proxy.forget_fetched());
            }
            Advice::Remove => {
                self.populate(range.clone(), Access::WRITE)?;
                space::current().for_each(range, |_, slot| {
                    // SAFETY: a shared page's frame holds nothing but that page.
                    unsafe { frames::pointer(slot.get() & FRAME).write_bytes(0, 1) };
                    slot.set(slot.get() | DIRTY);
                });
            }
            Advice::Sync(flags) => {
                self.write_back(range.clone());
                for (piece, area) in self.pieces(&range) {
                    if let Kind::Mapped { source, base } = area.kind
                        && let Some(view) = source.view.get()
                    {
                        let start = view.handle.wrapping_add(piece.start.wrapping_sub(base));
                        let words = [start, piece.end - piece.start, flags.into()];
                        proxy::with(|proxy| proxy.plain(Sysno::msync, words))?;
                    }
                }
            }
            // Locks keep plaintext out of swap, and no page ever leaves in plaintext.
            Advice::Lock => _ = self.populate(range, Access::READ),
            Advice::Hint(_)
            | Advice::Charge(_)
            | Advice::Unlock
            | Advice::LockAll
            | Advice::UnlockAll => {}
        }
        Ok(())
    }

    /// Writes the shared pages that this process has changed to their files.
    pub(super) fn write_back(&mut self, range: Range<u64>) {
        for (piece, area) in self.areas.overlapping(&range) {
            let Kind::Mapped { source, base } = &area.kind else {
                continue;
            };
            let (Some(view), Some(_)) = (source.view.get(), source.object) else {
                continue;
            };
            space::current().for_each(overlap(piece, &range), |page, slot| {
                if slot.get() & DIRTY != 0 {
                    tlb::withdraw();
                    slot.set(slot.get() & !DIRTY);
                    // SAFETY: this process keeps the frame alive.
                    let copy = unsafe { (*frames::pointer(slot.get() & FRAME)).0 };
                    proxy::with(|proxy| proxy.write_view(view, page.wrapping_sub(*base), &copy));
                }
            });
        }
    }

    /// `range` need not be whole pages. Other bytes of a shared page may be newer than the file's.
    fn reread(&mut self, range: &Range<u64>) {
        for (piece, area) in self.pieces(range) {
            let Kind::Mapped { source, base } = &area.kind else {
                continue;
            };
            let pages = page_floor(piece.start)..piece.end.next_multiple_of(PAGE_SIZE);
            let (Some(view), Some(object)) = (source.view.get(), source.object) else {
                let is_past_end = |page: u64| {
                    let fetch = |view| {
                        proxy::with(|proxy| {
                            proxy.fetch_view(view, page.wrapping_sub(*base), PAGE_SIZE)
                        })
                    };
                    source.view.get().map(fetch) == Some(0)
                };
                space::current().for_each(pages, |page, slot| {
                    if slot.get() & (DIRTY | SEALED) == 0 || is_past_end(page) {
                        tlb::withdraw();
                        space::release(slot.take());
                    }
                });
                continue;
            };
            let shift = source.offset.wrapping_sub(*base);
            let offsets = pages.start.wrapping_add(shift)..pages.end.wrapping_add(shift);
            object.pages().for_each(offsets, |offset, slot| {
                // What lies past the file's end is zeros once it grows again.
                let (mut bytes, page) = ([0; PAGE_SIZE as usize], offset.wrapping_sub(shift));
                proxy::with(|proxy| proxy.read_view(view, page.wrapping_sub(*base), &mut bytes));
                let part = overlap(&piece, &(page..page + PAGE_SIZE));
                let part = (part.start - page) as usize..(part.end - page) as usize;
                // SAFETY: a shared page's frame holds nothing but that page.
                let frame = unsafe { &mut (*frames::pointer(slot.get() & FRAME)).0 };
                frame[part.clone()].copy_from_slice(&bytes[part]);
            });
        }
    }

    /// `None` for a page that a refill must not touch.
    pub(super) fn use_of_page(&self, page: u64) -> Option<Use> {
        let start = page.checked_mul(PAGE_SIZE)?;
        let area = self.areas.get(&start)?;
        match (area.access.read && !area.is_shared()).then_some(area.access)? {
            Access { execute: true, .. } => Some(Use::Execute),
            Access { write: true, .. } => Some(Use::Write),
            _ => Some(Use::Read),
        }
    }

    /// The areas in `range`, cut to it.
    pub(super) fn pieces(&self, range: &Range<u64>) -> Vec<(Range<u64>, Area)> {
        let cut = |(piece, area): (&Range<u64>, &Area)| (overlap(piece, range), area.clone());
        self.areas.overlapping(range).map(cut).collect()
    }

    fn populate(&mut self, range: Range<u64>, need: Access) -> Result<(), Errno> {
        let wanted = rights(need) & (PRESENT | WRITABLE);
        let mut pages = range.step_by(PAGE_SIZE as usize);
        let is_there = |page| space::current().entry(page) & wanted == wanted;
        let all = pages.all(|page| is_there(page) || self.mend(page, need));
        all.then_some(()).ok_or(Errno::EFAULT)
    }

    /// Drops the plain pages in `range`. The pager has unmapped the hidden ones.
    fn empty(&mut self, range: &Range<u64>) {
        self.write_back(range.clone());
        for (piece, area) in self.areas.overlapping(range) {
            if area.kind != Kind::Hidden {
                space::current().for_each(overlap(piece, range), |_, slot| {
                    tlb::withdraw();
                    space::release(slot.take());
                });
            }
        }
    }

    fn close_unused_sources(&mut self) {
        let is_unused = |source: &Rc<Source>| Rc::strong_count(source) == 1;
        while let Some(index) = self.sources.iter().position(is_unused) {
            let source = self.sources.swap_remove(index);
            source.close_view();
            if let Some(object) = source.object
                && self
                    .sources
                    .iter()
                    .all(|other| other.object != Some(object))
            {
                object.close(task::process());
            }
        }
    }
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}
