//! `msghdr`, and the descriptors in its control messages.

use alloc::vec::Vec;

use abi::calls::Errno;
use linux_raw_sys::{
    general::UIO_MAXIOV,
    net::{SCM_RIGHTS, SOL_SOCKET},
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{
    Output, Place,
    stage::{MOST_ITEM_BYTES, Stager},
};
use crate::{
    error::{Result, ensure},
    platform::Platform,
};

pub const MESSAGE_SIZE: usize = size_of::<Message>();
pub const CONTROL_LENGTH: usize = core::mem::offset_of!(Message, control_length);
pub const FLAGS: usize = core::mem::offset_of!(Message, flags);
const LARGEST_ADDRESS: u32 = 128;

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
    pub fn message(&mut self, address: u64, send: bool) -> Result<usize> {
        let theirs: Message = self.space.get(address)?;
        ensure(theirs.vector_count <= UIO_MAXIOV.into(), Errno::EMSGSIZE)?;
        ensure(
            theirs.name == 0 || theirs.name_length as i32 >= 0,
            Errno::EINVAL,
        )?;
        ensure(
            !send || theirs.control_length <= MOST_ITEM_BYTES,
            Errno::ENOBUFS,
        )?;
        let ours = Message {
            name_length: if theirs.name == 0 {
                0
            } else {
                theirs.name_length.min(LARGEST_ADDRESS)
            },
            vector_count: 1,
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

        let vector = self.vector(theirs.vectors, theirs.vector_count, send)?;
        self.request
            .point_within(header.at + core::mem::offset_of!(Message, vectors), vector);
        if theirs.name != 0 {
            let size = header.field(core::mem::offset_of!(Message, name_length), 4);
            let name = if send {
                self.copy(theirs.name, ours.name_length as usize)?.at
            } else {
                self.sized(theirs.name, size)?
            };
            self.request.point_within(header.at, name);
        }

        let length = ours.control_length as usize;
        let control = if send {
            self.copy(theirs.control, length)?
        } else {
            self.room(theirs.control, length)?
        };
        if theirs.control != 0 {
            self.request.point_within(
                header.at + core::mem::offset_of!(Message, control),
                control.at,
            );
        }
        if send {
            // Linux refuses what is malformed here.
            let passed = descriptors(self.request.bytes(control.at, length)).unwrap_or_default();
            ensure(
                !self
                    .space
                    .platform
                    .own_descriptor()
                    .is_some_and(|own| passed.contains(&(own as u32))),
                Errno::EBADF,
            )?;
        } else {
            self.staged.outputs.push(Output::Control(control, header));
        }
        Ok(header.at)
    }
}

impl Place {
    pub fn field(self, offset: usize, length: usize) -> Self {
        Self {
            to: self.to.wrapping_add(offset as u64),
            at: self.at + offset,
            length,
        }
    }
}

/// The descriptors that control messages pass; `None` if one overruns its buffer.
pub fn descriptors(mut control: &[u8]) -> Option<Vec<u32>> {
    let mut passed = Vec::new();
    while let Ok((header, _)) = ControlHeader::read_from_prefix(control) {
        let data = control.get(size_of::<ControlHeader>()..header.length as usize)?;
        if (header.level, header.kind) == (SOL_SOCKET, SCM_RIGHTS) {
            passed.extend(data.as_chunks().0.iter().map(|&fd| u32::from_le_bytes(fd)));
        }
        control = control
            .get((header.length as usize).next_multiple_of(8)..)
            .unwrap_or_default();
    }
    Some(passed)
}
