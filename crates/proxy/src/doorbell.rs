//! The one descriptor that a proxy keeps among the program's: a socket to the VM's serial port.
//!
//! A byte on it wakes the kernel. In the other direction lies one message for good, with the
//! region's descriptor, which each new proxy peeks at.

use core::sync::atomic::Ordering::SeqCst;

use abi::calls::{Errno, Sysno};
use linux::{
    descriptor,
    sys::{self, address, address_mut},
};
use linux_raw_sys::net::{MSG_DONTWAIT, MSG_NOSIGNAL, MSG_PEEK, SCM_RIGHTS, SOL_SOCKET};

use crate::region::{self, header};

/// Sends or receives one byte with one descriptor.
fn pass(call: Sysno, socket: u64, fd: u64, flags: u32) -> Result<u64, Errno> {
    let mut byte = 0_u8;
    let vector = [address_mut(&mut byte), 1];
    let mut control = [20, u64::from(SCM_RIGHTS) << 32 | u64::from(SOL_SOCKET), fd];
    let mut message = [0, 0, address(&vector), 1, address_mut(&mut control), 24, 0];
    // SAFETY: it is a `msghdr`, with its vector and its control message.
    unsafe { sys::raw(call, [socket, address_mut(&mut message), flags.into()]) }?;
    Ok(control[2])
}

/// Leaves the region's descriptor for all proxies, by way of QEMU's end of the socket.
pub fn deposit(far_end: u64, region: u64) -> Result<(), Errno> {
    pass(Sysno::sendmsg, far_end, region, 0).map(drop)
}

/// Takes the socket over from the proxy before, and maps the region.
pub fn adopt(socket: i32) -> Result<(), Errno> {
    descriptor::adopt(socket as u64)?;
    let flags = MSG_PEEK | MSG_DONTWAIT;
    let fd = pass(Sysno::recvmsg, descriptor::word(), u32::MAX.into(), flags)?;
    let mapped = region::map(fd);
    _ = sys::plain(Sysno::close, [fd]);
    mapped
}

/// Tells the kernel that one of the header's sets has grown.
pub fn announce() {
    header().news.store(1, SeqCst);
    if header().asleep.load(SeqCst) != 0 && header().asleep.swap(0, SeqCst) != 0 {
        _ = send(1);
    }
}

pub fn qemu_has_ended() -> bool {
    send(0) == Err(Errno::EPIPE)
}

fn send(length: u64) -> Result<u64, Errno> {
    let flags = (MSG_DONTWAIT | MSG_NOSIGNAL).into();
    let words = [descriptor::word(), address(&0_u8), length, flags];
    // SAFETY: it reads at most the one byte.
    unsafe { sys::raw(Sysno::sendto, words) }
}
