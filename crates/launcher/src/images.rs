//! The freestanding images, and files for them. As constants, each use could be another copy.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::{AsRawFd, FromRawFd},
};

/// The trusted code of the `process` platform.
pub static RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime"));
/// The trusted code of the `kernel` platform.
pub static KERNEL: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernel"));
pub static PROXY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/proxy"));
/// Outside the trusted code.
pub static SIMULATOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/simulator"));
/// The auditor's plugin for QEMU.
pub static WITNESS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/witness"));

/// An image in memory, so that no writable or executable folder is needed.
pub fn memory_file(image: &[u8]) -> io::Result<File> {
    let create = |flags: u32| {
        // SAFETY: it reads the name.
        let fd = unsafe {
            libc::memfd_create(
                c"pageblind".as_ptr(),
                libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING | flags,
            )
        };
        if fd < 0 {
            Err(io::Error::last_os_error())
        } else {
            // SAFETY: the descriptor is new, and ours.
            Ok(unsafe { File::from_raw_fd(fd) })
        }
    };
    // Before Linux 6.3 every memfd is executable, and the flag is unknown.
    let mut file = create(libc::MFD_EXEC)
        .or_else(|error| {
            if error.raw_os_error() == Some(libc::EINVAL) {
                create(0)
            } else {
                Err(error)
            }
        })
        .map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("this kernel gives no executable memfd: {error}"),
            )
        })?;
    past_file_size_limit(image.len() as u64, || file.write_all(image))?;
    let seals = libc::F_SEAL_WRITE | libc::F_SEAL_GROW | libc::F_SEAL_SHRINK;
    // SAFETY: it takes no pointer. Each `execve` of the program runs this file again.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(file)
}

/// Linux counts our files, even a memfd, against the limit on file sizes, which is meant for the program.
pub fn past_file_size_limit(needed: u64, write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: it writes `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if limit.rlim_cur >= needed {
        return write();
    }
    if limit.rlim_max < needed {
        return Err(io::Error::other(format!(
            "the hard limit on file sizes (ulimit -Hf) is below the {needed} bytes of pageblind's runtime"
        )));
    }
    // SAFETY: it reads one limit.
    let set = |rlim_cur| unsafe {
        libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur, ..limit })
    };
    set(needed);
    let written = write();
    set(limit.rlim_cur);
    written
}
