//! `sendmmsg` and `recvmmsg`. The first message crosses as a call of its own, which may wait, and
//! the others follow for as long as none has to.

use platform::{cpu::{RAX, RDX}, Platform};
use abi::calls::{self, Errno, Sysno};
use linux_raw_sys::{
    general::UIO_MAXIOV,
    net::{MSG_DONTWAIT, MSG_NOSIGNAL},
};

use crate::{error::{Result, recover}, forward::{MESSAGE_SIZE, Staged}, relay::Step, state::Shield};

const WAIT_FOR_ONE: u64 = 0x1_0000;
/// A `msghdr`, and its length with padding.
const ITEM_SIZE: u64 = MESSAGE_SIZE as u64 + 8;

impl<P: Platform> Shield<P> {
    pub(super) fn first_message(&mut self, single: Sysno, args: [u64; 6]) -> Result<Step> {
        let [fd, messages, count, flags, timeout, _] = args;
        if single == Sysno::recvmsg {
            // It must be valid. Linux, too, does not apply it to the first message.
            self.deadline(timeout, None)?;
        }
        if count as u32 == 0 {
            return Ok(Step::Return(0));
        }
        self.forward_as(single, [fd, messages, flags & !WAIT_FOR_ONE, 0, 0, 0])
    }

    /// What a thread's call returns, given the `length` of the message that was just moved.
    pub fn further_messages(&mut self, index: usize, first: &Staged, length: u64) -> Result<u64> {
        let registers = &self.task.threads[index].cpu.gpr;
        let quietly = match Sysno::new(registers[RAX] as u32 as usize) {
            Some(Sysno::sendmmsg) => MSG_DONTWAIT | MSG_NOSIGNAL,
            Some(Sysno::recvmmsg) => MSG_DONTWAIT,
            _ => return Ok(length),
        };
        let most = u64::from((registers[RDX] as u32).min(UIO_MAXIOV));
        let call = calls::find(first.call.number, &first.args).ok_or(Errno::ENOSYS)?;
        let (mut args, mut count) = (first.args, 0);
        args[2] |= u64::from(quietly);
        let mut moved = Ok((length, first.capacity + u64::from(first.has_more)));
        while let Ok((length, capacity)) = moved {
            self.space
                .put(args[1] + MESSAGE_SIZE as u64, length as u32)?;
            (args[1], count) = (args[1] + ITEM_SIZE, count + 1);
            // On a stream, a message after one that was cut short would leave a hole.
            if count == most || call.number == Sysno::sendmsg && length < capacity {
                break;
            }
            moved = recover(self.stage(call, args).and_then(|staged| {
                Ok((
                    self.make_now(&staged)?,
                    staged.capacity + u64::from(staged.has_more),
                ))
            }))?;
        }
        Ok(count)
    }
}
