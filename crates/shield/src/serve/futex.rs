//! Futexes. Those in memory that other processes share are Linux's to serve.

use abi::calls::{Arg, Blocks, Call, Errno, Len, Reply, Sysno};
use linux_raw_sys::general::*;
use platform::Platform;
use space::{Area, Placement};

use super::locks;
use crate::{
    error::{Result, ensure},
    forward::is_reachable,
    step::Step,
    threads::{Scheduler, State, Wait},
};

/// The futex's address crosses as it is: Linux shares that memory.
pub const SHARED_WAIT: Call = Call {
    number: Sysno::futex,
    command: None,
    args: &[
        Arg::Int,
        Arg::Int,
        Arg::Int,
        Arg::In(Len::Fixed(16)),
        Arg::Int,
        Arg::Int,
    ],
    reply: Reply::Zero,
    blocks: Blocks::Maybe,
};
pub const SHARED_WAKE: Call = Call {
    args: &[Arg::Int; 6],
    reply: Reply::Small,
    blocks: Blocks::Never,
    ..SHARED_WAIT
};

pub fn futex<P: Platform>(s: &mut Scheduler<P>, args: [u64; 6]) -> Result<Step> {
    let [address, operation, value, timeout, other, last] = args;
    let (operation, value, last) = (operation as u32, value as u32, last as u32);
    let command = operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
    let has_clocks = matches!(
        command,
        FUTEX_WAIT_BITSET | FUTEX_WAIT_REQUEUE_PI | FUTEX_LOCK_PI2
    );
    ensure(
        has_clocks || operation & FUTEX_CLOCK_REALTIME == 0,
        Errno::ENOSYS,
    )?;
    if command == FUTEX_UNLOCK_PI {
        s.space.get::<u32>(address)?;
    }
    check_place(s, address, operation)?;
    let is_shared = operation & FUTEX_PRIVATE_FLAG == 0 && s.is_shared(address);
    if matches!(command, FUTEX_LOCK_PI..=FUTEX_TRYLOCK_PI | FUTEX_WAIT_REQUEUE_PI..=FUTEX_LOCK_PI2)
    {
        return locks::futex(s, command, is_shared, args);
    }
    let waits = matches!(command, FUTEX_WAIT | FUTEX_WAIT_BITSET);
    let bits = if matches!(command, FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET) {
        last
    } else {
        u32::MAX
    };
    ensure(bits != 0, Errno::EINVAL)?;

    if is_shared {
        let args = [
            address,
            operation.into(),
            value.into(),
            if waits { timeout } else { 0 },
            0,
            bits.into(),
        ];
        return match command {
            _ if waits => Ok(Step::ForwardAs(&SHARED_WAIT, args)),
            FUTEX_WAKE | FUTEX_WAKE_BITSET => Ok(Step::ForwardAs(&SHARED_WAKE, args)),
            _ => Err(Errno::ENOSYS.into()),
        };
    }
    // Linux wakes one waiter even when asked for none.
    let most = (value as i32).max(1) as usize;
    let woken = match command {
        _ if waits => {
            let clock = if operation & FUTEX_CLOCK_REALTIME != 0 {
                CLOCK_REALTIME
            } else {
                CLOCK_MONOTONIC
            };
            let deadline = s.deadline(timeout, (command == FUTEX_WAIT_BITSET).then_some(clock))?;
            ensure(s.space.get::<u32>(address)? == value, Errno::EAGAIN)?;
            let wait = Wait::Futex {
                address,
                bits,
                turn: s.next_turn(),
            };
            s.threads.current().state = State::Waiting(wait, deadline);
            return Ok(Step::Handled);
        }
        FUTEX_WAKE | FUTEX_WAKE_BITSET => s.wake(address, bits, most),
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
            ensure(value as i32 >= 0 && timeout as i32 >= 0, Errno::EINVAL)?;
            check_place(s, other, operation)?;
            ensure(
                command == FUTEX_REQUEUE || s.space.get::<u32>(address)? == last,
                Errno::EAGAIN,
            )?;
            s.wake(address, bits, value as usize)
                + s.requeue(address, other, timeout as u32 as usize)
        }
        FUTEX_WAKE_OP => {
            check_place(s, other, operation)?;
            s.space.platform.halt_others();
            let old = s.space.get(other)?;
            let (new, wakes_other) = wake_operation(last, old).ok_or(Errno::ENOSYS)?;
            s.space.put(other, new)?;
            let others = if wakes_other {
                s.wake(other, bits, (timeout as i32).max(1) as usize)
            } else {
                0
            };
            s.wake(address, bits, most) + others
        }
        _ => return Err(Errno::ENOSYS.into()),
    };
    Ok(Step::Return(woken as u64))
}

/// A futex that is not private must be in memory that somebody could change.
fn check_place<P: Platform>(s: &Scheduler<P>, address: u64, operation: u32) -> Result<()> {
    ensure(address.is_multiple_of(4), Errno::EINVAL)?;
    let may_change = |area: &Area| {
        let is_others = area.file.is_some() || area.placement == Placement::Shared;
        area.access.write || area.access.read && is_others
    };
    let is_private = operation & FUTEX_PRIVATE_FLAG != 0;
    let exists = is_private || s.space.area(address).is_some_and(may_change);
    ensure(is_reachable(address, 4) && exists, Errno::EFAULT)
}

/// The word's new value under `FUTEX_WAKE_OP`, and whether its waiters wake.
fn wake_operation(encoded: u32, old: i32) -> Option<(i32, bool)> {
    let (operand, comparand) = ((encoded << 8) as i32 >> 20, (encoded << 20) as i32 >> 20);
    let operand = if encoded >> 28 & FUTEX_OP_OPARG_SHIFT != 0 {
        1 << (operand & 31)
    } else {
        operand
    };
    let new = match encoded >> 28 & 7 {
        FUTEX_OP_SET => operand,
        FUTEX_OP_ADD => old.wrapping_add(operand),
        FUTEX_OP_OR => old | operand,
        FUTEX_OP_ANDN => old & !operand,
        FUTEX_OP_XOR => old ^ operand,
        _ => return None,
    };
    let wakes = match encoded >> 24 & 15 {
        FUTEX_OP_CMP_EQ => old == comparand,
        FUTEX_OP_CMP_NE => old != comparand,
        FUTEX_OP_CMP_LT => old < comparand,
        FUTEX_OP_CMP_LE => old <= comparand,
        FUTEX_OP_CMP_GT => old > comparand,
        FUTEX_OP_CMP_GE => old >= comparand,
        _ => return None,
    };
    Some((new, wakes))
}
