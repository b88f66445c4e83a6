//! Keeping mappings in step with their file, and with each other.

use alloc::{collections::BTreeMap, sync::Arc, vec, vec::Vec};
use core::ops::Range;

use abi::{
    launch::FileId,
    layout::{PAGE_SIZE, PROGRAM, page_floor},
    trace::Tag,
};
use linux_raw_sys::general::MS_ASYNC;
use platform::Advice;

use crate::{
    Area, Backend, Placement, Services, Space,
    area::{Content, FileSpan},
    pages,
    sums::Sums,
};

pub const WHOLE_FILE: Range<u64> = 0..u64::MAX;

impl<P: Backend, R: Services<P>> Space<P, R> {
    #[inline]
    pub fn shows(&self, id: FileId) -> bool {
        self.files.iter().any(|file| file.id == id)
    }

    /// Natively nobody can write a running program's file. Here one can, so what is read stays.
    pub fn stop_following(&mut self, address: u64) {
        let span = self.area(address).and_then(|area| area.file.as_ref());
        span.inspect(|span| span.file.stamp.set(None));
    }

    /// Has the private mappings of Linux's files in `range` compared with those.
    pub fn make_volatile(&mut self, range: &Range<u64>) {
        for (_, area) in self.pieces(range) {
            if let Some(span) = area.file.filter(|_| area.placement != Placement::Shared)
                && span.file.stamp.get().is_some()
            {
                span.file.is_volatile.set(true);
                self.has_volatile = true;
            }
        }
    }

    /// This process has changed `bytes` of a file through a descriptor.
    pub fn follow(&mut self, id: FileId, bytes: Range<u64>) -> Result<(), R::Error> {
        for (range, area) in self.showing(id, &bytes) {
            self.outdate(&range, &area);
            self.reread(range, &area)?;
        }
        Ok(())
    }

