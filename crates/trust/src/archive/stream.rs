//! A row of files, each a row of sealed [`Piece`]s. A piece says where it belongs, so one that is
//! missing or out of place shows.

use alloc::{collections::VecDeque, format, string::String, vec::Vec};

use abi::calls::Errno;

use super::{Desk, Files};
use crate::{piece::Piece, protocol, sealing::frame};

/// A file takes no more pieces once it has this many bytes. No piece has as many.
const FILE_BYTES: u64 = 1 << 20;

pub struct Stream {
    name: &'static str,
    /// Each file's number, and where in the stream its last piece ends.
    files: VecDeque<(u64, u64)>,
    /// The number and the size of the file that the next piece goes to.
    last: (u64, u64),
}

impl Stream {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            files: VecDeque::new(),
            last: (0, 0),
        }
    }

    pub fn load(
        &mut self,
        desk: &mut Desk,
        files: &Files,
        numbers: &[u64],
        mut take: impl FnMut(Piece),
    ) -> Result<(), Errno> {
        let mut numbers = numbers.to_vec();
        numbers.sort_unstable();
        for number in numbers {
            let name = self.file_name(files, number);
            let mut bytes = desk.store.read(&name, 2 * FILE_BYTES as usize)?;
            let (mut rest, mut end) = (&mut bytes[..], 0);
            while let Some(piece) = self.take_piece(files, &mut rest) {
                end = piece.range.end;
                take(piece);
            }
            self.files.push_back((number, end));
        }
        Ok(())
    }

    /// After a failure, the next piece goes to the same place.
    pub fn append(&mut self, desk: &mut Desk, files: &Files, piece: Piece) -> Result<(), Errno> {
        let (number, size) = self.last;
        if self.files.back().is_none_or(|&(own, _)| own != number) {
            self.files.push_back((number, 0));
        }
        let head = (&piece.range, piece.begins_page, piece.bytes.len());
        let payload = [&protocol::encode(&head), piece.bytes].concat();
        let frame = (files.cipher).seal(&self.context(files), &payload, desk.entropy());
        let frame = frame.ok_or(Errno::EFBIG)?;
        (desk.store).write(&self.file_name(files, number), size, &frame)?;
        self.files.pop_back();
        self.files.push_back((number, piece.range.end));
        self.last = match size + frame.len() as u64 {
            FILE_BYTES.. => (number + 1, 0),
            size => (number, size),
        };
        Ok(())
    }

    /// Removes the files that hold nothing from `start` on, but spares one that can still grow
    /// unless the disk `is_full`.
    pub fn drop_before(
        &mut self,
        desk: &mut Desk,
        files: &Files,
        start: u64,
        is_full: bool,
    ) -> Result<(), Errno> {
        let is_spent = |&&(number, end): &&(u64, u64)| {
            (1..=start).contains(&end) && (is_full || number != self.last.0)
        };
        let count = self.files.iter().take_while(is_spent).count();
        if count > 0 {
            // A power failure must not leave a state that points into these.
            desk.store.sync(&files.name)?;
        }
        for (number, _) in Vec::from_iter(self.files.drain(..count)) {
            _ = desk.store.remove(&self.file_name(files, number));
            self.last = self.last.max((number.saturating_add(1), 0));
        }
        Ok(())
    }

    pub fn remove(&mut self, desk: &mut Desk, files: &Files) {
        for (number, _) in core::mem::take(&mut self.files) {
            _ = desk.store.remove(&self.file_name(files, number));
        }
    }

    fn take_piece<'a>(&self, files: &Files, rest: &mut &'a mut [u8]) -> Option<Piece<'a>> {
        let size = frame::size(rest)?;
        let (payload, _) =
            (files.cipher).open(&self.context(files), rest.split_off_mut(..size)?)?;
        let ((range, begins_page, length), bytes) = postcard::take_from_bytes(payload).ok()?;
        Some(Piece {
            range,
            begins_page,
            bytes: bytes.split_at_checked(length)?.0,
        })
    }

    fn file_name(&self, files: &Files, number: u64) -> String {
        format!("{}.{}.{number}", files.name, self.name)
    }

    fn context(&self, files: &Files) -> Vec<u8> {
        [&files.id, self.name.as_bytes()].concat()
    }
}
