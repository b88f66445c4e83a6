//! The files under `/proc/self` in which Linux would describe the runtime, not the program.

use alloc::{format, vec, vec::Vec};
use core::ops::Range;

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::{
    F_SETPIPE_SZ, MFD_CLOEXEC, O_CLOEXEC, O_NONBLOCK, RLIMIT_FSIZE, SEEK_SET,
};
use platform::Platform;
use space::Placement;
use zerocopy::IntoBytes;

use super::{Layout, settings, thread_files};
use crate::{
    descriptors::Kind,
    error::{Result, ensure, recover},
    own::{self, Own, file},
    private::Files,
    send::Sender,
    step::Step,
};

/// Where Linux starts the names in `maps`.
const NAME_COLUMN: usize = 72;

/// `path` is the index of the path among the arguments.
pub fn open<P: Platform>(
    s: &mut Sender<P>,
    layout: &Layout,
    cores: Option<usize>,
    number: Sysno,
    path: usize,
    args: [u64; 6],
) -> Result<Step> {
    let name = recover(s.space.path(args[path]))?.unwrap_or_default();
    let mut kind = Kind::Unknown;
    let contents = match s.threads.identity.own_proc_file(&name) {
        Some(b"maps") => maps(s, layout),
        Some(b"auxv") => layout.auxv.as_bytes().to_vec(),
        Some(file @ (b"mem" | b"task" | b"task/")) => {
            let fd = s.forward_now(number, args)?;
            let kind = if file == b"mem" {
                Kind::OwnMemory
            } else {
                Kind::ThreadList
            };
            s.descriptors.set(fd as u32, kind);
            return Ok(Step::Return(fd));
        }
        _ => match (thread_files::contents(s, &name)?, cores) {
            (Some(made_up), _) => {
                kind = made_up.1;
                made_up.0
            }
            (None, Some(most)) if name == b"/proc/cpuinfo" => settings::cpu_info(s, most)?,
            _ => return Ok(Step::Forward(number, args)),
        },
    };
    let (platform, flags) = (&mut s.space.platform, args[path + 1] as u32 & O_CLOEXEC);
    let fd = match own::limit(platform, RLIMIT_FSIZE)? < contents.len() as u64 {
        true => pipe_of(platform, &contents, flags)?,
        false => file_of(platform, &contents, flags)?,
    };
    s.descriptors.opened(number, fd)?;
    s.descriptors.set(fd as u32, kind);
    Ok(Step::Return(fd))
}

pub fn readlink<P: Platform>(
    s: &mut Sender<P>,
    number: Sysno,
    path: usize,
    args: [u64; 6],
) -> Result<Step> {
    let name = recover(s.space.path(args[path]))?.unwrap_or_default();
    if s.threads.identity.own_proc_file(&name) != Some(b"exe") {
        return Ok(Step::Forward(number, args));
    }
    let room = args[path + 2] as i32;
    ensure(room > 0, Errno::EINVAL)?;
    let target = &s.threads.identity.executable;
    let length = target.len().min(room as usize);
    s.space.write(args[path + 1], &target[..length])?;
    Ok(Step::Return(length as u64))
}

/// Programs take what is listed in `/proc/self/fd` for their own.
pub fn getdents64<P: Platform>(s: &mut Sender<P>, files: &Files, args: [u64; 6]) -> Result<u64> {
    if s.descriptors.kind(args[0] as u32) == Kind::ThreadList {
        return thread_files::list(s, Sysno::getdents64, args);
    }
    loop {
        match list_without_own(s, files, args)? {
            (0, true) => {}
            (length, _) => return Ok(length),
        }
    }
}

