//! What the real address space asks of a platform and of the shield, as the model answers it.

use std::{convert::Infallible, fmt, ops::Range};

use abi::{calls::Errno, launch::FileId, layout::PAGE_SIZE, trace::Tag};
use defence::Frame;
use observe::Kind;
use platform::{Access, Advice, Backing, Memory, View, Views};
use space::{Fill, OpenFile, Runtime, Services, Stamp};

use super::{
    hardware::{Absent, Hardware},
    tables::Rights,
};
use crate::record::CONTEXT_BASE;

/// The most pages of one area that the model pins. The rest are backed on demand.
const MOST_PINNED: usize = 1 << 20;

/// Each page of rewritten code or of a file is stored this much higher, in the runtime's own memory.
const STORED: u64 = CONTEXT_BASE + (1 << 32);

pub type Space = space::Space<Hardware, Replayed>;

/// Why a replay cannot go on.
#[derive(Debug)]
pub enum Error {
    Defence(defence::Error),
    /// The events change memory in a way that the shield would have refused.
    Refused(Errno),
}

impl From<defence::Error> for Error {
    fn from(error: defence::Error) -> Self {
        Self::Defence(error)
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::Refused(errno)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Defence(error) => write!(f, "the defence failed in the model: {error}"),
            Self::Refused(errno) => write!(f, "the model cannot follow the memory: {errno}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        Self::new(error)
    }
}

/// The recording has all that Linux's limits did to the run. A descriptor is a file of its own,
/// which never changes.
pub struct Replayed;

impl Runtime for Replayed {
    type Error = Error;
    type Trace = Infallible;

    fn is_errno(error: &Error) -> bool {
        matches!(error, Error::Refused(_))
    }
}

impl Services<Hardware> for Replayed {
    fn identify(_: &mut Hardware, fd: i32) -> Result<OpenFile, Error> {
        let (device, inode) = (0, fd as u64);
        Ok(OpenFile {
            id: FileId { device, inode },
            name: Vec::new(),
            stamp: Stamp::default(),
            is_regular: true,
        })
    }

    fn is_open_to_write(_: &mut Hardware, _: i32) -> Result<bool, Error> {
        Ok(false)
    }

    fn stamp(_: &mut Hardware, _: &[u8], _: FileId) -> Result<Option<Stamp>, Error> {
        Ok(None)
    }

    /// A stack grows by the recorded mappings alone.
    fn stack_limit(_: &mut Hardware) -> Result<u64, Error> {
        Ok(0)
    }

    fn free_memory(_: &mut Hardware) -> Option<u64> {
        None
    }

    fn most_mappings(_: &mut Hardware) -> Option<usize> {
        None
    }

    fn record(trace: &mut Infallible, _: &mut Hardware, _: &[u8], _: Tag, _: &[u64]) {
        match *trace {}
    }
}

impl Fill for Hardware {
    fn fill(&mut self, frame: Frame, _: impl FnOnce(&mut [u8])) {
        self.write(frame);
    }

    fn consult(&mut self, range: Range<u64>) {
        let length = (range.end - range.start) as usize;
        _ = self.reach(STORED + range.start, length, Kind::Read);
    }
}

/// A file fills its mapping.
impl Views for Hardware {
    fn open_view(&mut self, _: i32, _: u64, length: u64) -> Result<View, Errno> {
        Ok(View { handle: 0, length })
    }

    fn grow_view(&mut self, view: View, length: u64) -> Result<View, Errno> {
        Ok(View { length, ..view })
    }

    fn read_view(&mut self, view: View, offset: u64, _: &mut [u8]) -> bool {
        offset < view.length
    }

    fn close_view(&mut self, _: View) {}
}

impl Memory for Hardware {
    fn copy_in(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), u64> {
        self.reach(address, bytes.len(), Kind::Read)
    }

    fn copy_out(&mut self, address: u64, bytes: &[u8]) -> Result<(), u64> {
        self.reach(address, bytes.len(), Kind::Write)
    }

    fn create(&mut self, range: Range<u64>, access: Access, backing: Backing) -> Result<(), Errno> {
        self.drop_plain(pages(&range));
        (self.tables).set_rights(pages(&range), Some(Rights::new(access, backing)));
        Ok(())
    }

    fn protect(&mut self, range: Range<u64>, access: Access) -> Result<(), Errno> {
        let pages = pages(&range);
        let rights = self.tables.rights(pages.start).ok_or(Errno::ENOMEM)?;
        (self.tables).set_rights(pages.clone(), Some(Rights { access, ..rights }));
        for page in self.drop_plain(pages) {
            if rights.is_plain() {
                self.tables.back(page);
            }
        }
        Ok(())
    }

    fn release(&mut self, range: Range<u64>) -> Result<(), Errno> {
        self.drop_plain(pages(&range));
        self.tables.set_rights(pages(&range), None);
        Ok(())
    }

    fn relocate(&mut self, from: Range<u64>, to: Range<u64>) -> Result<(), Errno> {
        let (from, to) = (pages(&from), pages(&to));
        let rights = self.tables.rights(from.start).ok_or(Errno::EFAULT)?;
        let backed = self.drop_plain(from.clone());
        self.tables.set_rights(from.clone(), None);
        self.tables.set_rights(to.clone(), Some(rights));
        for page in backed {
            self.tables.back(page - from.start + to.start);
        }
        Ok(())
    }

    fn advise(&mut self, range: Range<u64>, advice: Advice) -> Result<(), Errno> {
        match advice {
            Advice::Populate { .. } => {
                let pinned = pages(&range).take(MOST_PINNED);
                pinned.for_each(|page| self.back(page));
            }
            Advice::Reset => drop(self.drop_plain(pages(&range))),
            _ => {}
        }
        Ok(())
    }
}

impl Hardware {
    /// The shield copies `length` bytes. An error is the address of a fault that Linux passes on.
    fn reach(&mut self, address: u64, length: usize, kind: Kind) -> Result<(), u64> {
        for page in pages(&(address..address + length as u64)) {
            self.start_system();
            let mut attempt = self.touch(page, kind);
            while let Err(Absent(page, kind)) = attempt {
                let interrupted = self.interrupt();
                if !self.serve_plain(page, kind) {
                    return Err(address.max(page * PAGE_SIZE));
                }
                attempt = self.restart(interrupted);
            }
        }
        Ok(())
    }
}

fn pages(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE_SIZE..range.end.div_ceil(PAGE_SIZE)
}
