//! The commands of `futex` for priority inheritance.

use abi::calls::{Call, Errno, Reply};
use linux_raw_sys::general::*;
use platform::Platform;

use super::futex::{SHARED_WAIT, SHARED_WAKE};
use crate::{
    error::{Result, ensure},
    own,
    step::Step,
    threads::{Scheduler, State, Wait},
};

/// Linux does not know the threads that a word names. So between processes a waiter sleeps as on
/// any futex, and then tries again.
const SHARED_LOCK: Call = Call {
    reply: Reply::Again,
    ..SHARED_WAIT
};

#[cold]
pub fn futex<P: Platform>(
    s: &mut Scheduler<P>,
    command: u32,
    is_shared: bool,
    [address, operation, value, timeout, other, last]: [u64; 6],
) -> Result<Step> {
    let asks_real_time = operation as u32 & FUTEX_CLOCK_REALTIME != 0;
    let clock = match asks_real_time || command == FUTEX_LOCK_PI {
        true => CLOCK_REALTIME,
        false => CLOCK_MONOTONIC,
    };
    match command {
        FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => lock(s, address, is_shared, Some((timeout, clock))),
        FUTEX_TRYLOCK_PI => lock(s, address, is_shared, None),
        FUTEX_UNLOCK_PI if is_shared => {
            s.disown(address, 0)?;
            let wake = [address, FUTEX_WAKE.into(), i32::MAX as u64];
            own::simple(&mut s.space.platform, SHARED_WAKE.number, wake).map(|_| Step::Return(0))
        }
        FUTEX_UNLOCK_PI => s.unlock(address).map(Step::from),
        _ if is_shared => Err(Errno::ENOSYS.into()),
        _ if other == address || other % 4 != 0 => Err(Errno::EINVAL.into()),
        FUTEX_WAIT_REQUEUE_PI => {
            let deadline = s.deadline(timeout, Some(clock))?;
            ensure(s.space.get::<u32>(address)? == value as u32, Errno::EAGAIN)?;
            let wait = Wait::Move {
                address,
                turn: s.next_turn(),
                lock: other,
            };
            s.threads.current().state = State::Waiting(wait, deadline);
            Ok(Step::Handled)
        }
        _ => {
            ensure(value as u32 == 1 && timeout as i32 >= 0, Errno::EINVAL)?;
            ensure(s.space.get::<u32>(address)? == last as u32, Errno::EAGAIN)?;
            let moved = s.move_to_lock(address, other, 1 + timeout as u32 as usize)?;
            Ok(Step::Return(moved as u64))
        }
    }
}

/// Without a `wait`, which is the address of a time and its clock, it only tries.
fn lock<P: Platform>(
    s: &mut Scheduler<P>,
    address: u64,
    is_shared: bool,
    wait: Option<(u64, u32)>,
) -> Result<Step> {
    let (time, clock) = wait.unwrap_or_default();
    let (deadline, id) = (s.deadline(time, Some(clock))?, s.threads.current().id);
    let word = s.claim(address, id)?;
    if word & FUTEX_TID_MASK == id {
        return Ok(Step::Return(0));
    }
    if !is_shared {
        s.check_owner(
            word & FUTEX_TID_MASK,
            if wait.is_some() { id } else { u32::MAX },
        )?;
    }
    ensure(wait.is_some(), Errno::EAGAIN)?;
    if is_shared {
        let command =
            FUTEX_WAIT_BITSET | (u32::from(clock == CLOCK_REALTIME) * FUTEX_CLOCK_REALTIME);
        let args = [
            address,
            command.into(),
            word.into(),
            time,
            0,
            u32::MAX.into(),
        ];
        return Ok(Step::ForwardAs(&SHARED_LOCK, args));
    }
    let wait = Wait::Lock {
        address,
        turn: s.next_turn(),
        was_moved: false,
    };
    s.threads.current().state = State::Waiting(wait, deadline);
    Ok(Step::Handled)
}