/// Gives the length of the next entries, and whether any was left out.
fn list_without_own<P: Platform>(
    s: &mut Sender<P>,
    files: &Files,
    args: [u64; 6],
) -> Result<(u64, bool)> {
    let length = s.forward_now(Sysno::getdents64, args)?;
    let own = s.space.platform.own_descriptor().into_iter();
    let mut own = own.chain(files.own_descriptors()).peekable();
    let Some(at) = own.peek().and(s.request.pointer(1)) else {
        return Ok((length, false));
    };
    let entries = s.request.bytes(at, length as usize);
    let entry = |fd| find_entry(entries, format!("{fd}\0").as_bytes());
    let mut hidden = Vec::from_iter(own.filter_map(entry));
    if hidden.is_empty() {
        return Ok((length, false));
    }
    let folder = file::name(&mut s.space.platform, args[0] as i32).unwrap_or_default();
    if s.threads.identity.own_proc_file(&folder) != Some(b"fd") {
        return Ok((length, false));
    }
    let mut entries = vec![0; length as usize];
    s.space.read(args[1], &mut entries)?;
    hidden.sort_by_key(|entry| entry.start);
    hidden.dedup();
    for entry in hidden.into_iter().rev() {
        entries.drain(entry);
    }
    s.space.write(args[1], &entries)?;
    Ok((entries.len() as u64, true))
}

fn maps<P: Platform>(s: &Sender<P>, layout: &Layout) -> Vec<u8> {
    let mut text = Vec::new();
    for (range, area) in s.space.areas() {
        let letters = [
            (area.access.read, 'r'),
            (area.access.write, 'w'),
            (area.access.execute, 'x'),
        ];
        let [r, w, x] = letters.map(|(allowed, letter)| if allowed { letter } else { '-' });
        let sharing = if area.placement == Placement::Shared {
            's'
        } else {
            'p'
        };
        let (offset, device, inode, name): (_, _, _, &[u8]) = match &area.file {
            Some(span) => (
                span.file
                    .offset
                    .wrapping_add(range.start.wrapping_sub(span.base)),
                span.file.id.device,
                span.file.id.inode,
                &span.file.name,
            ),
            None if range.end == layout.stack.end => (0, 0, 0, b"[stack]"),
            None if layout.heap.contains(&range.start) => (0, 0, 0, b"[heap]"),
            None => (0, 0, 0, b""),
        };
        let (major, minor) = (device >> 8 & 0xfff, device & 0xff | device >> 12 & 0xfff00);
        let line = format!(
            "{:08x}-{:08x} {r}{w}{x}{sharing} {offset:08x} {major:02x}:{minor:02x} {inode}",
            range.start, range.end
        );
        text.extend(format!("{line:0$} ", if name.is_empty() { 0 } else { NAME_COLUMN }).bytes());
        text.extend(
            name.iter()
                .map(|&byte| if byte == b'\n' { b'?' } else { byte })
                .chain([b'\n']),
        );
    }
    text
}

/// `flags` are `O_CLOEXEC` or none.
fn file_of(platform: &mut impl Platform, contents: &[u8], flags: u32) -> Result<u64> {
    let flags = if flags == 0 { 0 } else { MFD_CLOEXEC };
    let args = &mut [Own::Path(b"proc"), Own::Int(flags.into())];
    let fd = own::call(platform, Sysno::memfd_create, args, i32::MAX as u64)?;
    file::write_all(platform, fd as i32, contents)
        .and_then(|()| file::seek(platform, fd as i32, 0, SEEK_SET))
        .inspect_err(|_| file::close(platform, fd as i32))?;
    Ok(fd)
}

/// It cannot seek, but the limit on file sizes does not apply to it.
fn pipe_of(platform: &mut impl Platform, contents: &[u8], flags: u32) -> Result<u64> {
    let mut ends = [0_i32; 2];
    let flags = Own::Int((flags | O_NONBLOCK).into());
    let args = &mut [Own::Out(ends.as_mut_bytes()), flags];
    own::call(platform, Sysno::pipe2, args, 0)?;
    let size = [ends[1] as u64, F_SETPIPE_SZ.into(), contents.len() as u64];
    let filled = own::simple(platform, Sysno::fcntl, size)
        .and_then(|_| file::write_all(platform, ends[1], contents));
    file::close(platform, ends[1]);
    filled.inspect_err(|_| file::close(platform, ends[0]))?;
    Ok(ends[0] as u64)
}

/// Where the entry for `name`, with its NUL, lies among entries that are known to be whole.
fn find_entry(entries: &[u8], name: &[u8]) -> Option<Range<usize>> {
    let mut start = 0;
    loop {
        let (&[.., low, high, _kind], rest) = entries.get(start..)?.split_first_chunk::<19>()?;
        let end = start + usize::from(u16::from_le_bytes([low, high]));
        if rest.starts_with(name) {
            return Some(start..end);
        }
        start = end;
    }
}
