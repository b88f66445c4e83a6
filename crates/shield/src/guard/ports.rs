//! Sockets: which kinds, which ports, and which descriptors may be sent.

use alloc::format;

use abi::{
    calls::{Errno, Sysno},
    manifest::Use,
};
use linux_raw_sys::{general::AT_FDCWD, net::*};
use platform::{Platform, Request};
use zerocopy::IntoBytes;

use super::{Checker, Intent, resolve::Place};
use crate::{
    descriptors::Origin,
    error::{Result, ensure},
    forward::{self, CONTROL_LENGTH, Staged},
    own::{self, Own},
};

const TCP: u32 = IPPROTO_TCP as u32;
const UDP: u32 = IPPROTO_UDP as u32;
/// In a `msghdr`.
const NAME_LENGTH: usize = 8;
const CONTROL: usize = 32;

impl<P: Platform> Checker<'_, P> {
    pub(super) fn check_socket(&mut self, number: Sysno, args: [u64; 6]) -> Result<()> {
        if !self.guard.confines() {
            return Ok(());
        }
        if number == Sysno::listen {
            return self.check_listen(args[0]);
        }
        // A manifest has words for no others.
        match (args[0] as u32, args[1] as u32 & 0xf, args[2] as u32) {
            (AF_UNIX, ..) => Ok(()),
            (AF_INET | AF_INET6, SOCK_STREAM, 0 | TCP) => Ok(()),
            (AF_INET | AF_INET6, SOCK_DGRAM, 0 | UDP) => Ok(()),
            (AF_INET | AF_INET6, ..) => Err(Errno::EPROTONOSUPPORT.into()),
            _ => Err(Errno::EAFNOSUPPORT.into()),
        }
    }

    /// Checks the very bytes that Linux will get.
    #[inline(never)]
    pub fn check_request(&mut self, staged: &Staged, request: &mut Request) -> Result<()> {
        let argument = |index| Some((request.pointer(index)?, request.get(index + 1) as usize));
        let address = match staged.call.number {
            Sysno::bind | Sysno::connect => argument(1),
            Sysno::sendto => argument(4),
            Sysno::sendmsg if request.pointer(1).is_some() => {
                let header = request.get(1) as usize;
                self.check_passed(request, header)?;
                let length = request.value::<u32>(header + NAME_LENGTH) as usize;
                request.inner_pointer(header).map(|at| (at, length))
            }
            Sysno::fcntl => return self.stage_lock(request),
            _ => None,
        };
        let Some((at, length)) = address else {
            return Ok(());
        };
        let address = request.bytes(at, length).to_vec();
        self.check_address(staged.call.number, &address)
    }

    fn stage_lock(&mut self, request: &mut Request) -> Result<()> {
        let thread = self.thread();
        if let Some(Intent::Lock(lock)) = self.guard.intents.get(&thread) {
            let at = request.push(lock.as_bytes())?;
            request.point(2, at);
        }
        Ok(())
    }

    /// Whoever got a private or pinned file's descriptor would not get that file.
    fn check_passed(&self, request: &Request, header: usize) -> Result<()> {
        let Some(at) = request.inner_pointer(header + CONTROL) else {
            return Ok(());
        };
        let control = request.bytes(at, request.value(header + CONTROL_LENGTH));
        for fd in forward::descriptors(control).ok_or(Errno::EINVAL)? {
            let fd = fd as i32;
            ensure(!self.files.owns(fd), Errno::EBADF)?;
            let origin = self.descriptors.origin(fd);
            ensure(
                matches!(origin, None | Some(Origin::Host(_))),
                Errno::EOPNOTSUPP,
            )?;
        }
        Ok(())
    }

    fn check_address(&mut self, number: Sysno, address: &[u8]) -> Result<()> {
        let Some((&family, rest)) = address.split_first_chunk() else {
            return Ok(());
        };
        match (u32::from(u16::from_le_bytes(family)), number) {
            (AF_UNIX, _) => self.check_socket_path(number, rest),
            (AF_UNSPEC, Sysno::connect) => Ok(()),
            // Linux takes no family for IPv4 here.
            (AF_INET | AF_INET6 | AF_UNSPEC, _) => {
                let port = u16::from_be_bytes(*rest.first_chunk().ok_or(Errno::EINVAL)?);
                self.check_port(port, number == Sysno::bind)
            }
            _ => ensure(!self.guard.confines(), Errno::EAFNOSUPPORT),
        }
    }

    fn check_port(&mut self, port: u16, listens: bool) -> Result<()> {
        let (wanted, verb) = match listens {
            true => (Use::Listen(port), "listening on"),
            false => (Use::Connect(port), "connecting to"),
        };
        if !self.allow(wanted)? {
            let why = format!("the manifest does not allow {verb} port {port}");
            return self.refuse(Errno::EACCES, why);
        }
        Ok(())
    }

    fn check_socket_path(&mut self, number: Sysno, name: &[u8]) -> Result<()> {
        let given = name.split(|&byte| byte == 0).next().unwrap_or_default();
        if given.is_empty() && self.guard.confines() {
            let why = "a manifest cannot allow a socket without a path";
            return self.refuse(Errno::EACCES, why.into());
        } else if given.is_empty() {
            return Ok(());
        }
        match self.resolve(AT_FDCWD, given, true)? {
            Place::Host(host) if host.told != given => Err(Errno::EINVAL.into()),
            Place::Host(host) => {
                // The C library tries the sockets of daemons that may not be there.
                let path = host.path.clone().unwrap_or_default();
                let visible = number == Sysno::bind || self.allow(Use::Look(path))?;
                ensure(visible, Errno::ENOENT)?;
                self.check_write(&host)
            }
            Place::Private(_) => Err(Errno::EOPNOTSUPP.into()),
        }
    }

    /// A socket that was not bound would listen on a port of Linux's choice.
    fn check_listen(&mut self, fd: u64) -> Result<()> {
        let (mut address, mut length) = ([0_u16; 2], 4_u32);
        let args = &mut [
            Own::Int(fd),
            Own::Out(address.as_mut_bytes()),
            Own::InOut(length.as_mut_bytes()),
        ];
        own::call(&mut self.space.platform, Sysno::getsockname, args, 0)?;
        let port = u16::from_be(address[1]);
        let rules = self.guard.rules.as_ref();
        let listed = rules.and_then(|rules| Some(rules.manifest()?.host.listen.contains(&port)));
        match u32::from(address[0]) {
            AF_INET | AF_INET6 if !listed.unwrap_or(port != 0) => self.check_port(0, true),
            _ => Ok(()),
        }
    }
}
