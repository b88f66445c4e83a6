//! The monitor's connections.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
    ptr,
};

use trust::monitor::Monitor;

use super::checked;

pub struct Sockets {
    listener: OwnedFd,
    /// It had a connection, and there was no descriptor for it.
    is_crowded: bool,
    open: Vec<(u64, File)>,
    /// One for each of `open`, and then the listener's and the caller's.
    polls: Vec<libc::pollfd>,
    buffer: Vec<u8>,
}

impl Sockets {
    pub fn new(listener: OwnedFd) -> io::Result<Self> {
        // SAFETY: it takes no pointer.
        checked(unsafe { libc::fcntl(listener.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) })?;
        Ok(Self {
            listener,
            is_crowded: false,
            open: Vec::new(),
            polls: Vec::new(),
            buffer: vec![0; 128 << 10],
        })
    }

    /// Waits for a socket, for `other`, or for the time. Says whether `other` can be read.
    pub fn wait(&mut self, monitor: &Monitor, other: RawFd, milliseconds: i32) -> io::Result<bool> {
        let open =
            self.open
                .iter()
                .map(|(connection, socket)| match monitor.outgoing(*connection) {
                    [] => (socket.as_raw_fd(), libc::POLLIN),
                    _ => (socket.as_raw_fd(), libc::POLLOUT),
                });
        let listener = if std::mem::take(&mut self.is_crowded) {
            -1
        } else {
            self.listener.as_raw_fd()
        };
        let all = open.chain([(listener, libc::POLLIN), (other, libc::POLLIN)]);
        self.polls.clear();
        self.polls.extend(all.map(|(fd, events)| libc::pollfd {
            fd,
            events,
            revents: 0,
        }));
        // SAFETY: it reads and writes that many entries.
        match checked(unsafe {
            libc::poll(self.polls.as_mut_ptr(), self.polls.len() as _, milliseconds)
        }) {
            Err(error) if error.kind() != ErrorKind::Interrupted => Err(error),
            _ => Ok(self.polls.pop().is_some_and(|other| other.revents != 0)),
        }
    }

    /// Takes in what [`Self::wait`] found.
    pub fn receive(&mut self, monitor: &mut Monitor) {
        let mut ready = self
            .polls
            .iter()
            .map(|poll| poll.revents & !libc::POLLOUT != 0);
        self.open.retain_mut(|(connection, socket)| {
            let stays = ready.next() != Some(true)
                || match socket.read(&mut self.buffer) {
                    Ok(count) => count > 0 && monitor.received(*connection, &self.buffer[..count]),
                    Err(error) => error.kind() == ErrorKind::WouldBlock,
                };
            if !stays {
                monitor.disconnected(*connection);
            }
            stays
        });
        if ready.next() == Some(true) {
            self.accept(monitor);
        }
    }

    /// A socket that fails here fails at the next read too.
    pub fn send(&mut self, monitor: &mut Monitor) {
        for (connection, socket) in &mut self.open {
            if let bytes @ [_, ..] = monitor.outgoing(*connection)
                && let Ok(count) = socket.write(bytes)
            {
                monitor.sent(*connection, count);
            }
        }
    }

    fn accept(&mut self, monitor: &mut Monitor) {
        let (listener, flags) = (
            self.listener.as_raw_fd(),
            libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK,
        );
        // SAFETY: it is given nowhere to write.
        match checked(unsafe { libc::accept4(listener, ptr::null_mut(), ptr::null_mut(), flags) }) {
            Ok(fd) => {
                // SAFETY: the descriptor is new, and the option is one `int`. Only TCP takes it.
                let socket = unsafe {
                    libc::setsockopt(
                        fd,
                        libc::IPPROTO_TCP,
                        libc::TCP_NODELAY,
                        ptr::from_ref(&1).cast(),
                        4,
                    );
                    File::from_raw_fd(fd)
                };
                let (connection, dropped) = monitor.connected();
                self.open.retain(|(own, _)| Some(*own) != dropped);
                self.open.push((connection, socket));
            }
            Err(error) => self.is_crowded = error.raw_os_error() == Some(libc::EMFILE),
        }
    }
}
