//! Sockets.

use super::{Arg, Arg::*, Blocks::*, Call, Content::*, Len::*, Reply::*, Sysno as S, call};

/// A buffer with a `socklen_t` for its size, of which only the low half counts.
const fn sized_by(length: usize) -> Arg {
    In(Items(length, 1))
}

#[rustfmt::skip]
pub const CALLS: &[Call] = &[
    call(S::socket, &[Int, Int, Int], NewFd),
    call(S::socketpair, &[Int, Int, Int, FdPair], Zero),
    call(S::bind, &[Fd, sized_by(2), Int], Zero),
    call(S::listen, &[Fd, Int], Zero),
    call(S::connect, &[Fd, sized_by(2), Int], Zero).blocks(OnFd),
    call(S::accept, &[Fd, Address, Size], NewFd).blocks(OnFd),
    call(S::accept4, &[Fd, Address, Size, Int], NewFd).blocks(OnFd),
    call(S::shutdown, &[Fd, Int], Zero),
    call(S::getsockname, &[Fd, Address, Size], Zero),
    call(S::getpeername, &[Fd, Address, Size], Zero),
    call(S::getsockopt, &[Fd, Int, Int, Value, Size], Small),
    call(S::setsockopt, &[Fd, Int, Int, sized_by(4), Int], Small),
    call(S::sendto, &[Fd, In(Bytes(2)), Int, Int, sized_by(5), Int], Count).blocks(OnFd),
    call(S::recvfrom, &[Fd, Filled(Bytes(2), Opaque), Int, Int, Address, Size], Received(3)).blocks(OnFd),
    call(S::sendmsg, &[Fd, SendMessage, Int], Count).blocks(OnFd),
    call(S::recvmsg, &[Fd, ReceiveMessage, Int], Received(2)).blocks(OnFd),
];
