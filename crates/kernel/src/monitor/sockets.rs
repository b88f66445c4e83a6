//! The monitor's connections. Whatever the host answers here, it can only break channels.

use alloc::{collections::BTreeMap, vec, vec::Vec};

use abi::calls::{Errno, Sysno};
use linux_raw_sys::{
    general::*,
    net::{IPPROTO_TCP, MSG_NOSIGNAL, TCP_NODELAY},
};
use platform::Outcome;
use trust::monitor::Monitor;

use crate::proxy::{self, MOST_OWN_BYTES};

const LISTENER: u64 = 0;
/// Stands for a connection's number, which is never zero, in the listener's events.
const NEWCOMER: u64 = 0;
const EVENTS: usize = 32;

/// The bytes that have come on a connection, or `None` if it has ended.
type Arrival = (u64, Option<Vec<u8>>);

struct Socket {
    fd: u64,
    /// It is watched for room to write, and not for bytes to read.
    is_full: bool,
}

pub struct Sockets {
    epoll: u64,
    open: BTreeMap<u64, Socket>,
    /// A worker of the proxy waits for events.
    is_watched: bool,
}

impl Sockets {
    pub fn new() -> Result<Self, Errno> {
        let sockets = Self {
            epoll: proxy::with(|proxy| {
                proxy.plain(Sysno::fcntl, [LISTENER, F_SETFL.into(), O_NONBLOCK.into()])?;
                proxy.plain(Sysno::epoll_create1, [O_CLOEXEC.into()])
            })?,
            open: BTreeMap::new(),
            is_watched: false,
        };
        sockets
            .control(EPOLL_CTL_ADD, LISTENER, EPOLLIN, NEWCOMER)
            .map(|()| sockets)
    }

    pub fn receive(&mut self, monitor: &mut Monitor) -> Result<Vec<Arrival>, Errno> {
        let Some(completion) = proxy::with(|proxy| proxy.complete()) else {
            return Ok(Vec::new());
        };
        self.is_watched = false;
        let count = match completion.outcome {
            Outcome::Replied(count @ 0..) => EVENTS.min(count as usize),
            outcome @ Outcome::Replied(_) if outcome != Outcome::failed(Errno::EINTR) => {
                return Err(Errno::EIO);
            }
            _ => 0,
        };
        let (mut events, mut arrivals) = ([[0; 12]; EVENTS], Vec::new());
        proxy::with(|proxy| proxy.got_later(events[..count].as_flattened_mut()));
        for &[_, _, _, _, connection @ ..] in &events[..count] {
            let connection = u64::from_le_bytes(connection);
            match self.open.get(&connection).map(read) {
                None if connection == NEWCOMER => self.accept(monitor),
                None | Some(Err(Errno::EAGAIN)) => {}
                Some(bytes) => {
                    arrivals.push((connection, bytes.ok().filter(|bytes| !bytes.is_empty())))
                }
            }
        }
        Ok(arrivals)
    }

    pub fn hand_over(&mut self, monitor: &mut Monitor, arrivals: Vec<Arrival>) {
        let mut ended = Vec::new();
        for (connection, bytes) in arrivals {
            if !bytes.is_some_and(|bytes| monitor.received(connection, &bytes)) {
                monitor.disconnected(connection);
                ended.extend(self.open.remove(&connection));
            }
        }
        for Socket { fd, .. } in ended {
            // A new proxy has a copy for a moment, which would keep it in the set.
            _ = self.control(EPOLL_CTL_DEL, fd, 0, 0);
            _ = proxy::with(|proxy| proxy.plain(Sysno::close, [fd]));
        }
    }

    /// A socket that fails here fails at the next read too.
    pub fn send(&mut self, monitor: &mut Monitor) -> Result<(), Errno> {
        let mut changed = Vec::new();
        for (&connection, socket) in &mut self.open {
            if let bytes @ [_, ..] = monitor.outgoing(connection) {
                let bytes = &bytes[..bytes.len().min(MOST_OWN_BYTES)];
                let words = |at| [socket.fd, at, bytes.len() as u64, MSG_NOSIGNAL.into()];
                let count =
                    proxy::with(|proxy| proxy.put(Sysno::sendto, bytes, words)).unwrap_or(0);
                monitor.sent(connection, bytes.len().min(count as usize));
            }
            if socket.is_full == monitor.outgoing(connection).is_empty() {
                socket.is_full = !socket.is_full;
                changed.push((
                    socket.fd,
                    if socket.is_full { EPOLLOUT } else { EPOLLIN },
                    connection,
                ));
            }
        }
        for (fd, events, connection) in changed {
            self.control(EPOLL_CTL_MOD, fd, events, connection)?;
        }
        if !core::mem::replace(&mut self.is_watched, true) {
            let words = |at| [self.epoll, at, EVENTS as u64, u64::MAX];
            proxy::with(|proxy| proxy.get_later(Sysno::epoll_wait, words))?;
        }
        Ok(())
    }

    fn accept(&mut self, monitor: &mut Monitor) {
        let words = [LISTENER, 0, 0, (O_CLOEXEC | O_NONBLOCK).into()];
        let Ok(fd) = proxy::with(|proxy| proxy.plain(Sysno::accept4, words)) else {
            return;
        };
        let words = |at| [fd, IPPROTO_TCP as u64, TCP_NODELAY.into(), at, 4];
        _ = proxy::with(|proxy| proxy.put(Sysno::setsockopt, &1_u32.to_le_bytes(), words));
        let (connection, dropped) = monitor.connected();
        self.open.insert(connection, Socket { fd, is_full: false });
        let refused =
            (self.control(EPOLL_CTL_ADD, fd, EPOLLIN, connection).err()).map(|_| connection);
        let ended = dropped.into_iter().chain(refused);
        self.hand_over(monitor, ended.map(|ended| (ended, None)).collect());
    }

    fn control(&self, operation: u32, fd: u64, events: u32, connection: u64) -> Result<(), Errno> {
        let event = [&events.to_le_bytes()[..], &connection.to_le_bytes()].concat();
        let words = |at| [self.epoll, operation.into(), fd, at];
        proxy::with(|proxy| proxy.put(Sysno::epoll_ctl, &event, words)).map(drop)
    }
}

fn read(socket: &Socket) -> Result<Vec<u8>, Errno> {
    proxy::with(|proxy| {
        let count = proxy.get(Sysno::read, |at| [socket.fd, at, MOST_OWN_BYTES as u64])?;
        let mut bytes = vec![0; MOST_OWN_BYTES.min(count as usize)];
        proxy.got(&mut bytes);
        Ok(bytes)
    })
}