    /// Follows each file whose name tells of a change.
    pub fn follow_by_name(&mut self) -> Result<(), R::Error> {
        let mut stamps = BTreeMap::new();
        for mapped in self.files.clone() {
            let key = (mapped.id.device, mapped.id.inode);
            if !stamps.contains_key(&key) && mapped.name.starts_with(b"/") {
                let stamp = R::stamp(&mut self.platform, &mapped.name, mapped.id)?;
                stamps.insert(key, stamp);
            }
            if let Some(&Some(stamp)) = stamps.get(&key)
                && mapped.stamp.get().is_some()
                && mapped.stamp.replace(Some(stamp)) != Some(stamp)
            {
                self.flush(mapped.id)?;
                for (range, area) in self.showing(mapped.id, &WHOLE_FILE) {
                    let is_own = |span: &FileSpan| Arc::ptr_eq(&span.file, &mapped);
                    if area.placement != Placement::Shared && area.file.as_ref().is_some_and(is_own)
                    {
                        self.outdate(&range, &area);
                        self.reread(range, &area)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The pages that [`Self::follow_volatile`] would look at in all memory.
    pub fn volatile_pages(&self) -> usize {
        let volatile = self.files.iter().filter(|file| file.is_volatile.get());
        let pages = volatile.map(|file| match file.view.get() {
            Some(_) => file.sums.lock().len(),
            None if P::SHARES_FILES => 0,
            None => (file.length / PAGE_SIZE) as usize,
        });
        pages.sum()
    }

    /// Compares the private mappings in `range` with their files, if those are likely to change.
    pub fn follow_volatile(&mut self, range: &Range<u64>) -> Result<(), R::Error> {
        for (piece, area) in self.pieces(range) {
            if let Some(span) = area.file.as_ref().filter(|_| area.is_volatile()) {
                self.flush(span.file.id)?;
                self.reread(piece, &area)?;
            }
        }
        Ok(())
    }

    /// Gives a file what was stored through its shared mappings, where it does not have that.
    pub fn flush(&mut self, id: FileId) -> Result<(), R::Error> {
        if !P::SHARES_FILES {
            for (range, area) in self.showing(id, &WHOLE_FILE) {
                if area.placement == Placement::Shared {
                    self.platform.advise(range, Advice::Sync(MS_ASYNC))?;
                }
            }
        }
        Ok(())
    }

    /// Another process gets a file, or else all shared memory.
    pub fn expose(&mut self, id: Option<FileId>) {
        let is_meant = |area: &Area| {
            let shown = area.file.as_ref().map(|span| span.file.id);
            area.placement == Placement::Shared && !area.exposed && (id.is_none() || id == shown)
        };
        let meant = self.areas().filter(|(_, area)| is_meant(area));
        for (range, area) in Vec::from_iter(meant.map(|(at, area)| (at.clone(), area.clone()))) {
            self.outdate(&range, &area);
            let exposed = true;
            self.areas.insert(range, Area { exposed, ..area });
        }
    }

    /// Has the first write to each page of `range` reported, through whichever mapping it comes.
    pub fn watch(&mut self, range: &Range<u64>) -> Result<(), R::Error> {
        self.record(Tag::Watch, &[range.start, range.end]);
        let views = self.views_of(range).into_iter();
        let shared = views.filter(|(_, area)| area.placement == Placement::Shared);
        for range in shared.map(|(range, _)| range).chain([range.clone()]) {
            self.change(&range, |area| area.watched = area.access.write)?;
        }
        Ok(())
    }

    /// What is shared in `range` may now be written unseen, under the code of its other views.
    pub fn outdate_views(&mut self, range: &Range<u64>) {
        for (piece, area) in self.pieces(range) {
            if area.placement == Placement::Shared && area.access.write {
                for (view, area) in self.views_of(&piece) {
                    self.make_volatile(&view);
                    self.outdate(&view, &area);
                }
            }
        }
    }

    /// Whether a store through some mapping can change a file.
    pub(crate) fn is_stored_to(&self, id: FileId) -> bool {
        let stores = |area: &Area| area.placement == Placement::Shared && area.access.write;
        self.shows(id) && (self.showing(id, &WHOLE_FILE).iter()).any(|(_, area)| stores(area))
    }

    fn outdate(&mut self, range: &Range<u64>, area: &Area) {
        self.spoil(range);
        if area.access.execute {
            self.written_code.push(whole_pages(range));
        }
    }

    /// All that shows the same parts of files as `range` does, where stores could change those.
    fn views_of(&self, range: &Range<u64>) -> Vec<(Range<u64>, Area)> {
        let mut views = Vec::new();
        for (piece, area) in self.pieces(range) {
            let may_change = area.placement == Placement::Shared || area.is_volatile();
            if let Some(span) = area.file.filter(|_| may_change) {
                views.extend(self.showing(span.file.id, &span.bytes(&piece)));
            }
        }
        views
    }

    /// The addresses that show `bytes` of one of Linux's files.
    fn showing(&self, id: FileId, bytes: &Range<u64>) -> Vec<(Range<u64>, Area)> {
        let part = |(range, area): (&Range<u64>, &Area)| {
            let span = area.file.as_ref()?;
            (span.file.id == id && span.file.stamp.get().is_some()).then_some(())?;
            let shown = span.bytes(range);
            let (start, end) = (shown.start.max(bytes.start), shown.end.min(bytes.end));
            let address = |offset: u64| range.start + (offset - shown.start);
            (start < end).then(|| (address(start)..address(end), area.clone()))
        };
        self.areas.overlapping(&PROGRAM).filter_map(part).collect()
    }

    fn reread(&mut self, range: Range<u64>, area: &Area) -> Result<(), R::Error> {
        match &area.file {
            Some(span) if area.is_hidden() && area.content == Content::Ready => {
                self.reread_hidden(whole_pages(&range), area, span)
            }
            _ if area.is_hidden() || P::SHARES_FILES => Ok(()),
            _ => Ok(self.platform.advise(range, Advice::Reread)?),
        }
    }

    fn reread_hidden(
        &mut self,
        range: Range<u64>,
        area: &Area,
        span: &FileSpan,
    ) -> Result<(), R::Error> {
        let mut bytes = vec![0; PAGE_SIZE as usize];
        for address in range.clone().step_by(PAGE_SIZE as usize) {
            if !self.read_file_page(span, address, &mut bytes) {
                // A file's end takes even the pages that the program has written.
                let gone = address..range.end;
                self.record(Tag::Reset, &[gone.start, gone.end]);
                self.defence.discard(&mut self.platform, pages(&gone))?;
                self.outdate(&gone, area);
                return self.change(&gone, |area| area.content = Content::Unread);
            }
            let (offset, fresh) = (address.wrapping_sub(span.base), Sums::of(&bytes));
            let old = span.file.sums.lock().get(&offset).copied();
            if let Some(old) = old.filter(|old| old.file != fresh.file) {
                let page = address / PAGE_SIZE;
                let frame = self.defence.open(&mut self.platform, page, area.region())?;
                let mut sums = old;
                (self.platform).fill(frame, |page| sums = old.update(page, &bytes));
                span.file.sums.lock().insert(offset, sums);
                self.unsettled = true;
                self.outdate(&(address..address + PAGE_SIZE), area);
            }
        }
        Ok(())
    }
}

fn whole_pages(range: &Range<u64>) -> Range<u64> {
    page_floor(range.start)..range.end.next_multiple_of(PAGE_SIZE)
}
