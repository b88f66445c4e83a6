//! Running this program's own file again, also in a sandbox that has no `/proc`.

use abi::{
    calls::{Errno, Sysno},
    layout::PAGE_SIZE,
};
use linux_raw_sys::general::*;

use crate::{
    memory_file,
    sys::{self, address, address_mut},
};

// From the linker and `layout.ld`. The file lies between them as it does on a disk.
unsafe extern "C" {
    static __ehdr_start: u8;
    static pageblind_file_end: u8;
}

/// Returns only if it fails.
///
/// # Safety
/// Each list must point to strings, and end in a null.
pub unsafe fn execute(arguments: &[u64], environment: &[u64]) -> Result<(), Errno> {
    let [arguments, environment] = [address(arguments), address(environment)];
    if has_proc() {
        let words = [address(c"/proc/self/exe"), arguments, environment];
        // SAFETY: the caller's promise.
        let failure = unsafe { sys::raw(Sysno::execve, words) };
        // Landlock may forbid a file in the cache, and never a copy.
        if failure != Err(Errno::EACCES) {
            return failure.map(drop);
        }
    }
    let fd = copy()?;
    let words = [
        fd,
        address(c""),
        arguments,
        environment,
        AT_EMPTY_PATH.into(),
    ];
    // SAFETY: as above.
    let failure = unsafe { sys::raw(Sysno::execveat, words) };
    _ = sys::plain(Sysno::close, [fd]);
    failure.map(drop)
}

/// In a folder that only has the name, `self/exe` could be any program, which would run unshielded.
fn has_proc() -> bool {
    let mut status = [0_u64; size_of::<statfs>() / 8];
    let words = [address(c"/proc/self"), address_mut(&mut status)];
    // SAFETY: it reads the path, and writes the status.
    unsafe { sys::raw(Sysno::statfs, words) }.is_ok() && status[0] == PROC_SUPER_MAGIC.into()
}

/// A second mapping of the first page, grown, shows the file without the changes to its data. Before
/// Linux 5.13 there can be none.
fn copy() -> Result<u64, Errno> {
    let start = &raw const __ehdr_start as u64;
    let length = &raw const pageblind_file_end as u64 - start;
    let (moves, stays) = (u64::from(MREMAP_MAYMOVE), u64::from(MREMAP_DONTUNMAP));
    // SAFETY: nothing writes the first page, so it comes back the same. The new mapping is ours alone.
    unsafe {
        let page = sys::raw(Sysno::mremap, [start, PAGE_SIZE, PAGE_SIZE, moves | stays]);
        let page = page.map_err(|_| Errno::ENOENT)?;
        let whole = sys::raw(Sysno::mremap, [page, PAGE_SIZE, length, moves])
            .inspect_err(|_| _ = sys::raw(Sysno::munmap, [page, PAGE_SIZE]))?;
        let file = sealed(core::slice::from_raw_parts(whole as _, length as usize));
        _ = sys::raw(Sysno::munmap, [whole, length]);
        file
    }
}

fn sealed(image: &[u8]) -> Result<u64, Errno> {
    let flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    // Before Linux 6.3 every such file is executable, and the flag is unknown.
    let fd = match memory_file::with(image, flags | MFD_EXEC) {
        Err(Errno::EINVAL) => memory_file::with(image, flags),
        made => made,
    }?;
    let seals = F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK;
    sys::plain(Sysno::fcntl, [fd, F_ADD_SEALS.into(), seals.into()])
        .inspect_err(|_| _ = sys::plain(Sysno::close, [fd]))
        .map(|_| fd)
}
