//! Asynchronous transfers. Linux would keep the addresses of their buffers, so each is made at once
//! as an ordinary call, and only its result waits.

use alloc::collections::VecDeque;

use abi::{
    calls::{Errno, Sysno as S},
    layout::PAGE_SIZE,
};
use linux_raw_sys::general::*;
use platform::Platform;
use zerocopy::{FromBytes, IntoBytes, transmute};

use super::{Mapper, Progress, progress::Reply, signals};
use crate::{
    descriptors::Kind,
    error::{Result, ensure, recover},
    own::{NANOSECONDS, file},
    send::Sender,
    step::Step,
    threads::{Context, Reader, Scheduler, State, Wait},
};

/// Linux refuses more for one context as invalid.
const MOST_ASKED: usize = 1 << 22;
/// For all of a process's contexts.
const MOST_EVENTS: usize = 1 << 21;
/// What fits the smallest of Linux's rings.
const LEAST_EVENTS: usize = 126;

// From `<linux/aio_abi.h>`.
const PREAD: u16 = 0;
const PWRITE: u16 = 1;
const FSYNC: u16 = 2;
const FDSYNC: u16 = 3;
const PREADV: u16 = 7;
const PWRITEV: u16 = 8;
const HAS_COUNTER: u32 = 1;

/// Linux's `iocb`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Block {
    data: u64,
    key: u32,
    transfer_flags: u32,
    command: u16,
    priority: u16,
    fd: u32,
    buffer: u64,
    length: u64,
    offset: u64,
    reserved: u64,
    flags: u32,
    counter: u32,
}

