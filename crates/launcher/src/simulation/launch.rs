//! What an SEV-SNP guest starts from.

use std::{fs::File, io, ops::Range};

use simulator::{
    conduct::Conduct,
    launch::{self, Kind, Measurement, SAVE_AREA, Update},
    layout::{LARGE_PAGE, LAUNCH, MEMORY, PAGE, PRIVATE},
};
use zerocopy::{Immutable, IntoBytes};

use crate::images::memory_file;

pub struct Launch {
    bytes: Vec<u8>,
    pub(super) cpus: usize,
    /// Where `bytes` has the rate, if Linux is to be told one.
    rate: Option<usize>,
}

impl Launch {
    pub fn measurement(&self) -> Measurement {
        self.for_each_page(|_, _, _| ())
    }

    /// Shows `visit` each page's kind, address and bytes, and gives the measurement.
    pub fn for_each_page(&self, mut visit: impl FnMut(Kind, u64, &[u8])) -> Measurement {
        let measured = launch::measure(&self.bytes, self.cpus, |kind, address, bytes| {
            visit(kind, address, bytes);
            Ok(())
        });
        measured.expect("a builder has made it")
    }

    /// Of the time stamp, in kHz. The measurement stays as it is.
    pub(super) fn set_rate(&mut self, rate: u32) {
        if let Some(place) = self.rate {
            _ = rate.write_to_prefix(&mut self.bytes[place..]);
        }
    }

    pub(super) fn has_linux(&self) -> bool {
        self.rate.is_some()
    }

    /// As the simulator reads it.
    pub(crate) fn file(&self, host: Conduct) -> io::Result<File> {
        let (bytes, room) = (
            [host.as_bytes(), &self.bytes].concat(),
            LAUNCH.end - LAUNCH.start,
        );
        if bytes.len() as u64 > room {
            let why = format!("the simulator launches at most {} MiB", room >> 20);
            return Err(io::Error::other(why));
        }
        memory_file(&bytes)
    }
}

/// Adds pages from address zero upwards. They are private and validated.
#[derive(Default)]
pub struct Builder {
    bytes: Vec<u8>,
    end: u64,
    rate: Option<usize>,
}

impl Builder {
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Adds as many pages as `bytes` need, at least one, and gives their address.
    pub fn add(&mut self, kind: Kind, bytes: &[u8]) -> u64 {
        let start = self.end;
        self.end += (bytes.len() as u64).max(1).next_multiple_of(PAGE);
        self.update(kind, start..self.end, bytes);
        start
    }

    /// Adds the one page that is not measured. The host starts it with [the rate](Launch::set_rate).
    pub fn add_rate(&mut self) -> u64 {
        let page = self.add(Kind::Unmeasured, 0_u32.as_bytes());
        self.rate = Some(self.bytes.len() - size_of::<u32>());
        page
    }

    /// Adds pages that have no bytes of their own.
    pub fn fill(&mut self, kind: Kind, end: u64) {
        self.update(kind, self.end..end, &[]);
        self.end = end;
    }

    pub fn skip_to(&mut self, end: u64) {
        self.end = end;
    }

    /// Adds tables that map all memory to itself as private, and gives the CR3 for them.
    pub fn add_tables(&mut self) -> u64 {
        const WRITABLE: u64 = PRIVATE | 3;
        const LARGE: u64 = WRITABLE | 1 << 7;
        let pages = (0..MEMORY).step_by(LARGE_PAGE as usize);
        let mut entries = Vec::from_iter(pages.map(|page| page | LARGE));
        for _ in 0..2 {
            let tables = self.add(Kind::Normal, entries.as_bytes())..self.end;
            entries = Vec::from_iter(tables.step_by(PAGE as usize).map(|table| table | WRITABLE));
        }
        self.add(Kind::Normal, entries.as_bytes()) | PRIVATE
    }

    pub fn finish(mut self, states: impl Iterator<Item = impl IntoBytes + Immutable>) -> Launch {
        let page = SAVE_AREA..SAVE_AREA + PAGE;
        let mut cpus = 0;
        for state in states {
            self.update(Kind::SaveArea, page.clone(), state.as_bytes());
            cpus += 1;
        }
        let Self { bytes, rate, .. } = self;
        Launch { bytes, cpus, rate }
    }

    fn update(&mut self, kind: Kind, range: Range<u64>, bytes: &[u8]) {
        let update = Update {
            kind,
            address: range.start,
            pages: (range.end - range.start) / PAGE,
            length: bytes.len() as u64,
        };
        self.bytes.extend_from_slice(update.as_bytes());
        self.bytes.extend_from_slice(bytes);
    }
}
