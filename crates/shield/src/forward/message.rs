//! `msghdr`, and the descriptors in its control messages.

use alloc::vec::Vec;
use core::{mem::offset_of, ops::Range};

use abi::calls::Errno;
use linux_raw_sys::net::{SCM_RIGHTS, SOL_SOCKET};
use platform::Platform;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{
    MOST_ITEM_BYTES, Output, Place, UNREACHABLE,
    sizes::{Form, LARGEST_ADDRESS},
    stage::Stager,
};
use crate::error::{Result, ensure, recover};

pub const MESSAGE_SIZE: usize = size_of::<Message>();
pub const CONTROL_LENGTH: usize = offset_of!(Message, control_length);
pub const FLAGS: usize = offset_of!(Message, flags);

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Message {
    name: u64,
    name_length: u32,
    padding: u32,
    vectors: u64,
    vector_count: u64,
    control: u64,
    control_length: u64,
    flags: u64,
}

#[derive(FromBytes)]
#[repr(C)]
struct ControlHeader {
    length: u64,
    level: u32,
    kind: u32,
}

impl<P: Platform> Stager<'_, P> {
    /// `None` if Linux is to refuse it.
    pub fn message(&mut self, address: u64, send: bool) -> Result<Option<usize>> {
        let Ok(mut theirs) = recover(self.space.get::<Message>(address))? else {
            return Ok(None);
        };
        if self.staged.moved > 0 {
            (theirs.control, theirs.control_length) = (0, 0);
        }
        ensure(
            !send || theirs.control_length <= MOST_ITEM_BYTES,
            Errno::ENOBUFS,
        )?;
        let count = u32::try_from(theirs.vector_count).unwrap_or(u32::MAX);
        let vector = self.vector(theirs.vectors, count, send)?;
        let has_name = theirs.name != 0 && theirs.name_length as i32 >= 0;
        let ours = Message {
            name: if theirs.name == 0 { 0 } else { UNREACHABLE },
            name_length: match theirs.name {
                0 => 0,
                _ => (theirs.name_length as i32).min(LARGEST_ADDRESS as i32) as u32,
            },
            vectors: UNREACHABLE,
            vector_count: vector.map_or(count.into(), |_| 1),
            control_length: if theirs.control == 0 && !send {
                0
            } else {
                theirs.control_length.min(MOST_ITEM_BYTES)
            },
            ..Message::default()
        };
        let header = Place {
            to: address,
            at: self.request.push(ours.as_bytes())?,
            length: MESSAGE_SIZE,
        };
        if let Some(vector) = vector {
            let field = header.at + offset_of!(Message, vectors);
            self.request.point_within(field, vector);
        }
        if has_name {
            let size = header.field(offset_of!(Message, name_length), 4);
            let name = if send {
                self.copy(theirs.name, ours.name_length as usize)?.at
            } else {
                self.sized(theirs.name, size, Form::Address)?
            };
            self.request.point_within(header.at, name);
        }

        let length = ours.control_length as usize;
        let control = if send {
            self.control_to_send(theirs.control, length)?
        } else {
            let control = self.room(theirs.control, length)?;
            let output = Output::Control(control, length, header);
            self.staged.outputs.push(output);
            // A further part would have no room for what comes with its data.
            self.staged.has_more &= length == 0;
            control
        };
        if theirs.control != 0 {
            let field = header.at + offset_of!(Message, control);
            self.request.point_within(field, control.at);
        }
        Ok(Some(header.at))
    }

    fn control_to_send(&mut self, address: u64, length: usize) -> Result<Place> {
        let control = self.copy(address, length)?;
        // Linux refuses what is malformed here.
        let passed = descriptors(self.request.bytes(control.at, control.length));
        for fd in passed.unwrap_or_default() {
            let is_ours = self.space.platform.own_descriptor() == Some(fd as i32);
            ensure(!is_ours, Errno::EBADF)?;
            self.descriptors.send(self.space, fd);
        }
        Ok(control)
    }
}

/// Where each control message lies, without its padding; `None` if one overruns the buffer.
pub fn spans(control: &[u8]) -> Option<Vec<Range<usize>>> {
    let (mut spans, mut start) = (Vec::new(), 0);
    while let Some(rest) = control.get(start..)
        && let Ok((header, _)) = ControlHeader::read_from_prefix(rest)
    {
        let length = header.length as usize;
        rest.get(size_of::<ControlHeader>()..length)?;
        spans.push(start..start + length);
        start += length.next_multiple_of(8);
    }
    Some(spans)
}

/// The descriptors that control messages pass; `None` if one overruns its buffer.
pub fn descriptors(control: &[u8]) -> Option<Vec<u32>> {
    let mut passed = Vec::new();
    for span in spans(control)? {
        let (header, data) = ControlHeader::read_from_prefix(&control[span]).ok()?;
        if (header.level, header.kind) == (SOL_SOCKET, SCM_RIGHTS) {
            passed.extend(data.as_chunks().0.iter().map(|&fd| u32::from_le_bytes(fd)));
        }
    }
    Some(passed)
}
