//! Page faults, and filling hidden memory.

use alloc::vec;
use core::ops::Range;

use abi::layout::{PAGE_SIZE, page_floor};
use platform::Access;

use crate::{
    Area, Backend, Owner, Services, Space,
    area::{Content, FileSpan},
    sums::Sums,
};

/// A file is copied in aligned chunks, so that a first touch shows the chunk and not the page.
const FILE_CHUNK: u64 = 16 << 20;
/// For a large program, where the fault that follows shows far less than this anyway. A small one
/// gets only what that fault maps.
const LARGE_FILE_CHUNK: u64 = 256 << 10;

/// Why a fault is the program's own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    Unmapped,
    Forbidden,
    PastEndOfFile,
}

impl<P: Backend, R: Services<P>> Space<P, R> {
    /// Makes a faulting access possible, or says why it is not.
    pub fn resolve(&mut self, address: u64, need: Access) -> Result<Option<Refusal>, R::Error> {
        // Plain memory is there then.
        if self.claim(&(address..address.saturating_add(1)))? && !self.defence.hides_pages() {
            return Ok(None);
        }
        let loaded = self.load_chunk(address)?;
        let Some((range, area)) = self.areas.get_key_value(&address) else {
            return match self.grow_to(address)? {
                // Plain memory is there now, and hidden memory faults once more.
                true => Ok(None),
                false => Ok(Some(Refusal::Unmapped)),
            };
        };
        let range = loaded.as_ref().unwrap_or(range);
        if area.is_guard && area.access.allows(need) {
            return Ok(Some(Refusal::Unmapped));
        }
        if !area.access.allows(need) {
            return Ok(Some(Refusal::Forbidden));
        }
        if need.write && area.watched {
            let page = page_floor(address)..page_floor(address) + PAGE_SIZE;
            if self.thaw(&page)? {
                return Ok(None);
            }
            self.change(&page, |area| area.watched = false)?;
            self.outdate_views(&page);
            self.written_code.push(page);
            return Ok(None);
        }
        match area.content {
            Content::Unread => {
                let chunk = match self.defence.shown_chunk() {
                    Some(pages) => {
                        let size = match self.defence.is_large() {
                            true => LARGE_FILE_CHUNK,
                            false => pages * PAGE_SIZE,
                        };
                        let start = address / size * size;
                        let chunk = start.max(range.start)..range.end.min(start + size);
                        self.platform.consult(chunk.clone());
                        chunk
                    }
                    None => {
                        let start = range.start + (address - range.start) / FILE_CHUNK * FILE_CHUNK;
                        start..range.end.min(start + FILE_CHUNK)
                    }
                };
                let end = self.read_file(chunk, area.clone())?;
                self.settle()?;
                if end <= address {
                    return Ok(Some(Refusal::PastEndOfFile));
                }
                self.resolve(address, need)
            }
            Content::Ready if area.is_hidden() => {
                let (page, pages) = (address / PAGE_SIZE, crate::pages(range));
                let (defence, platform) = (&mut self.defence, &mut self.platform);
                let may_be_blank = !need.write && area.owner == Owner::Program;
                let mapped = may_be_blank && defence.leave_blank(platform, page, pages.clone())?
                    || defence.page_in(platform, page, area.region(), pages)?;
                Ok((!mapped).then_some(Refusal::Forbidden))
            }
            // Plain memory that allows the access faults only where its file has ended.
            Content::Ready => Ok(Some(Refusal::PastEndOfFile)),
        }
    }

    /// Gives the address at which the file ends in `range`. What lies beyond stays unread, since
    /// the file may grow.
    fn read_file(&mut self, range: Range<u64>, area: Area) -> Result<u64, R::Error> {
        let Some(span) = &area.file else {
            return Ok(range.start);
        };
        if area.is_volatile() {
            self.flush(span.file.id)?;
        }
        let mut bytes = vec![0; PAGE_SIZE as usize];
        let mut end = range.start;
        while end < range.end && self.read_file_page(span, end, &mut bytes) {
            self.load_page(end, &area, &bytes)?;
            if span.file.copy.is_none() {
                let offset = end.wrapping_sub(span.base);
                span.file.sums.lock().insert(offset, Sums::of(&bytes));
            }
            end += PAGE_SIZE;
        }
        if end > range.start {
            let content = Content::Ready;
            self.areas
                .insert(range.start..end, Area { content, ..area });
        }
        Ok(end)
    }

    /// False past the end of the file.
    pub(crate) fn read_file_page(
        &mut self,
        span: &FileSpan,
        address: u64,
        page: &mut [u8],
    ) -> bool {
        if let Some(bytes) = span.copied(&(address..address + PAGE_SIZE)) {
            page[..bytes.len()].copy_from_slice(bytes);
            page[bytes.len()..].fill(0);
            return !bytes.is_empty();
        }
        let offset = address.wrapping_sub(span.base);
        (span.file.view.get()).is_some_and(|view| self.platform.read_view(view, offset, page))
    }

    /// Gives a hidden page that does not exist yet a whole page of contents.
    pub(crate) fn load_page(
        &mut self,
        address: u64,
        area: &Area,
        bytes: &[u8],
    ) -> Result<(), R::Error> {
        let frame = self
            .defence
            .load(&mut self.platform, address / PAGE_SIZE, area.region())?;
        (self.platform).fill(frame, |page| page.copy_from_slice(bytes));
        self.unsettled = true;
        Ok(())
    }
}
