//! A log to and from the [archive](crate::archive), in pieces that never span a checkpoint.

use super::{Log, Start, records};
use crate::piece::Piece;

impl Log {
    /// One that [`Self::restore`] fills.
    pub fn resume(owner: [u8; 32], enclave: u64, (first, hash): Start) -> Self {
        Self {
            length: first,
            saved: first,
            head: hash,
            ..Self::new(owner, enclave, 0)
        }
    }

    pub fn start(&self) -> Start {
        let chain = self.segments.front().and_then(|first| first.chain);
        let hash = chain.map_or(self.head, |[previous, _]| previous);
        (self.range().start, hash)
    }

    /// Hands `store` the records that it does not have yet.
    pub fn save<E>(&mut self, mut store: impl FnMut(Piece) -> Result<(), E>) -> Result<(), E> {
        let done = (self.segments).partition_point(|segment| segment.next() <= self.saved);
        for segment in self.segments.range_mut(done..) {
            store(Piece {
                range: self.saved..segment.next(),
                begins_page: segment.saved == 0,
                bytes: &segment.bytes[segment.saved..],
            })?;
            (self.saved, segment.saved) = (segment.next(), segment.bytes.len());
        }
        Ok(())
    }

    /// Takes a piece if it is the next.
    pub fn restore(&mut self, piece: Piece) {
        if piece.range.start == self.length {
            if piece.begins_page {
                self.begin_segment();
            }
            records(piece.bytes).for_each(|(source, time, record)| self.push(source, time, record));
            self.saved = self.length;
        }
    }
}
