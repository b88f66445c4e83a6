//! The newer futex calls, mostly in terms of the old one.

use alloc::vec::Vec;

use abi::calls::{Arg, Blocks, Call, Errno, Len, Reply, Sysno};
use linux_raw_sys::general::*;
use platform::Platform;

use super::futex::futex;
use crate::{
    error::{Result, ensure},
    step::Step,
    threads::{Scheduler, State, Wait},
};

/// The list has the addresses of memory that Linux shares.
const SHARED_WAITS: Call = Call {
    number: Sysno::futex_waitv,
    command: None,
    args: &[
        Arg::In(Len::Items(1, 24)),
        Arg::Int,
        Arg::Int,
        Arg::In(Len::Fixed(16)),
        Arg::Int,
    ],
    reply: Reply::Below(1),
    blocks: Blocks::Maybe,
};

#[derive(Clone, Copy)]
struct Word {
    address: u64,
    value: u64,
    /// `FUTEX_PRIVATE_FLAG`, or none.
    privacy: u32,
}

impl Word {
    /// `flags` has the reserved half of a `futex_waitv` above them.
    fn new([value, address, flags]: [u64; 3]) -> Result<Self> {
        let is_known = flags & !u64::from(FUTEX2_PRIVATE) == u64::from(FUTEX2_SIZE_U32);
        ensure(
            is_known && value >> 32 == 0 && address % 4 == 0,
            Errno::EINVAL,
        )?;
        Ok(Self {
            address,
            value,
            privacy: flags as u32 & FUTEX2_PRIVATE,
        })
    }

    fn list<P: Platform>(s: &mut Scheduler<P>, address: u64, count: u32) -> Result<Vec<Self>> {
        ensure(
            address != 0 && (1..=FUTEX_WAITV_MAX).contains(&count),
            Errno::EINVAL,
        )?;
        let places = (0..u64::from(count)).map(|index| address.saturating_add(24 * index));
        places.map(|at| Self::new(s.space.get(at)?)).collect()
    }

    fn wait<P: Platform>(
        self,
        s: &mut Scheduler<P>,
        bits: u64,
        time: u64,
        clock: u32,
    ) -> Result<Step> {
        let real_time = u32::from(clock == CLOCK_REALTIME) * FUTEX_CLOCK_REALTIME;
        let command = FUTEX_WAIT_BITSET | self.privacy | real_time;
        futex(s, [self.address, command.into(), self.value, time, 0, bits])
    }
}

/// Without a time, it is not looked at.
fn clock_of(time: u64, clock: u64) -> Result<u32> {
    let is_known = matches!(clock as u32, CLOCK_REALTIME | CLOCK_MONOTONIC);
    ensure(time == 0 || is_known, Errno::EINVAL).map(|()| clock as u32)
}

pub fn wait<P: Platform>(
    s: &mut Scheduler<P>,
    [address, value, bits, flags, time, clock]: [u64; 6],
) -> Result<Step> {
    ensure(bits >> 32 == 0, Errno::EINVAL)?;
    Word::new([value, address, flags & 0xffff_ffff])?.wait(s, bits, time, clock_of(time, clock)?)
}

pub fn wake<P: Platform>(
    s: &mut Scheduler<P>,
    [address, bits, most, flags, ..]: [u64; 6],
) -> Result<Step> {
    let word = Word::new([bits, address, flags & 0xffff_ffff])?;
    if most as u32 == 0 && bits != 0 {
        return Ok(Step::Return(0));
    }
    futex(
        s,
        [
            address,
            (FUTEX_WAKE_BITSET | word.privacy).into(),
            most,
            0,
            0,
            bits,
        ],
    )
}

pub fn requeue<P: Platform>(
    s: &mut Scheduler<P>,
    [list, flags, woken, moved, ..]: [u64; 6],
) -> Result<Step> {
    ensure(flags as u32 == 0, Errno::EINVAL)?;
    let words = Word::list(s, list, 2)?;
    let (from, to) = (words[0], words[1]);
    let command = FUTEX_CMP_REQUEUE | from.privacy;
    futex(
        s,
        [
            from.address,
            command.into(),
            woken,
            moved,
            to.address,
            from.value,
        ],
    )
}

pub fn wait_for_any<P: Platform>(s: &mut Scheduler<P>, args: [u64; 6]) -> Result<Step> {
    let [list, count, flags, time, clock, _] = args;
    ensure(flags as u32 == 0, Errno::EINVAL)?;
    let (clock, words) = (clock_of(time, clock)?, Word::list(s, list, count as u32)?);
    let is_shared = |word: &&Word| word.privacy == 0 && s.is_shared(word.address);
    match (words.iter().filter(is_shared).count(), &words[..]) {
        (0, _) => {}
        (_, [only]) => return only.wait(s, u32::MAX.into(), time, clock),
        (shared, _) if shared == words.len() && P::SHARES_FILES => {
            return Ok(Step::ForwardAs(&SHARED_WAITS, args));
        }
        _ => return Err(Errno::ENOSYS.into()),
    }
    let deadline = s.deadline(time, Some(clock))?;
    for word in &words {
        ensure(
            s.space.get::<u32>(word.address)? == word.value as u32,
            Errno::EAGAIN,
        )?;
    }
    let (turn, thread) = (s.next_turn(), s.threads.current());
    thread.futexes = words.iter().map(|word| word.address).collect();
    thread.state = State::Waiting(Wait::Futexes { turn }, deadline);
    Ok(Step::Handled)
}
