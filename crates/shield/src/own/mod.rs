//! The calls that the shield makes for itself.

mod console;
pub mod file;

use abi::calls::{Errno, Sysno};
pub use console::Console;
use linux_raw_sys::{general::CLOCK_MONOTONIC, net::SOL_SOCKET};
use platform::{Outcome, Platform, Request};
use zerocopy::IntoBytes;

use crate::error::{Error, Result, recover};

pub const NANOSECONDS: u64 = 1_000_000_000;

pub enum Own<'a> {
    Int(u64),
    Path(&'a [u8]),
    In(&'a [u8]),
    Out(&'a mut [u8]),
    InOut(&'a mut [u8]),
}

/// Splits a raw reply into a value and an error number that Linux can give.
#[inline]
pub fn split_reply(call: Sysno, reply: i64) -> Result<u64> {
    // Linux adds numbers, and a FUSE server may give any below 512.
    // 512 to 516 ask for a restart and never leave the kernel; some later ones slip out.
    match reply {
        -511..=-1 | -531..=-517 => Err(Errno::new(-reply as i32).into()),
        -4095..=-512 => Err(Error::malformed(call, "an unknown error number")),
        _ => Ok(reply as u64),
    }
}

/// Makes a call whose reply may be at most `limit`.
pub fn call(
    platform: &mut impl Platform,
    number: Sysno,
    args: &mut [Own],
    limit: u64,
) -> Result<u64> {
    let mut request = Request::default();
    request.begin(number);
    for (index, arg) in args.iter().enumerate() {
        let at = match arg {
            Own::Int(value) => {
                request.set(index, *value);
                continue;
            }
            Own::Path(path) => request.push_string(path)?,
            Own::In(bytes) => request.push(bytes)?,
            Own::InOut(bytes) => request.push(bytes)?,
            Own::Out(bytes) => request.reserve(bytes.len())?,
        };
        request.point(index, at);
    }
    let Outcome::Replied(reply) = platform.call(&mut request, false) else {
        return Err(Errno::EINTR.into());
    };
    let value = split_reply(number, reply)?;
    if value > limit {
        return Err(Error::malformed(number, "a value out of range"));
    }
    for (index, arg) in args.iter_mut().enumerate() {
        if let (Own::Out(bytes) | Own::InOut(bytes), Some(at)) = (arg, request.pointer(index)) {
            bytes.copy_from_slice(request.bytes(at, bytes.len()));
        }
    }
    Ok(value)
}

/// A call that takes numbers and gives an id, a descriptor or flags.
pub fn simple<const N: usize>(
    platform: &mut impl Platform,
    number: Sysno,
    args: [u64; N],
) -> Result<u32> {
    Ok(call(platform, number, &mut args.map(Own::Int), u32::MAX.into())? as u32)
}

/// A clock, in nanoseconds.
pub fn clock(platform: &mut impl Platform, id: u32) -> Result<u64> {
    let mut time = [0_u64; 2];
    call(
        platform,
        Sysno::clock_gettime,
        &mut [Own::Int(id.into()), Own::Out(time.as_mut_bytes())],
        0,
    )?;
    if time[1] >= NANOSECONDS {
        return Err(Error::malformed(Sysno::clock_gettime, "an impossible time"));
    }
    Ok(time[0].saturating_mul(NANOSECONDS).saturating_add(time[1]))
}

pub fn now(platform: &mut impl Platform) -> Result<u64> {
    clock(platform, CLOCK_MONOTONIC)
}

/// The soft limit of a resource.
pub fn limit(platform: &mut impl Platform, resource: u32) -> Result<u64> {
    let mut limits = [0_u64; 2];
    call(
        platform,
        Sysno::getrlimit,
        &mut [Own::Int(resource.into()), Own::Out(limits.as_mut_bytes())],
        0,
    )?;
    Ok(limits[0])
}

/// A number among a socket's own options, if Linux tells it.
pub fn socket_option(platform: &mut impl Platform, fd: u64, name: u32) -> Result<Option<u32>> {
    let (mut value, mut size) = (0_u32, 4_u32);
    let args = &mut [
        Own::Int(fd),
        Own::Int(SOL_SOCKET.into()),
        Own::Int(name.into()),
        Own::Out(value.as_mut_bytes()),
        Own::InOut(size.as_mut_bytes()),
    ];
    let told = recover(call(platform, Sysno::getsockopt, args, 0))?;
    Ok(told.ok().map(|_| value))
}

/// A figure from `/proc/meminfo` in bytes, if Linux tells it.
pub fn memory_figure(platform: &mut impl Platform, name: &str) -> Option<u64> {
    let text = file::read_small(platform, b"/proc/meminfo").ok()?;
    let line = str::from_utf8(&text)
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix(name))?;
    line.split_whitespace()
        .nth(1)?
        .parse::<u64>()
        .ok()?
        .checked_mul(1024)
}
