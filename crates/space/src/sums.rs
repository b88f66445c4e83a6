//! Telling whether the program has written a page of a file, without having watched it.

use core::hint::black_box;

use twox_hash::XxHash64;

/// The checksums of one hidden page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sums {
    /// Of what the file had there at the last look.
    pub file: u64,
    /// Of what the page holds, unless the program has written it.
    unwritten: u64,
}

impl Sums {
    /// For a page that has just been read.
    pub fn of(bytes: &[u8]) -> Self {
        let file = XxHash64::oneshot(0, bytes);
        Self {
            file,
            unwritten: file,
        }
    }

    /// Gives `page` the file's new `bytes` unless it was written. No branch or access tells which.
    pub fn update(self, page: &mut [u8], bytes: &[u8]) -> Self {
        let is_written = Self::of(page).file != self.unwritten;
        let keep = black_box(u64::from(is_written).wrapping_neg());
        for (old, new) in page.iter_mut().zip(bytes) {
            *old = *old & keep as u8 | new & !keep as u8;
        }
        let file = Self::of(bytes).file;
        Self {
            file,
            unwritten: file ^ keep,
        }
    }
}