pub fn setup<P: Platform>(s: &mut Mapper<P>, [count, to, ..]: [u64; 6]) -> Result<()> {
    let count = count as u32 as usize;
    let is_clear = s.space.get::<u64>(to)? == 0;
    ensure(is_clear && (1..=MOST_ASKED).contains(&count), Errno::EINVAL)?;
    let capacity = (2 * count).max(LEAST_EVENTS);
    let others: usize = s.threads.contexts.values().map(|own| own.capacity).sum();
    ensure(others + capacity <= MOST_EVENTS, Errno::EAGAIN)?;
    // Libraries look for a ring at the id, and make the call when they find none.
    let (access, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    let id = s.mmap([0, PAGE_SIZE, access.into(), flags.into(), 0, 0])?;
    if let Err(errno) = recover(s.space.put(to, id))? {
        return s.unmap(id..id + PAGE_SIZE).and(Err(errno.into()));
    }
    let events = VecDeque::new();
    s.threads.contexts.insert(id, Context { capacity, events });
    Ok(())
}

pub fn destroy<P: Platform>(s: &mut Mapper<P>, id: u64) -> Result<()> {
    s.threads.contexts.remove(&id).ok_or(Errno::EINVAL)?;
    s.scheduler().offer_events(id)?;
    recover(s.change(S::munmap, [id, PAGE_SIZE, 0, 0, 0, 0], Mapper::munmap)).map(drop)
}

/// Nothing is ever in flight, and Linux cannot cancel a read or a write either.
pub fn cancel<P: Platform>(s: &mut Scheduler<P>, [_, block, ..]: [u64; 6]) -> Result<()> {
    s.space.get::<u32>(block.saturating_add(8))?;
    Err(Errno::EINVAL.into())
}

pub fn get_events<P: Platform>(s: &mut Scheduler<P>, number: S, args: [u64; 6]) -> Result<Step> {
    let [context, least, most, to, timeout, signals] = args;
    let timeout = s.space.get_unless_null::<[i64; 2]>(timeout)?;
    let signals = if number == S::io_pgetevents {
        signals
    } else {
        0
    };
    let [mask, size] = s.space.get_unless_null(signals)?.unwrap_or([0_u64; 2]);
    ensure(mask == 0 || size == 8, Errno::EINVAL)?;
    let mask = s.space.get_unless_null(mask)?;
    ensure((0..=most as i64).contains(&(least as i64)), Errno::EINVAL)?;
    let deadline = match timeout {
        Some([seconds, fraction]) => {
            let time = (seconds.saturating_mul(NANOSECONDS as i64)).saturating_add(fraction);
            Some(s.now()?.saturating_add(time.max(0) as u64))
        }
        None => None,
    };
    let [least, most] = [least, most].map(|count| count.min(u32::MAX.into()) as u32);
    let reader = Reader {
        context,
        to,
        least,
        most,
        taken: 0,
    };
    s.threads.current().state = State::Waiting(Wait::Events(reader), deadline);
    s.offer_events(context)?;
    if let Some(mask) = mask {
        s.wait_with_mask(mask)?;
    }
    signals::offer_pending(s)
}

pub fn submit<P: Platform>(
    s: &mut Sender<P>,
    progress: &mut Progress,
    [id, count, list, ..]: [u64; 6],
) -> Result<Step> {
    let is_known = s.threads.contexts.contains_key(&id);
    ensure(is_known && count as i64 >= 0, Errno::EINVAL)?;
    match recover(advance(s, progress, id, count, list))? {
        Err(_) if progress.done > 0 => Ok(Step::Return(progress.done)),
        step => Ok(step?),
    }
}

fn advance<P: Platform>(
    s: &mut Sender<P>,
    progress: &mut Progress,
    id: u64,
    count: u64,
    list: u64,
) -> Result<Step> {
    if let Some(((number, mut args, reply), (block, address))) = progress.made.zip(progress.block) {
        if reply == Err(Errno::ESPIPE) && args[3] != u64::MAX {
            // To wait here would hold up all threads.
            (args[3], args[5]) = (u64::MAX, args[5] | u64::from(RWF_NOWAIT));
            return Ok(Step::Forward(number, args));
        }
        finish(s, id, &transmute!(block), address, reply)?;
        progress.done += 1;
    }
    if progress.done == count {
        return Ok(Step::Return(count));
    }
    let address: u64 = s.space.get(list.saturating_add(8 * progress.done))?;
    let words: [u64; 8] = s.space.get(address)?;
    progress.block = Some((words, address));
    accept(s, id, &transmute!(words), address)
}

impl Block {
    fn counter(&self) -> Option<i32> {
        (self.flags & HAS_COUNTER != 0).then_some(self.counter as i32)
    }
}

/// Gives the call that does the request's work.
fn accept<P: Platform>(s: &mut Sender<P>, id: u64, block: &Block, address: u64) -> Result<Step> {
    ensure(
        block.reserved == 0 && block.length as i64 >= 0,
        Errno::EINVAL,
    )?;
    let context = s.threads.contexts.get(&id);
    ensure(
        context.is_some_and(|own| own.events.len() < own.capacity),
        Errno::EAGAIN,
    )?;
    block.counter().map_or(Ok(()), |fd| check_counter(s, fd))?;
    s.space.put(address + 8, 0_u32)?;

    let (fd, flags) = (block.fd.into(), u64::from(block.transfer_flags));
    // A block's buffer and length lie as those of an `iovec` do.
    let own = (address + core::mem::offset_of!(Block, buffer) as u64, 1);
    let is_bare = [block.buffer, block.length, block.offset, flags] == [0; 4];
    let (number, (list, count)) = match block.command {
        PREAD => (S::preadv2, own),
        PWRITE => (S::pwritev2, own),
        PREADV => (S::preadv2, (block.buffer, block.length)),
        PWRITEV => (S::pwritev2, (block.buffer, block.length)),
        FSYNC if is_bare => (S::fsync, (0, 0)),
        FDSYNC if is_bare => (S::fdatasync, (0, 0)),
        _ => return Err(Errno::EINVAL.into()),
    };
    ensure(
        block.offset as i64 >= 0 && count <= UIO_MAXIOV.into(),
        Errno::EINVAL,
    )?;
    Ok(Step::Forward(
        number,
        [fd, list, count, block.offset, 0, flags],
    ))
}

/// Some errors refuse the request, and the others are its event's.
fn finish<P: Platform>(
    s: &mut Sender<P>,
    id: u64,
    block: &Block,
    address: u64,
    reply: Reply,
) -> Result<()> {
    let result = match reply {
        Err(errno @ (Errno::EBADF | Errno::EOPNOTSUPP)) => return Err(errno.into()),
        Err(Errno::EISDIR) => return Err(Errno::EINVAL.into()),
        Err(Errno::EINVAL) if matches!(block.command, FSYNC | FDSYNC) => {
            return Err(Errno::EINVAL.into());
        }
        reply => reply.unwrap_or_else(|errno| -i64::from(errno.into_raw()) as u64),
    };
    if let Some(context) = s.threads.contexts.get_mut(&id) {
        context.events.push_back([block.data, address, result, 0]);
    }
    if let Some(fd) = block.counter() {
        _ = recover(file::write_all(&mut s.space.platform, fd, 1_u64.as_bytes()))?;
    }
    s.scheduler().offer_events(id)
}

/// The runtime writes to it, past the guard.
fn check_counter<P: Platform>(s: &mut Sender<P>, fd: i32) -> Result<()> {
    if s.descriptors.kind(fd as u32) == Kind::Counter {
        return Ok(());
    }
    file::status(&mut s.space.platform, fd)?;
    let name = file::name(&mut s.space.platform, fd).unwrap_or_default();
    ensure(name == b"anon_inode:[eventfd]", Errno::EINVAL)
}
