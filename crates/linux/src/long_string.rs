//! A string that is too long for `execve` goes in a memory file, and names that.

use alloc::{format, vec, vec::Vec};

use abi::{
    calls::{Errno, Sysno},
    launch::{IN_FILE, MOST_IN_FILE},
};

use crate::{
    memory_file,
    sys::{self, address_mut},
};

/// Gives the file, which stays open across an `execve`, and the string that names it.
pub fn store(string: &[u8]) -> Result<(u64, Vec<u8>), Errno> {
    if string.len() > MOST_IN_FILE {
        return Err(Errno::E2BIG);
    }
    let fd = memory_file::with(string, 0)?;
    Ok((fd, format!("{IN_FILE}{fd},{}", string.len()).into()))
}

/// The string that `name` stands for, if it names a file. The file is closed.
pub fn fetch(name: &[u8]) -> Option<Vec<u8>> {
    let (fd, length) = (str::from_utf8(name).ok()?.strip_prefix(IN_FILE)?).split_once(',')?;
    let (fd, length): (u64, usize) = (fd.parse().ok()?, length.parse().ok()?);
    let mut string = vec![0; length.min(MOST_IN_FILE)];
    let words = [fd, address_mut(&mut string[..]), string.len() as u64, 0];
    // SAFETY: it writes the string.
    let read = unsafe { sys::raw(Sysno::pread64, words) };
    _ = sys::plain(Sysno::close, [fd]);
    (read == Ok(length as u64)).then_some(string)
}
