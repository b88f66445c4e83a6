//! Mapping, unmapping and changing areas. Ranges are whole pages of the program's own.

use alloc::{format, sync::Arc, vec::Vec};
use core::ops::Range;

use abi::{
    calls::Errno,
    launch::FileId,
    layout::{FAMILY, PAGE_SIZE, PROGRAM},
    trace::Tag,
};
use platform::{Access, Advice, Backing};

use crate::{
    Area, Backend, OnFork, Owner, Placement, Services, Space,
    area::{Content, FileSpan, MappedFile},
    backing, ensure, pages,
};

/// Smaller allocations are not worth a look at Linux's free memory.
const LARGE: u64 = 16 << 20;

#[derive(Clone, Copy, Default)]
pub struct NewMapping {
    pub access: Access,
    pub shared: bool,
    /// A descriptor and an offset.
    pub file: Option<(i32, u64)>,
    /// It is shared, and another process may have it too.
    pub exposed: bool,
    pub grows_down: bool,
}

impl NewMapping {
    /// Private memory that starts as zeros.
    pub fn zeros(access: Access) -> Self {
        Self {
            access,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub id: u32,
    pub key: u32,
    /// A process's id.
    pub creator: u32,
}

impl<P: Backend, R: Services<P>> Space<P, R> {
    /// Replaces what is in `range`.
    pub fn map(&mut self, range: Range<u64>, new: NewMapping) -> Result<(), R::Error> {
        let placement = if new.shared {
            Placement::Shared
        } else {
            self.private_placement()
        };
        let mut area = Area::new(new.access, placement, Owner::Program);
        (area.exposed, area.grows_down) = (new.exposed, new.grows_down);
        self.ensure_room(&range, &area)?;
        if let Some((fd, offset)) = new.file {
            let file = self.open_file(fd, offset, range.end - range.start, placement)?;
            if area.is_hidden() {
                area.content = Content::Unread;
            }
            area.file = Some(FileSpan {
                file,
                base: range.start,
            });
        }
        self.put_area(range, area, backing(placement, new.file))
    }

    /// Replaces what is in `range` with all of a System V segment.
    pub fn attach(
        &mut self,
        range: Range<u64>,
        access: Access,
        segment: Segment,
    ) -> Result<(), R::Error> {
        let Segment { id, key, creator } = segment;
        let (name, length) = (format!("/SYSV{key:08x} (deleted)"), range.end - range.start);
        let file = MappedFile {
            is_segment: true,
            ..MappedFile::new(
                FileId {
                    device: 0,
                    inode: id.into(),
                },
                name.into(),
                0,
                length,
            )
        };
        let area = Area {
            file: Some(FileSpan {
                file: Arc::new(file),
                base: range.start,
            }),
            exposed: true,
            ..Area::new(access, Placement::Shared, Owner::Program)
        };
        self.put_area(range, area, Backing::Segment { id, creator })
    }

    fn put_area(
        &mut self,
        range: Range<u64>,
        area: Area,
        backing: Backing,
    ) -> Result<(), R::Error> {
        self.unmap_hidden(&range)?;
        self.platform
            .create(range.clone(), area.real_access(), backing)?;
        self.forget(&range)?;
        self.pin(&range, &area);
        let [read, write, execute] = rights(area.access);
        let shared = (area.placement == Placement::Shared).into();
        let file = area.file.is_some().into();
        self.record(
            Tag::Map,
            &[range.start, range.end, read, write, execute, shared, file],
        );
        self.has_volatile |= area.is_volatile();
        self.areas.insert(range.clone(), area);
        self.outdate_views(&range);
        Ok(())
    }

    /// Maps [`FAMILY`].
    pub fn map_family(&mut self) -> Result<(), R::Error> {
        let area = Area::new(Access::WRITE, Placement::Shared, Owner::Table);
        (self.platform).create(FAMILY, area.access, backing(area.placement, None))?;
        self.areas.insert(FAMILY, area);
        self.claimed.insert(FAMILY);
        Ok(())
    }

    pub fn unmap(&mut self, range: Range<u64>) -> Result<(), R::Error> {
        self.zones.reopen();
        self.forget(&range)?;
        self.record(Tag::Unmap, &[range.start, range.end]);
        Ok(self.platform.release(range)?)
    }

    pub fn protect(&mut self, range: &Range<u64>, access: Access) -> Result<(), R::Error> {
        let opened: Vec<_> = self
            .pieces(range)
            .into_iter()
            .filter(|(_, area)| !area.access.allows(access))
            .collect();
        for (piece, area) in &opened {
            self.ensure_room(
                piece,
                &Area {
                    access,
                    ..area.clone()
                },
            )?;
        }
        self.change(range, |area| (area.access, area.watched) = (access, false))?;
        self.outdate_views(range);
        let [read, write, execute] = rights(access);
        self.record(
            Tag::Protect,
            &[range.start, range.end, read, write, execute],
        );
        for (piece, area) in opened {
            self.pin(&piece, &Area { access, ..area });
        }
        Ok(())
    }

    pub fn set_on_fork(&mut self, range: &Range<u64>, on_fork: OnFork) -> Result<(), R::Error> {
        let anonymous = |area: &Area| area.file.is_none() && area.placement != Placement::Shared;
        let wipeable = self
            .areas
            .overlapping(range)
            .all(|(_, area)| anonymous(area));
        ensure(on_fork != OnFork::Wipe || wipeable, Errno::EINVAL)?;
        self.change(range, |area| area.on_fork = on_fork)
    }

    pub fn seal(&mut self, range: &Range<u64>) -> Result<(), R::Error> {
        self.change(range, |area| area.is_sealed = true)
    }

    pub fn is_sealed(&self, range: &Range<u64>) -> bool {
        !range.is_empty()
            && self
                .areas
                .overlapping(range)
                .any(|(_, area)| area.is_sealed)
    }

    pub fn set_guard(&mut self, range: &Range<u64>, is_guard: bool) -> Result<(), R::Error> {
        self.change(range, |area| area.is_guard = is_guard)
    }

    /// For each page from `start` on, which are all mapped, whether it is in memory.
    pub fn residence(&mut self, start: u64, found: &mut [u8]) -> Result<(), R::Error> {
        let index = |address: u64| ((address - start) / PAGE_SIZE) as usize;
        found.fill(0);
        for (piece, area) in self.pieces(&(start..start + found.len() as u64 * PAGE_SIZE)) {
            if area.is_hidden() {
                (self.defence.resident(pages(&piece)))
                    .for_each(|page| found[index(page * PAGE_SIZE)] = 1);
            } else {
                (self.platform).residence(
                    piece.start,
                    &mut found[index(piece.start)..index(piece.end)],
                )?;
            }
        }
        Ok(())
    }

    /// Gives private pages their first contents again: zeros, or the file's.
    pub fn reset(&mut self, range: &Range<u64>) -> Result<(), R::Error> {
        self.record(Tag::Reset, &[range.start, range.end]);
        self.spoil(range);
        for (piece, area) in self.pieces(range) {
            if !area.is_hidden() {
                self.platform.advise(piece.clone(), Advice::Reset)?;
                self.pin(&piece, &area);
                self.fill_plain(&piece, &area)?;
                continue;
            }
            self.defence.discard(&mut self.platform, pages(&piece))?;
            if area.file.is_some() {
                self.areas.insert(
                    piece,
                    Area {
                        content: Content::Unread,
                        ..area
                    },
                );
            }
        }
        Ok(())
    }

    /// Applies `advice` to the parts of `range` that other processes share.
    pub fn advise_shared(&mut self, range: &Range<u64>, advice: Advice) -> Result<(), R::Error> {
        for (piece, area) in self.pieces(range) {
            if area.placement == Placement::Shared {
                self.platform.advise(piece, advice)?;
            }
        }
        Ok(())
    }

    /// Moves `from` to the free place `to`, which is no smaller, or grows it where it is.
    pub fn relocate(&mut self, from: Range<u64>, to: Range<u64>) -> Result<(), R::Error> {
        self.change(&from, |area| area.watched = false)?;
        self.outdate_views(&from);
        self.zones.reopen();
        let pieces = self.pieces(&from);
        let (_, last) = pieces.last().ok_or(Errno::EFAULT)?.clone();
        let alike = |area: &Area| {
            (area.access, area.placement) == (last.access, last.placement) && !area.is_guard
        };
        ensure(
            self.is_mapped(&from) && pieces.iter().all(|(_, area)| alike(area)),
            Errno::EFAULT,
        )?;
        let shift = to.start.wrapping_sub(from.start);
        let added = from.end.wrapping_add(shift)..to.end;
        self.ensure_room(&added, &last)?;
        if let Some(span) = &last.file
            && let Some(view) = span.file.view.get()
            && let length = to.end.wrapping_sub(shift).wrapping_sub(span.base)
            && length > view.length
        {
            let grown = self.platform.grow_view(view, length)?;
            span.file.view.set(Some(grown));
        }

        if !last.is_hidden() {
            self.platform.relocate(from.clone(), to.clone())?;
        } else if shift == 0 {
            self.platform.create(
                added.clone(),
                last.real_access(),
                backing(last.placement, None),
            )?;
        } else {
            self.platform.create(
                to.clone(),
                last.real_access(),
                backing(last.placement, None),
            )?;
            self.defence.unmap_range(&mut self.platform, pages(&from))?;
            self.defence
                .relocate(&mut self.platform, pages(&from), pages(&to).start)?;
            self.platform.release(from.clone())?;
        }

        self.record(Tag::Move, &[from.start, from.end, to.start, to.end]);
        let shifted = |mut area: Area| {
            area.file
                .iter_mut()
                .for_each(|span| span.base = span.base.wrapping_add(shift));
            area
        };
        self.areas.remove(from);
        for (piece, area) in pieces {
            self.areas.insert(
                piece.start.wrapping_add(shift)..piece.end.wrapping_add(shift),
                shifted(area),
            );
        }
        if !added.is_empty() {
            let unread = last.is_hidden() && last.file.is_some();
            let area = Area {
                content: if unread {
                    Content::Unread
                } else {
                    Content::Ready
                },
                ..shifted(last)
            };
            self.pin(&added, &area);
            self.areas.insert(added.clone(), area.clone());
            self.fill_plain(&added, &area)?;
            self.outdate_views(&added);
        }
        Ok(())
    }

    /// Takes every hidden page out of the page tables, as a fork needs.
    pub fn unmap_all_hidden(&mut self) -> Result<(), R::Error> {
        self.unmap_hidden(&PROGRAM)
    }

    /// The same, but for hot pages where the platform can keep them. That spares faults, which the
    /// host would see.
    pub fn unmap_most_hidden(&mut self, range: &Range<u64>) -> Result<(), R::Error> {
        if !self.platform.keeps_hot_pages() {
            return self.unmap_hidden(range);
        }
        if self.holds_hidden_pages(range) {
            (self.defence).unmap_resident(&mut self.platform, pages(range))?;
        }
        Ok(())
    }

    pub(crate) fn change(
        &mut self,
        range: &Range<u64>,
        change: impl Fn(&mut Area),
    ) -> Result<(), R::Error> {
        self.spoil(range);
        for (piece, mut area) in self.pieces(range) {
            let before = area.real_access();
            change(&mut area);
            if area.real_access() != before {
                match area.real_access().read {
                    true => self.unmap_most_hidden(&piece)?,
                    false => self.unmap_hidden(&piece)?,
                }
                self.platform.protect(piece.clone(), area.real_access())?;
            }
            self.areas.insert(piece, area);
        }
        Ok(())
    }

    fn holds_hidden_pages(&self, range: &Range<u64>) -> bool {
        self.areas
            .overlapping(range)
            .any(|(_, area)| area.is_hidden() && area.content == Content::Ready)
    }

    fn unmap_hidden(&mut self, range: &Range<u64>) -> Result<(), R::Error> {
        if self.holds_hidden_pages(range) {
            self.defence.unmap_range(&mut self.platform, pages(range))?;
        }
        Ok(())
    }

    /// Drops the areas in `range`, their hidden pages, and the files that nothing shows now.
    fn forget(&mut self, range: &Range<u64>) -> Result<(), R::Error> {
        if self.holds_hidden_pages(range) {
            self.defence.discard(&mut self.platform, pages(range))?;
        }
        self.spoil(range);
        self.areas.remove(range.clone());
        let mut closed_some = false;
        for file in self
            .files
            .extract_if(.., |file| Arc::strong_count(file) == 1)
        {
            file.view
                .replace(None)
                .inspect(|&view| self.platform.close_view(view));
            closed_some = true;
        }
        if closed_some {
            self.has_volatile = self.files.iter().any(|file| file.is_volatile.get());
        }
        Ok(())
    }

    fn open_file(
        &mut self,
        fd: i32,
        offset: u64,
        length: u64,
        placement: Placement,
    ) -> Result<Arc<MappedFile>, R::Error> {
        let open = R::identify(&mut self.platform, fd)?;
        let file = Arc::new(MappedFile::new(open.id, open.name, offset, length));
        file.stamp.set(Some(open.stamp));
        if placement == Placement::Shared {
            self.has_shared_files = true;
        } else if open.is_regular {
            let is_written = R::is_open_to_write(&mut self.platform, fd)?;
            (file.is_volatile).set(is_written || self.is_stored_to(open.id));
        }
        if placement == Placement::Hidden {
            (file.view).set(Some(self.platform.open_view(fd, offset, length)?));
        }
        self.files.push(file.clone());
        Ok(file)
    }

    fn pins(&self, area: &Area) -> bool {
        self.defence.pins_memory() && area.access.read && area.placement == Placement::Plain
    }

    /// Pinning more than Linux has free would only wake its out-of-memory killer.
    fn ensure_room(&mut self, range: &Range<u64>, area: &Area) -> Result<(), R::Error> {
        let length = range.end - range.start;
        if length < LARGE || !self.pins(area) {
            return Ok(());
        }
        let free = R::free_memory(&mut self.platform);
        let fits = free.is_none_or(|free| length < free / 10 * 9);
        Ok(ensure(fits, Errno::ENOMEM)?)
    }

    fn pin(&mut self, range: &Range<u64>, area: &Area) {
        if self.pins(area) {
            // A mapping may reach past the end of its file, where there is nothing to back.
            _ = self.platform.advise(
                range.clone(),
                Advice::Populate {
                    write: area.access.write,
                },
            );
        }
    }
}

/// As a trace says them.
fn rights(access: Access) -> [u64; 3] {
    [access.read, access.write, access.execute].map(u64::from)
}
