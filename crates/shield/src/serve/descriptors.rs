//! Forwarded calls that need a hand: they could reach the platform's own descriptor, or hold
//! more than the table can describe.

use abi::calls::{Arg, Call, Errno, Reply, Sysno, call};
use linux_raw_sys::net::{SO_ATTACH_FILTER, SO_ATTACH_REUSEPORT_CBPF, SO_ZEROCOPY, SOL_SOCKET};
use platform::Platform;
use rangemap::RangeSet;

use crate::{
    error::{Result, ensure},
    private::Files,
    send::Sender,
    step::Step,
};

const CLOSE_RANGE_UNSHARE: u32 = 2;
/// A level and an option.
const PACKET_FANOUT_DATA: (u32, u32) = (263, 22);
const PACKET_TX_RING: (u32, u32) = (263, 13);
const XDP_UMEM_REG: (u32, u32) = (283, 4);
const IP: u32 = 0;
const IPV6: u32 = 41;
const RDS: u32 = 276;

/// Linux refuses any other, and follows no pointer then.
const FILTER_SIZE: u32 = 16;
const ATTACH_FILTER: Call = call(
    Sysno::setsockopt,
    &[Arg::Fd, Arg::Int, Arg::Int, Arg::Filter, Arg::Int],
    Reply::Zero,
);

pub fn duplicate<P: Platform>(s: &mut Sender<P>, number: Sysno, args: [u64; 6]) -> Result<Step> {
    if s.space.platform.own_descriptor() == Some(args[1] as i32) && args[0] as i32 != args[1] as i32
    {
        s.space.platform.move_own_descriptor()?;
    }
    Ok(Step::Forward(number, args))
}

pub fn close_range<P: Platform>(s: &mut Sender<P>, files: &Files, args: [u64; 6]) -> Result<()> {
    let (first, last) = (args[0] as u32, args[1] as u32);
    // The Highway's workers must keep sharing the table.
    let flags = args[2] as u32 & !CLOSE_RANGE_UNSHARE;
    let unshares = flags != args[2] as u32 && s.threads.list.len() > 1;
    ensure(first <= last && !unshares, Errno::EINVAL)?;
    let own = s.space.platform.own_descriptor().into_iter();
    let own = own.chain(files.own_descriptors()).map(|fd| fd as u64);
    let own = RangeSet::from_iter(own.map(|fd| fd..fd + 1));
    for gap in own.gaps(&(first.into()..u64::from(last) + 1)) {
        let args = [gap.start, gap.end - 1, flags.into(), 0, 0, 0];
        s.forward_now(Sysno::close_range, args)?;
    }
    Ok(())
}

pub fn setsockopt(args: [u64; 6]) -> Result<Step> {
    match (args[1] as u32, args[2] as u32) {
        (SOL_SOCKET, SO_ATTACH_FILTER | SO_ATTACH_REUSEPORT_CBPF) if args[4] as u32 == FILTER_SIZE => {
            Ok(Step::ForwardAs(&ATTACH_FILTER, args))
        }
        // With these Linux would use memory that is not the request, or after the reply.
        (SOL_SOCKET, SO_ZEROCOPY)
        | PACKET_FANOUT_DATA
        | PACKET_TX_RING
        | XDP_UMEM_REG
        // Netfilter's tables and their counters, and regions for remote access.
        | (IP, 64 | 96 | 128 | 129)
        | (IPV6, 64)
        | (RDS, 2 | 7) => Err(Errno::ENOPROTOOPT.into()),
        _ => Ok(Step::Forward(Sysno::setsockopt, args)),
    }
}
