//! Memory calls under the guard: what may become code, and mappings of pinned and private files.

use alloc::{format, string::String, sync::Arc, vec};
use core::ops::Range;

use abi::{
    calls::{Errno, Sysno},
    inherited::Handle,
    layout::page_ceil,
    manifest::Use,
};
use linux_raw_sys::general::*;
use platform::Platform;
use space::{FileCopy, Placement};

use super::{Mapped, Mapper, page_range};
use crate::{
    descriptors::Origin,
    error::{Result, ensure, recover},
    guard::explain_claim,
    rules::Pinned,
};

/// The most of a private file that one private mapping copies.
const LARGEST_COPY: u64 = 1 << 30;

/// Empty if the call is going to fail anyway.
fn pages(address: u64, length: u64) -> Range<u64> {
    page_range(address, length).unwrap_or(address..address)
}

impl<P: Platform> Mapper<'_, P> {
    pub fn mmap(&mut self, args: [u64; 6]) -> Result<u64> {
        let mapped = recover(self.map_if_allowed(args))?;
        Ok(mapped.inspect_err(|_| self.explain_shortage(args[1]))?)
    }

    fn map_if_allowed(&mut self, args: [u64; 6]) -> Result<u64> {
        if !self.guard.is_active() {
            return self.map(args, Mapped::AsAsked);
        }
        let [address, length, protection, flags, fd, _] = args;
        let (protection, flags, fd) = (protection as u32, flags as u32, fd as i32);
        let (shared, of_file) = (flags & MAP_TYPE != MAP_PRIVATE, flags & MAP_ANONYMOUS == 0);
        ensure(!of_file || !self.files.owns(fd), Errno::EBADF)?;
        let replaced = pages(address, if flags & MAP_FIXED != 0 { length } else { 0 });
        self.files.write_back(self.space, &replaced, false)?;

        let (writes, executes) = (protection & PROT_WRITE != 0, protection & PROT_EXEC != 0);
        let pinned = match self.descriptors.origin(fd).filter(|_| of_file).cloned() {
            Some(Origin::Private(handle)) => return self.map_private(handle, args, &replaced),
            Some(Origin::Pinned(open)) => Some(open.file.clone()),
            Some(Origin::Host(path)) if executes && !shared => self.pin_for_trial(&path, fd)?,
            _ => None,
        };
        if executes && (writes || pinned.is_none()) {
            self.check_generated_code(pinned.is_none() && (shared || of_file))?;
        }
        let start = match &pinned {
            Some(_) if shared && writes => return Err(Errno::EACCES.into()),
            Some(file) => self.map(args, Mapped::Pinned(file))?,
            None => self.map(args, Mapped::AsAsked)?,
        };
        self.files.unmapped(self.space, &replaced)?;
        Ok(start)
    }

    /// Serves a call that changes mapped memory, once the guard allows it.
    pub fn change<T>(
        &mut self,
        number: Sysno,
        args: [u64; 6],
        serve: fn(&mut Self, [u64; 6]) -> Result<T>,
    ) -> Result<T> {
        if !self.guard.is_active() {
            return serve(self, args);
        }
        let (range, third) = (pages(args[0], args[1]), args[2] as u32);
        let mut replaced = 0..0;
        match number {
            Sysno::munmap => replaced = range,
            Sysno::msync => {
                let sync = third & MS_SYNC != 0;
                self.files.write_back(self.space, &range, sync)?;
            }
            Sysno::mprotect => self.check_protection(&range, third)?,
            Sysno::madvise => {
                let is_hint = matches!(
                    third,
                    MADV_NORMAL | MADV_RANDOM | MADV_SEQUENTIAL | MADV_WILLNEED | MADV_DONTDUMP
                );
                ensure(is_hint || !self.files.is_mapped(&range), Errno::EINVAL)?;
            }
            _ => {
                let span = self.space.area(args[0]).and_then(|area| area.file.as_ref());
                let copy = span.and_then(|span| span.file.copy.as_ref());
                let outgrows = args[2] > args[1] && copy.is_some_and(|copy| !copy.is_whole);
                ensure(!outgrows && !self.files.is_mapped(&range), Errno::EINVAL)?;
                if args[3] as u32 & MREMAP_FIXED != 0 {
                    replaced = pages(args[4], args[2]);
                }
            }
        }
        self.files.write_back(self.space, &replaced, false)?;
        let value = serve(self, args)?;
        self.files.unmapped(self.space, &replaced)?;
        Ok(value)
    }

    fn check_protection(&mut self, range: &Range<u64>, protection: u32) -> Result<()> {
        let (writes, executes) = (protection & PROT_WRITE != 0, protection & PROT_EXEC != 0);
        if self.files.is_mapped(range) {
            let allowed = !executes && (!writes || self.files.may_become_writable(range));
            ensure(allowed, Errno::EACCES)?;
            self.files.write_back(self.space, range, false)?;
        }
        if !executes || range.is_empty() {
            return Ok(());
        }
        for (_, area) in self.space.pieces(range) {
            if writes || !area.access.execute || protection & PROT_GROWSDOWN != 0 {
                let of_host = area.file.is_some_and(|span| span.file.copy.is_none());
                self.check_generated_code(of_host || area.placement == Placement::Shared)?;
            }
        }
        Ok(())
    }

    /// Memory that the host backs could hold the host's code, whatever the program wrote there.
    fn check_generated_code(&mut self, host_backs_it: bool) -> Result<()> {
        let why = if host_backs_it && self.guard.confines() {
            "under a manifest, only pinned files and the program's private memory can hold code"
        } else if !self
            .guard
            .allow(&mut self.space.platform, Use::GeneratedCode)?
        {
            "the manifest does not allow code that the program makes; see `generated_code`"
        } else {
            return Ok(());
        };
        self.console
            .refuse(&mut self.space.platform, Errno::EACCES, why.into())
    }

    /// A file that was opened unpinned can become code only while a manifest is being made.
    fn pin_for_trial(&mut self, path: &[u8], fd: i32) -> Result<Option<Pinned>> {
        let gate = self.guard.gate();
        if gate.rules.is_some_and(|rules| rules.manifest().is_some()) {
            return self.refuse_to_load(path);
        }
        Ok(gate.source(&mut self.space.platform, path, fd)?.pinned)
    }

    fn refuse_to_load<T>(&mut self, path: &[u8]) -> Result<T> {
        let path = String::from_utf8_lossy(path);
        let why = format!("{path:?} does not load: it is not in the manifest's [files]");
        self.console
            .refuse(&mut self.space.platform, Errno::EACCES, why)
    }

    fn map_private(
        &mut self,
        handle: Handle,
        args: [u64; 6],
        replaced: &Range<u64>,
    ) -> Result<u64> {
        let [_, length, protection, flags, _, offset] = args;
        let (shared, node) = (flags as u32 & MAP_TYPE != MAP_PRIVATE, handle.inode.node);
        let writes = shared && protection as u32 & PROT_WRITE != 0;
        ensure(protection as u32 & PROT_EXEC == 0, Errno::EPERM)?;
        let length = page_ceil(length).ok_or(Errno::ENOMEM)?;
        ensure(
            offset.saturating_add(length) <= i64::MAX as u64,
            Errno::EOVERFLOW,
        )?;

        let copy = self.files.with(self.space, handle.inode.volume, |volume| {
            let flags = volume.description(handle)?.flags;
            ensure(flags & O_PATH == 0, Errno::EBADF)?;
            let readable = flags & O_ACCMODE == O_RDWR || flags & O_ACCMODE == O_RDONLY && !writes;
            ensure(readable, Errno::EACCES)?;
            ensure(!volume.is_folder(node)?, Errno::ENODEV)?;
            if shared {
                return Ok(None);
            }
            let rest = volume.size(node)?.saturating_sub(offset);
            ensure(rest.min(length) <= LARGEST_COPY, Errno::ENOMEM)?;
            let mut bytes = vec![0; rest.min(length) as usize];
            volume.read(node, offset, &mut bytes)?;
            Ok(Some(Arc::new(FileCopy {
                id: volume.id(node),
                // Linux holds the text of `/proc/self/maps`.
                name: b"[private]".into(),
                is_whole: false,
                bytes,
            })))
        });
        let copy = explain_claim(self.console, &mut self.space.platform, copy)?;
        let start = self.map(args, copy.as_ref().map_or(Mapped::Zeros, Mapped::Part))?;
        self.files.unmapped(self.space, replaced)?;
        if shared {
            let mapped = self.files.with(self.space, handle.inode.volume, |volume| {
                volume.map(node, start..start + length, offset, writes)
            });
            if let Err(errno) = recover(explain_claim(
                self.console,
                &mut self.space.platform,
                mapped,
            ))? {
                self.unmap(start..start + length)?;
                return Err(errno.into());
            }
        }
        Ok(start)
    }
}
