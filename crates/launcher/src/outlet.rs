//! Whether the reader of a file, a pipe or a socket has what was written to it.

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::FileTypeExt,
    },
    time::{Duration, Instant},
};

/// A reader may be waiting for this process to end, so it is not waited for any longer.
const PATIENCE: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(10);

pub struct Outlet {
    file: File,
    kind: std::fs::FileType,
    is_dirty: bool,
}

impl Outlet {
    /// Unlike Rust's own standard streams, it does not take a closed descriptor for a sink.
    pub fn new(stream: impl AsFd) -> io::Result<Self> {
        let file = File::from(stream.as_fd().try_clone_to_owned()?);
        Ok(Self {
            kind: file.metadata()?.file_type(),
            file,
            is_dirty: false,
        })
    }

    /// Syncs a file, or gives a reader a moment. Gives at least how many bytes are still on their
    /// way, and whether the reader is gone.
    pub fn settle(&mut self) -> io::Result<(u64, bool)> {
        let request = match self.kind {
            _ if !self.is_dirty => return Ok((0, false)),
            kind if kind.is_fifo() => libc::FIONREAD,
            kind if kind.is_socket() => libc::TIOCOUTQ,
            kind => {
                if kind.is_file() {
                    self.file.sync_data()?;
                }
                self.is_dirty = false;
                return Ok((0, false));
            }
        };
        let started = Instant::now();
        loop {
            let (queued, has_failed) = self.look(request)?;
            // A socket drops what its reader has left.
            if has_failed && self.kind.is_socket() {
                return Ok((u64::MAX, true));
            }
            if queued == 0 || has_failed || started.elapsed() > PATIENCE {
                self.is_dirty = queued > 0;
                return Ok((queued, has_failed));
            }
            std::thread::sleep((started.elapsed() / 4).min(LOOK_EVERY));
        }
    }

    fn look(&self, request: libc::Ioctl) -> io::Result<(u64, bool)> {
        let (fd, mut queued) = (self.file.as_raw_fd(), 0_i32);
        let mut poll = libc::pollfd {
            fd,
            events: 0,
            revents: 0,
        };
        // SAFETY: each writes the one value that it is given.
        if unsafe { libc::ioctl(fd, request, &mut queued) < 0 || libc::poll(&mut poll, 1, 0) < 0 } {
            return Err(io::Error::last_os_error());
        }
        Ok((queued as u64, poll.revents & libc::POLLERR != 0))
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_dirty = true;
        loop {
            match self.file.write(bytes) {
                // Whoever shares it may have made it non-blocking.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    std::thread::sleep(LOOK_EVERY);
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Has a write fail, and not end this process, if its reader is gone or its file is at its limit.
pub fn survive_failed_writes() {
    for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
        // SAFETY: it installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}
