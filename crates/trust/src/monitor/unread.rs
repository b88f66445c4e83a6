//! One stream of an enclave's output, as far as its owner does not have it safe yet.

use alloc::{collections::VecDeque, vec::Vec};

use crate::piece::Piece;

const MOST_PIECE: usize = 64 << 10;

/// Offsets count from the stream's first byte.
#[derive(Default)]
pub struct Unread {
    start: u64,
    bytes: VecDeque<u8>,
    /// What comes before this is on the disk, or need not be.
    saved: u64,
}

impl Unread {
    pub fn resume(start: u64) -> Self {
        Self {
            start,
            bytes: VecDeque::new(),
            saved: start,
        }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.bytes.len() as u64)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    /// What it has from `offset` on, and where that starts.
    pub fn from(&self, offset: u64) -> (u64, Vec<u8>) {
        let skipped = self.count_before(offset);
        let (front, back) = self.bytes.as_slices();
        let in_front = skipped.min(front.len());
        let bytes = [&front[in_front..], &back[skipped - in_front..]].concat();
        (self.end() - bytes.len() as u64, bytes)
    }

    pub fn drop_before(&mut self, offset: u64) {
        let count = self.count_before(offset);
        self.bytes.drain(..count);
        self.start = self.start.saturating_add(count as u64);
        self.saved = self.saved.max(self.start);
        if self.bytes.is_empty() {
            self.bytes = VecDeque::new();
        }
    }

    /// Hands `store` the bytes that it does not have yet.
    pub fn save<E>(&mut self, mut store: impl FnMut(Piece) -> Result<(), E>) -> Result<(), E> {
        for bytes in self.from(self.saved).1.chunks(MOST_PIECE) {
            let end = self.saved + bytes.len() as u64;
            store(Piece {
                range: self.saved..end,
                begins_page: false,
                bytes,
            })?;
            self.saved = end;
        }
        Ok(())
    }

    /// Takes what a piece has of the bytes that come next.
    pub fn restore(&mut self, piece: Piece) {
        let skipped = self.end().checked_sub(piece.range.start);
        if let Some(bytes) = skipped.and_then(|skipped| piece.bytes.get(skipped as usize..)) {
            self.push(bytes);
            self.saved = self.end();
        }
    }

    fn count_before(&self, offset: u64) -> usize {
        (offset.saturating_sub(self.start) as usize).min(self.bytes.len())
    }
}
