//! `sendmmsg` and `recvmmsg`. The first message crosses as a call of its own, which may wait, and
//! the others follow for as long as none has to.

use abi::calls::Sysno;
use linux_raw_sys::{
    general::UIO_MAXIOV,
    net::{MSG_DONTWAIT, MSG_EOR, MSG_NOSIGNAL},
};
use platform::{
    Cpu, Platform,
    cpu::{RAX, RDX},
};

use crate::{
    error::{Result, recover},
    forward::{MESSAGE_SIZE, Staged},
    memory::Space,
    step::Step,
    threads::Scheduler,
};

const WAIT_FOR_ONE: u64 = 0x1_0000;
/// A `msghdr`, and its length with padding.
const ITEM_SIZE: u64 = MESSAGE_SIZE as u64 + 8;

pub fn first<P: Platform>(s: &mut Scheduler<P>, single: Sysno, args: [u64; 6]) -> Result<Step> {
    let [fd, messages, count, flags, timeout, _] = args;
    if single == Sysno::recvmsg {
        // It must be valid. Linux, too, does not apply it to the first message.
        s.deadline(timeout, None)?;
    }
    Ok(match count as u32 {
        0 => Step::Return(0),
        _ => {
            let flags = flags & !WAIT_FOR_ONE | own_flags(s.space, single, messages)?;
            Step::Forward(single, [fd, messages, flags, 0, 0, 0])
        }
    })
}

/// Unlike `sendmsg`, `sendmmsg` heeds one of each message's flags.
fn own_flags<P: Platform>(space: &mut Space<P>, single: Sysno, message: u64) -> Result<u64> {
    if single != Sysno::sendmsg {
        return Ok(0);
    }
    let flags = recover(space.get::<u32>(message.wrapping_add(48)))?;
    Ok((flags.unwrap_or(0) & MSG_EOR).into())
}

pub struct Batch {
    pub count: u64,
    most: u64,
    /// The call's, and those that keep a later message from waiting.
    flags: u64,
}

impl Batch {
    /// `None` unless the thread with these registers is in one of the two calls.
    #[inline]
    pub fn of(cpu: &Cpu) -> Option<Self> {
        let quietly = match Sysno::new(cpu.gpr[RAX] as u32 as usize)? {
            Sysno::sendmmsg => MSG_DONTWAIT | MSG_NOSIGNAL,
            Sysno::recvmmsg => MSG_DONTWAIT,
            _ => return None,
        };
        let most = (cpu.gpr[RDX] as u32).min(UIO_MAXIOV).into();
        Some(Self {
            count: 0,
            most,
            flags: cpu.syscall_arguments()[3] & !WAIT_FOR_ONE | u64::from(quietly),
        })
    }

    /// Notes that `moved` had this `length`, and gives the next message.
    pub fn after<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        moved: &Staged,
        length: u64,
    ) -> Result<Option<Staged>> {
        let mut args = moved.args;
        space.put(args[1].saturating_add(MESSAGE_SIZE as u64), length as u32)?;
        self.count += 1;
        args[1] += ITEM_SIZE;
        if self.count < self.most {
            args[2] = self.flags | own_flags(space, moved.call.number, args[1])?;
        }
        // On a stream, a message after one that was cut short would leave a hole.
        let is_short = moved.call.number == Sysno::sendmsg
            && length < moved.capacity + u64::from(moved.has_more);
        Ok((self.count < self.most && !is_short).then(|| Staged::new(moved.call, args)))
    }
}
