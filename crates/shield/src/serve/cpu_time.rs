//! A thread's CPU time. With one thread, it is Linux's.

use abi::calls::Sysno as S;
use linux_raw_sys::general::{CLOCK_THREAD_CPUTIME_ID, RUSAGE_SELF, RUSAGE_THREAD};
use platform::Platform;
use zerocopy::IntoBytes;

use crate::{
    error::Result,
    identity::thread_of_clock,
    own::{self, NANOSECONDS, Own},
    send::Sender,
    step::Step,
};

#[inline]
pub fn clock_gettime<P: Platform>(s: &mut Sender<P>, args: [u64; 6]) -> Result<Step> {
    let id = match args[0] as u32 {
        CLOCK_THREAD_CPUTIME_ID => Some(0),
        clock => thread_of_clock(clock as i32),
    };
    let Some(index) = id
        .filter(|_| has_own_times(s))
        .and_then(|id| s.threads.index_or_own(id))
    else {
        return Ok(Step::Forward(S::clock_gettime, args));
    };
    let time = s.scheduler().cpu_time(index)?;
    (s.space
        .put(args[1], [time / NANOSECONDS, time % NANOSECONDS]))
    .map(Step::from)
}

pub fn getrusage<P: Platform>(s: &mut Sender<P>, args: [u64; 6]) -> Result<Step> {
    if args[0] as u32 != RUSAGE_THREAD || !has_own_times(s) {
        return Ok(Step::Forward(S::getrusage, args));
    }
    let index = s.threads.current;
    let (time, mut usage) = (s.scheduler().cpu_time(index)?, [0_u64; 18]);
    let out = &mut [Own::Int(RUSAGE_SELF.into()), Own::Out(usage.as_mut_bytes())];
    own::call(&mut s.space.platform, S::getrusage, out, 0)?;
    usage[..4].copy_from_slice(&[time / NANOSECONDS, time % NANOSECONDS / 1000, 0, 0]);
    s.space.write(args[1], usage.as_bytes()).map(Step::from)
}

fn has_own_times<P>(s: &Sender<P>) -> bool {
    s.threads.identity.has_had_threads() && !s.recording.is_on()
}
