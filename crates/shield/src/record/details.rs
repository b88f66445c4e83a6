//! Telling the reader what a call is about: its path and its files.

use alloc::vec::Vec;

use abi::{
    calls::{self, Arg, Sysno},
    layout::PAGE_SIZE,
    trace::Tag,
};
use linux_raw_sys::general::{MAP_ANONYMOUS, PATH_MAX};
use platform::Platform;

use super::{Recorder, is_read};
use crate::{memory::Space, own::file};

impl Recorder {
    /// Writes a [`Tag::Request`] or a [`Tag::Reply`], if the reader wants them.
    pub fn describe<P: Platform>(
        &self,
        space: &mut Space<P>,
        tag: Tag,
        number: u32,
        args: &[u64; 6],
    ) {
        if !self.state.details || !is_read(space) {
            return;
        }
        let call = Sysno::new(number as usize);
        let kinds = match call {
            Some(Sysno::mmap) if args[3] as u32 & MAP_ANONYMOUS == 0 => {
                &[Arg::Int, Arg::Int, Arg::Int, Arg::Int, Arg::Fd][..]
            }
            _ => (call.and_then(|call| calls::find(call, args))).map_or(&[][..], |own| own.args),
        };
        let of_kind = |wanted| {
            let all = kinds.iter().zip(args);
            all.filter_map(move |(&kind, &value)| (kind == wanted).then_some(value))
        };
        let platform = &mut space.platform;
        let mut words = Vec::from_iter([number.into(), self.state.worked].into_iter().chain(*args));
        for fd in of_kind(Arg::Fd) {
            if let Ok(file) = file::status(platform, fd as i32) {
                words.extend([file.id.device, file.id.inode, file.mode.into()]);
            }
        }
        let mut path = None;
        if tag == Tag::Request {
            path = (of_kind(Arg::Path).next())
                .and_then(|address| peek(platform, address))
                .or_else(|| file::name(platform, of_kind(Arg::Fd).next()? as i32));
        }
        space.record_with(&path.unwrap_or_default(), tag, &words);
    }
}

/// The program's string, unless it is empty. No copy is recorded, and no page brought in.
fn peek(platform: &mut impl Platform, address: u64) -> Option<Vec<u8>> {
    let (mut text, mut part) = (Vec::new(), [0; 256]);
    while text.len() < PATH_MAX as usize {
        let at = address.checked_add(text.len() as u64)?;
        abi::layout::PROGRAM.contains(&at).then_some(())?;
        let part = &mut part[..256.min(PAGE_SIZE - at % PAGE_SIZE) as usize];
        platform.copy_in(at, part).ok()?;
        text.extend(part.iter().take_while(|&&byte| byte != 0));
        if part.contains(&0) {
            break;
        }
    }
    (!text.is_empty()).then_some(text)
}
