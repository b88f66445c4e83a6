//! Calls about the calling thread.

use platform::{Exit, Platform};
use abi::{
    calls::{Errno, Sysno},
    layout::PROGRAM,
};
use linux_raw_sys::{general::*, prctl};
use rand_core::Rng;

use crate::{error::{Error, Result, ensure, recover}, host::{self, Own}, relay::Step, state::Shield, thread::{self, State, Wait}};

const ARCH_GET_FS: u32 = 0x1003;
const ROBUST_HEAD_SIZE: u64 = 24;
/// The most that Linux gives in one call.
const MOST_RANDOM_BYTES: u64 = (32 << 20) - 1;

pub fn exit_group(status: u64) -> Result<()> {
    Err(Error::exit(Exit::Status(status as u8)))
}

/// Threads share one CPU, so each sees all that the others did.
pub fn membarrier([command, flags, ..]: [u64; 6]) -> Result<u64> {
    const PRIVATE_COMMANDS: u32 = 0b111_1000;
    let command = command as u32;
    ensure(
        flags as u32 == 0 && command & !PRIVATE_COMMANDS == 0 && command.count_ones() <= 1,
        Errno::EINVAL,
    )?;
    Ok(if command == 0 {
        PRIVATE_COMMANDS.into()
    } else {
        0
    })
}

impl<P: Platform> Shield<P> {
    pub(super) fn exit_thread(&mut self, status: u64) -> Result<Step> {
        if self
            .task
            .threads
            .iter()
            .filter(|thread| !matches!(thread.state, State::Exited))
            .count()
            == 1
        {
            exit_group(status)?;
        }
        _ = recover(self.release_robust_futexes(self.task.current))?;
        let thread = self.task.thread();
        thread.state = State::Exited;
        let (id, address) = (thread.id, thread.clear_id);
        self.task.identity.remove_thread(id);
        if address != 0 && recover(self.space.put(address, 0_u32))?.is_ok() {
            self.wake_one(address)?;
        }
        self.masks_changed()?;
        Ok(Step::Handled)
    }

    pub(super) fn gettid(&mut self) -> Result<u64> {
        Ok(self.task.thread().id.into())
    }

    pub(super) fn set_tid_address(&mut self, address: u64) -> Result<u64> {
        self.task.thread().clear_id = address;
        self.gettid()
    }

    pub(super) fn set_robust_list(&mut self, [head, size, ..]: [u64; 6]) -> Result<()> {
        ensure(size == ROBUST_HEAD_SIZE, Errno::EINVAL)?;
        self.task.thread().robust_list = head;
        Ok(())
    }

    pub(super) fn get_robust_list(&mut self, [id, head, size, ..]: [u64; 6]) -> Result<()> {
        let index = if id as u32 == 0 {
            self.task.current
        } else {
            self.task.index_of(id as u32).ok_or(Errno::ESRCH)?
        };
        self.space.put(size, ROBUST_HEAD_SIZE)?;
        self.space.put(head, self.task.threads[index].robust_list)
    }

    pub(super) fn yield_now(&mut self) -> Result<Step> {
        self.task.slice = 0;
        self.forward_as(Sysno::sched_yield, [0; 6])
    }

    pub(super) fn nanosleep(&mut self, [time, left, ..]: [u64; 6]) -> Result<Step> {
        self.clock_nanosleep([CLOCK_MONOTONIC.into(), 0, time, left, 0, 0])
    }

    pub(super) fn clock_nanosleep(
        &mut self,
        [clock, flags, time, left, ..]: [u64; 6],
    ) -> Result<Step> {
        let clock = clock as u32;
        ensure(
            matches!(
                clock,
                CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME | CLOCK_TAI
            ),
            Errno::EINVAL,
        )?;
        let absolute = flags as u32 & TIMER_ABSTIME != 0;
        let deadline = self
            .deadline(time, absolute.then_some(clock))?
            .ok_or(Errno::EFAULT)?;
        self.task.thread().state = State::Waiting(
            Wait::Sleep {
                left: if absolute { 0 } else { left },
            },
            Some(deadline),
        );
        Ok(Step::Handled)
    }

    pub(super) fn arch_prctl(&mut self, [command, value, ..]: [u64; 6]) -> Result<()> {
        let cpu = &mut self.task.thread().cpu;
        match command as u32 {
            ARCH_SET_FS => {
                ensure(value < PROGRAM.end, Errno::EPERM)?;
                cpu.fs_base = value;
                Ok(())
            }
            ARCH_GET_FS => self.space.put(value, cpu.fs_base),
            _ => Err(Errno::EINVAL.into()),
        }
    }

    pub(super) fn prctl(&mut self, args: [u64; 6]) -> Result<Step> {
        let pid = self.task.identity.pid;
        let thread = self.task.thread();
        match args[0] as u32 {
            prctl::PR_GET_NAME => self.space.put(args[1], thread.name)?,
            prctl::PR_SET_NAME => {
                thread.name = thread::name(&self.space.string(args[1], 15)?);
                if thread.id == pid {
                    host::call(
                        &mut self.space.platform,
                        Sysno::prctl,
                        &mut [Own::Int(args[0]), Own::In(&thread.name)],
                        0,
                    )?;
                }
            }
            _ => return self.forward_or_decline(Sysno::prctl, |_| args),
        }
        Ok(Step::Return(0))
    }

    /// The host would apply the other flags to the runtime, where they could make data executable.
    pub(super) fn personality(&mut self, args: [u64; 6]) -> Result<Step> {
        const QUERY: u32 = u32::MAX;
        const NAMES_ONLY: u32 = 0x2_0008;
        let persona = args[0] as u32;
        ensure(
            persona == QUERY || persona & !NAMES_ONLY == 0,
            Errno::EINVAL,
        )?;
        self.forward_as(Sysno::personality, args)
    }

    pub(super) fn getrandom(&mut self, [address, length, flags, ..]: [u64; 6]) -> Result<u64> {
        ensure(
            flags as u32 & !(GRND_NONBLOCK | GRND_RANDOM | GRND_INSECURE) == 0,
            Errno::EINVAL,
        )?;
        let length = length.min(MOST_RANDOM_BYTES);
        let mut stream = self.random.stream(&mut self.space.platform);
        let mut buffer = [0; 1024];
        for done in (0..length).step_by(buffer.len()) {
            let part = &mut buffer[..(length - done).min(1024) as usize];
            stream.fill_bytes(part);
            self.space.write(address.saturating_add(done), part)?;
        }
        Ok(length)
    }
}
