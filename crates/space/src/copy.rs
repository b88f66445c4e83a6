//! Mapping a copy of a file that the runtime holds, where the host cannot change it.

use alloc::{sync::Arc, vec::Vec};
use core::ops::Range;

use abi::{calls::Errno, launch::FileId, layout::PAGE_SIZE};
use platform::Access;

use crate::{
    Area, Backend, NewMapping, Services, Space,
    area::{Content, FileSpan, MappedFile},
};

pub struct FileCopy {
    pub id: FileId,
    pub name: Vec<u8>,
    /// Whether `bytes` reach the end of the file.
    pub is_whole: bool,
    pub bytes: Vec<u8>,
}

impl FileCopy {
    /// As much of `length` bytes from `offset` as there is.
    pub fn part(&self, offset: u64, length: u64) -> &[u8] {
        let rest = self.bytes.get(offset as usize..).unwrap_or_default();
        &rest[..rest.len().min(length as usize)]
    }
}

impl FileSpan {
    /// What a copy has for the addresses of `range`.
    pub(crate) fn copied(&self, range: &Range<u64>) -> Option<&[u8]> {
        let copy = self.file.copy.as_ref()?;
        Some(copy.part(self.bytes(range).start, range.end - range.start))
    }
}

impl<P: Backend, R: Services<P>> Space<P, R> {
    /// A private mapping of `copy` from `offset`, in the place of what is in `range`.
    pub fn map_copy(
        &mut self,
        range: Range<u64>,
        access: Access,
        copy: &Arc<FileCopy>,
        offset: u64,
    ) -> Result<(), R::Error> {
        self.map(range.clone(), NewMapping::zeros(access))?;
        let mut area = self.area(range.start).ok_or(Errno::EFAULT)?.clone();
        let file = MappedFile {
            copy: Some(copy.clone()),
            ..MappedFile::new(copy.id, copy.name.clone(), offset, range.end - range.start)
        };
        area.file = Some(FileSpan {
            file: Arc::new(file),
            base: range.start,
        });
        if area.is_hidden() {
            area.content = Content::Unread;
        }
        self.areas.insert(range.clone(), area.clone());
        self.fill_plain(&range, &area)
    }

    /// Gives fresh plain memory its copy's contents. Hidden memory gets them at the first touch.
    pub(crate) fn fill_plain(&mut self, range: &Range<u64>, area: &Area) -> Result<(), R::Error> {
        match area.file.as_ref().and_then(|span| span.copied(range)) {
            Some(bytes) if !area.is_hidden() && !bytes.is_empty() => self.force(range.start, bytes),
            _ => Ok(()),
        }
    }

    /// Writes to the program's memory, whatever its protection.
    pub fn force(&mut self, address: u64, bytes: &[u8]) -> Result<(), R::Error> {
        for (piece, area) in self.pieces(&(address..address + bytes.len() as u64)) {
            let part = &bytes[(piece.start - address) as usize..(piece.end - address) as usize];
            if area.real_access().write && part.len() as u64 <= PAGE_SIZE {
                self.write(piece.start, part)?;
            } else {
                self.spoil(&piece);
                self.patch(piece.start, part)?;
            }
        }
        Ok(())
    }
}
