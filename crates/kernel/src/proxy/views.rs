//! Files that the proxy has mapped, and that the kernel copies from and to.

use abi::{
    calls::{Errno, Sysno, ipc::SHM_RDONLY},
    layout::PAGE_SIZE,
    vm::{orders::Order, region::IN_PROXY},
};
use linux_raw_sys::general::*;
use platform::View;

use super::Proxy;
use crate::shared;

/// How much of a view is fetched at once.
const AHEAD: u64 = 256 << 10;

/// What the host says that a file is.
pub enum Identity {
    Regular {
        device: u64,
        inode: u64,
    },
    /// `/dev/zero`
    Zeros,
    Other,
}

impl Proxy {
    pub fn open_view(&mut self, fd: i32, offset: u64, length: u64) -> Result<View, Errno> {
        self.map(fd, offset, length, PROT_READ, MAP_PRIVATE)
    }

    /// Writes to it reach the file.
    pub fn open_shared_view(
        &mut self,
        fd: i32,
        offset: u64,
        length: u64,
        is_writable: bool,
    ) -> Result<View, Errno> {
        let protection = PROT_READ | if is_writable { PROT_WRITE } else { 0 };
        self.map(fd, offset, length, protection, MAP_SHARED)
    }

    pub fn attach_view(&mut self, id: u32, length: u64, is_writable: bool) -> Result<View, Errno> {
        let flags = if is_writable { 0 } else { SHM_RDONLY };
        let handle = self.plain(Sysno::shmat, [id.into(), 0, flags.into()])?;
        Ok(View { handle, length })
    }

    fn map(
        &mut self,
        fd: i32,
        offset: u64,
        length: u64,
        protection: u32,
        flags: u32,
    ) -> Result<View, Errno> {
        let words = [
            0,
            length,
            protection.into(),
            flags.into(),
            fd as u64,
            offset,
        ];
        let handle = self.plain(Sysno::mmap, words)?;
        Ok(View { handle, length })
    }

    pub fn grow_view(&mut self, view: View, length: u64) -> Result<View, Errno> {
        let words = [view.handle, view.length, length, MREMAP_MAYMOVE.into()];
        let handle = self.plain(Sysno::mremap, words)?;
        Ok(View { handle, length })
    }

    pub fn close_view(&mut self, view: View) {
        _ = self.plain(Sysno::munmap, [view.handle, view.length]);
    }

    pub fn identify(&mut self, fd: i32) -> Result<Identity, Errno> {
        self.plain(Sysno::fstat, [fd as u64, IN_PROXY + self.scratch()])?;
        let mut stat = [[0; 8]; 6];
        self.got(stat.as_flattened_mut());
        let [device, inode, _, mode, _, special] = stat.map(u64::from_le_bytes);
        Ok(match (mode as u32 & S_IFMT, special) {
            (S_IFREG, _) => Identity::Regular { device, inode },
            (S_IFCHR, 0x105) => Identity::Zeros,
            _ => Identity::Other,
        })
    }

    /// Has the page at `offset` ready for [`Self::copy_ready`], and up to `wanted` bytes from there.
    /// Gives how many are ready, which is none past the end of the file or the view.
    pub fn fetch_view(&mut self, view: View, offset: u64, wanted: u64) -> u64 {
        let left = view
            .length
            .next_multiple_of(PAGE_SIZE)
            .saturating_sub(offset);
        let from = view.handle.wrapping_add(offset);
        if left != 0 && !self.ahead.contains(&from) {
            let (to, length) = (IN_PROXY + self.scratch(), wanted.min(left).min(AHEAD));
            let copied = self.ask(Order::Copy { to, from, length }).reply as u64;
            self.ahead = from..from.saturating_add(copied.min(length) / PAGE_SIZE * PAGE_SIZE);
        }
        self.ahead.end.saturating_sub(from).min(left).min(wanted)
    }

    /// The next fetch starts anew, and gets all that it wants.
    pub fn forget_fetched(&mut self) {
        self.ahead = 0..0;
    }

    pub fn copy_ready(&self, view: View, offset: u64, bytes: &mut [u8]) {
        let within = view.handle.wrapping_add(offset) - self.ahead.start;
        shared::read(self.scratch() + within, bytes);
    }

    pub fn read_view(&mut self, view: View, offset: u64, bytes: &mut [u8]) -> bool {
        let mut pages = (offset..).step_by(PAGE_SIZE as usize);
        bytes.chunks_mut(PAGE_SIZE as usize).all(|part| {
            let at = pages.next().unwrap_or(u64::MAX);
            let is_ready = self.fetch_view(view, at, AHEAD) >= part.len() as u64;
            is_ready.then(|| self.copy_ready(view, at, part)).is_some()
        })
    }

    /// Nothing is written past the end of the file.
    pub fn write_view(&mut self, view: View, offset: u64, page: &[u8]) {
        shared::write(self.scratch(), page);
        self.ask(Order::Copy {
            to: view.handle.wrapping_add(offset),
            from: IN_PROXY + self.scratch(),
            length: page.len() as u64,
        });
    }
}
