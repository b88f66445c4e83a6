//! The monitor's folder on the host. Whatever the host answers here, it can only cut archives short.

use alloc::{string::String, vec, vec::Vec};

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::{O_CLOEXEC, O_CREAT, O_RDONLY, O_WRONLY};
use trust::archive::Store;

use crate::proxy::{self, MOST_OWN_BYTES};

/// Where a `linux_dirent64` has its length, and its name.
const ENTRY_LENGTH: usize = 16;
const ENTRY_NAME: usize = 19;

pub struct Folder(pub Vec<u8>);

impl Folder {
    fn path(&self, name: &str) -> Result<Vec<u8>, Errno> {
        let path = [&self.0[..], b"/", name.as_bytes(), b"\0"].concat();
        (path.len() <= MOST_OWN_BYTES)
            .then_some(path)
            .ok_or(Errno::ENAMETOOLONG)
    }

    fn with<T>(
        &self,
        name: &str,
        flags: u32,
        work: impl FnOnce(u64) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let (path, words) = (self.path(name)?, |at| {
            [at, (flags | O_CLOEXEC).into(), 0o600]
        });
        let fd = proxy::with(|proxy| proxy.put(Sysno::open, &path, words))?;
        let result = work(fd);
        _ = proxy::with(|proxy| proxy.plain(Sysno::close, [fd]));
        result
    }

    /// All that `call` gives, until that is `most`.
    fn drain(&self, name: &str, call: Sysno, most: usize) -> Result<Vec<u8>, Errno> {
        self.with(name, O_RDONLY, |fd| {
            let mut bytes = Vec::new();
            while bytes.len() < most
                && let count @ 1.. =
                    proxy::with(|proxy| proxy.get(call, |at| [fd, at, MOST_OWN_BYTES as u64]))?
            {
                let mut part = vec![0; MOST_OWN_BYTES.min(count as usize)];
                proxy::with(|proxy| proxy.got(&mut part));
                bytes.extend(part);
            }
            Ok(bytes)
        })
    }
}

impl Store for Folder {
    fn list(&mut self) -> Result<Vec<String>, Errno> {
        let entries = self.drain("", Sysno::getdents64, usize::MAX)?;
        let (mut rest, mut names) = (&entries[..], Vec::new());
        while let Some(&length) = rest.get(ENTRY_LENGTH..).and_then(<[u8]>::first_chunk) {
            let entry = rest.split_off(..usize::from(u16::from_le_bytes(length)));
            let name = entry.and_then(|entry| entry.get(ENTRY_NAME..)?.split(|&b| b == 0).next());
            names.push(String::from_utf8_lossy(name.ok_or(Errno::EIO)?).into());
        }
        Ok(names)
    }

    fn read(&mut self, name: &str, most: usize) -> Result<Vec<u8>, Errno> {
        self.drain(name, Sysno::read, most)
    }

    fn write(&mut self, name: &str, mut at: u64, mut bytes: &[u8]) -> Result<(), Errno> {
        self.with(name, O_WRONLY | O_CREAT, |fd| {
            while !bytes.is_empty() {
                let part = &bytes[..bytes.len().min(MOST_OWN_BYTES)];
                let words = |data| [fd, data, part.len() as u64, at];
                let count = proxy::with(|proxy| proxy.put(Sysno::pwrite64, part, words))?;
                let rest = bytes.get(count as usize..).filter(|_| count > 0);
                (bytes, at) = (rest.ok_or(Errno::EIO)?, at + count);
            }
            Ok(())
        })
    }

    fn sync(&mut self, name: &str) -> Result<(), Errno> {
        let sync = |fd| proxy::with(|proxy| proxy.plain(Sysno::fdatasync, [fd]));
        self.with(name, O_RDONLY, sync).map(drop)
    }

    fn remove(&mut self, name: &str) -> Result<(), Errno> {
        let path = self.path(name)?;
        proxy::with(|proxy| proxy.put(Sysno::unlink, &path, |at| [at])).map(drop)
    }
}
