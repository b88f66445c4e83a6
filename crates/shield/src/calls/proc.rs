//! The files under `/proc/self` in which the host would describe the runtime, not the program.

use alloc::{format, vec, vec::Vec};
use core::ops::Range;

use platform::{Platform};
use abi::calls::{self, Errno, Sysno};
use linux_raw_sys::general::{
    F_SETPIPE_SZ, MFD_CLOEXEC, O_CLOEXEC, O_NONBLOCK, RLIMIT_FSIZE, SEEK_SET,
};
use zerocopy::IntoBytes;

use crate::{error::{Result, ensure, recover}, forward::Kind, host::{self, Own, file}, memory::Placement, relay::Step, state::Shield};

/// Where Linux starts the names in `maps`.
const NAME_COLUMN: usize = 72;

impl<P: Platform> Shield<P> {
    /// `path` is the index of the path among the arguments.
    pub(super) fn open(&mut self, number: Sysno, path: usize, args: [u64; 6]) -> Result<Step> {
        let name = recover(self.space.path(args[path]))?.unwrap_or_default();
        let contents = match self.task.identity.own_proc_file(&name) {
            Some(b"maps") => self.maps(),
            Some(b"auxv") => self.auxv.as_bytes().to_vec(),
            Some(b"mem") => {
                let fd =
                    self.forward_now(calls::find(number, &args).ok_or(Errno::ENOSYS)?, args)?;
                self.task.known.set(fd as u32, Kind::OwnMemory);
                return Ok(Step::Return(fd));
            }
            _ => return self.forward_as(number, args),
        };
        let (platform, flags) = (&mut self.space.platform, args[path + 1] as u32 & O_CLOEXEC);
        let fd = match host::limit(platform, RLIMIT_FSIZE)? < contents.len() as u64 {
            true => pipe_of(platform, &contents, flags)?,
            false => file_of(platform, &contents, flags)?,
        };
        self.task.known.opened(number, fd)?;
        Ok(Step::Return(fd))
    }

    pub(super) fn readlink(&mut self, number: Sysno, path: usize, args: [u64; 6]) -> Result<Step> {
        let name = recover(self.space.path(args[path]))?.unwrap_or_default();
        if self.task.identity.own_proc_file(&name) != Some(b"exe") {
            return self.forward_as(number, args);
        }
        let room = args[path + 2] as i32;
        ensure(room > 0, Errno::EINVAL)?;
        let target = &self.task.identity.executable;
        let length = target.len().min(room as usize);
        self.space.write(args[path + 1], &target[..length])?;
        Ok(Step::Return(length as u64))
    }

    /// Programs take what is listed in `/proc/self/fd` for their own.
    pub(super) fn getdents64(&mut self, args: [u64; 6]) -> Result<u64> {
        let call = calls::find(Sysno::getdents64, &args).ok_or(Errno::ENOSYS)?;
        let length = self.forward_now(call, args)?;
        let own = self.space.platform.own_descriptor().into_iter();
        let mut own = own.chain(self.files.own_descriptors()).peekable();
        let Some(at) = own.peek().and(self.request.pointer(1)) else {
            return Ok(length);
        };
        let entries = self.request.bytes(at, length as usize);
        let entry = |fd| find_entry(entries, format!("{fd}\0").as_bytes());
        let mut hidden = Vec::from_iter(own.filter_map(entry));
        if hidden.is_empty() {
            return Ok(length);
        }
        let folder = file::name(&mut self.space.platform, args[0] as i32).unwrap_or_default();
        if self.task.identity.own_proc_file(&folder) != Some(b"fd") {
            return Ok(length);
        }
        let mut entries = vec![0; length as usize];
        self.space.read(args[1], &mut entries)?;
        hidden.sort_by_key(|entry| entry.start);
        hidden.dedup();
        for entry in hidden.into_iter().rev() {
            entries.drain(entry);
        }
        self.space.write(args[1], &entries)?;
        match entries.len() {
            0 => self.getdents64(args),
            left => Ok(left as u64),
        }
    }

    fn maps(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for (range, area) in self.space.areas() {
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
                None if range.end == self.stack.end => (0, 0, 0, b"[stack]"),
                None if self.heap.contains(&range.start) => (0, 0, 0, b"[heap]"),
                None => (0, 0, 0, b""),
            };
            let (major, minor) = (device >> 8 & 0xfff, device & 0xff | device >> 12 & 0xfff00);
            let line = format!(
                "{:08x}-{:08x} {r}{w}{x}{sharing} {offset:08x} {major:02x}:{minor:02x} {inode}",
                range.start, range.end
            );
            text.extend(
                format!("{line:0$} ", if name.is_empty() { 0 } else { NAME_COLUMN }).bytes(),
            );
            text.extend(
                name.iter()
                    .map(|&byte| if byte == b'\n' { b'?' } else { byte })
                    .chain([b'\n']),
            );
        }
        text
    }
}

/// `flags` are `O_CLOEXEC` or none.
fn file_of(platform: &mut impl Platform, contents: &[u8], flags: u32) -> Result<u64> {
    let flags = if flags == 0 { 0 } else { MFD_CLOEXEC };
    let args = &mut [Own::Path(b"proc"), Own::Int(flags.into())];
    let fd = host::call(platform, Sysno::memfd_create, args, i32::MAX as u64)?;
    file::write_all(platform, fd as i32, contents)
        .and_then(|()| host::simple(platform, Sysno::lseek, [fd, 0, SEEK_SET.into()]))
        .inspect_err(|_| file::close(platform, fd as i32))?;
    Ok(fd)
}

/// It cannot seek, but the limit on file sizes does not apply to it.
fn pipe_of(platform: &mut impl Platform, contents: &[u8], flags: u32) -> Result<u64> {
    let mut ends = [0_i32; 2];
    let flags = Own::Int((flags | O_NONBLOCK).into());
    let args = &mut [Own::Out(ends.as_mut_bytes()), flags];
    host::call(platform, Sysno::pipe2, args, 0)?;
    let size = [ends[1] as u64, F_SETPIPE_SZ.into(), contents.len() as u64];
    let filled = host::simple(platform, Sysno::fcntl, size)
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
