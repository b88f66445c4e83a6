//! `membarrier`.

use abi::calls::{Arg, Call, Errno, Reply, Sysno, call};
use platform::Platform;

use crate::{
    error::{Result, ensure},
    step::Step,
    threads::Scheduler,
};

// From `<linux/membarrier.h>`. The next bit after each expedited command registers for it.
const QUERY: u32 = 0;
const GLOBAL: u32 = 1;
const GLOBAL_EXPEDITED: u32 = 2;
const REGISTER_GLOBAL: u32 = 4;
const PRIVATE: u32 = 8;
const REGISTER_PRIVATE: u32 = 16;
const SYNC_CORE: u32 = 32;
const REGISTER_SYNC_CORE: u32 = 64;
const GET_REGISTRATIONS: u32 = 512;
const ALL: u32 = 127 | GET_REGISTRATIONS;

const ON_LINUX: Call = call(Sysno::membarrier, &[Arg::Int], Reply::Zero);

pub fn membarrier<P: Platform>(
    s: &mut Scheduler<P>,
    [command, flags, ..]: [u64; 6],
) -> Result<Step> {
    ensure(flags as u32 == 0, Errno::EINVAL)?;
    let on_linux = |command: u32| Step::ForwardAs(&ON_LINUX, [command.into(), 0, 0, 0, 0, 0]);
    let (command, registered) = (command as u32, &mut s.threads.barriers);
    if matches!(
        command,
        REGISTER_GLOBAL | REGISTER_PRIVATE | REGISTER_SYNC_CORE
    ) {
        *registered |= command;
    }
    Ok(match command {
        QUERY => Step::Return(ALL.into()),
        GET_REGISTRATIONS => Step::Return((*registered).into()),
        // Where Linux does not run the program itself, only its slow barrier reaches those who do.
        GLOBAL_EXPEDITED if !P::SHARES_FILES => on_linux(GLOBAL),
        GLOBAL | GLOBAL_EXPEDITED | REGISTER_GLOBAL => on_linux(command),
        REGISTER_PRIVATE | REGISTER_SYNC_CORE => Step::Return(0),
        PRIVATE | SYNC_CORE => {
            ensure(*registered & command << 1 != 0, Errno::EPERM)?;
            // A core that has halted has finished its stores.
            s.space.platform.halt_others();
            Step::Return(0)
        }
        _ => return Err(Errno::EINVAL.into()),
    })
}
