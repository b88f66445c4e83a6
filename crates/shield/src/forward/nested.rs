//! Structures that point to a buffer. Linux gets one that is made anew, and points into the request.

use abi::{
    calls::{Content, Errno},
    layout::PAGE_SIZE,
};
use linux_raw_sys::general::{SIGEV_THREAD, XATTR_SIZE_MAX};
use platform::Platform;
use zerocopy::IntoBytes;

use super::{Output, Place, UNREACHABLE, sizes::Form, stage::Stager};
use crate::error::{Result, recover};

/// What `mq_notify` has Linux send back over a netlink socket.
const COOKIE: usize = 32;
const MOST_INSTRUCTIONS: u64 = 4096;
const ATTRIBUTE_ARGUMENTS: u64 = 16;

/// Of the answer to a question in `<linux/ethtool.h>`, if it has a fixed one.
fn answer_size(question: u32) -> Option<usize> {
    Some(match question {
        // The link's settings, and time stamps.
        0x01 | 0x41 => 44,
        // The driver.
        0x03 => 196,
        // Whether there is a link, and each offload.
        0x0a | 0x14 | 0x16 | 0x18 | 0x1e | 0x23 | 0x2b => 8,
        _ => return None,
    })
}

impl<P: Platform> Stager<'_, P> {
    #[cold]
    pub fn interfaces(&mut self, address: u64) -> Result<Option<usize>> {
        let Ok([length, buffer]) = recover(self.space.get::<[u64; 2]>(address))? else {
            return Ok(None);
        };
        let size = Place {
            to: address,
            at: self.request.push([length & 0xffff_ffff, 0].as_bytes())?,
            length: 4,
        };
        // Without a buffer it asks for the size that one needs.
        if buffer == 0 {
            self.staged.outputs.push(Output::Whole(size));
        } else {
            let room = self.sized(buffer, size, Form::Exact)?;
            self.request.point_within(size.at + 8, room);
        }
        Ok(Some(size.at))
    }

    #[cold]
    pub fn ethtool(&mut self, address: u64) -> Result<Option<usize>> {
        let Ok([name @ .., data, _, _]) = recover(self.space.get::<[u64; 5]>(address))? else {
            return Ok(None);
        };
        let at = (self.request).push([name[0], name[1], UNREACHABLE, 0, 0].as_bytes())?;
        if let Ok(question) = recover(self.space.get(data))? {
            let answer = self.room(data, answer_size(question).ok_or(Errno::EOPNOTSUPP)?)?;
            self.set_word(answer.cut(4), question);
            self.staged.outputs.push(Output::Whole(answer));
            self.request.point_within(at + 16, answer.at);
        }
        Ok(Some(at))
    }

    #[cold]
    pub fn filter(&mut self, address: u64) -> Result<Option<usize>> {
        let Ok([count, code]) = recover(self.space.get::<[u64; 2]>(address))? else {
            return Ok(None);
        };
        let count = count & 0xffff;
        let at = self.request.push([count, 0].as_bytes())?;
        // Linux refuses a longer one unread.
        if code != 0 && count <= MOST_INSTRUCTIONS {
            let code = self.copy(code, 8 * count as usize)?;
            self.request.point_within(at + 8, code.at);
        }
        Ok(Some(at))
    }

    #[cold]
    pub fn notice(&mut self, address: u64) -> Result<Option<usize>> {
        let Ok([value, how, ..]) = recover(self.space.get::<[u64; 8]>(address))? else {
            return Ok(None);
        };
        let at = (self.request).push([value, how, 0, 0, 0, 0, 0, 0].as_bytes())?;
        if (how >> 32) as u32 == SIGEV_THREAD {
            let cookie = self.copy(value, COOKIE)?;
            self.request.point_within(at, cookie.at);
        }
        Ok(Some(at))
    }

    #[cold]
    pub fn attribute(&mut self, address: u64, send: bool) -> Result<Option<usize>> {
        let size = self.staged.args[5];
        if !(ATTRIBUTE_ARGUMENTS..=PAGE_SIZE).contains(&size) {
            return Ok(None);
        }
        let arguments = self.copy(address, size as usize)?;
        if arguments.length < ATTRIBUTE_ARGUMENTS as usize {
            self.request
                .bytes_mut(arguments.at, arguments.length)
                .fill(0);
            return Ok(Some(arguments.at));
        }
        let value = self.request.value(arguments.at);
        let length = self.request.value::<u32>(arguments.at + 8);
        let buffer = match send {
            // Linux refuses it unread.
            true if length > XATTR_SIZE_MAX => self.copy(value, 0)?,
            true => self.copy(value, length as usize)?,
            false => {
                let buffer = self.room(value, length.min(XATTR_SIZE_MAX) as usize)?;
                self.staged.capacity = buffer.length as u64;
                (self.staged.outputs).push(Output::Filled(buffer, 1, Content::Opaque));
                buffer
            }
        };
        self.request.point_within(arguments.at, buffer.at);
        Ok(Some(arguments.at))
    }
}
