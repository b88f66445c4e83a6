//! Threads that help with one job, and are gone when it is done.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use abi::calls::Sysno;

use crate::{
    call::NEVER,
    futex::{self, Scope, give_way},
    spawn,
    sys::{self, address, address_mut},
    thread,
};

const STACK_SIZE: u64 = 256 << 10;

type Job<'a> = &'a (dyn Fn() + Sync);

/// Calls `job` on each CPU that this thread may use, but on at most `most`.
pub fn run(most: usize, job: Job) {
    // A `vfork` child that is killed would leave its parent the threads' locks.
    let count = if spawn::borrows_memory() { 1 } else { cpus() };
    let ids = Vec::from_iter((1..count.min(most)).map(|_| AtomicU32::new(0)));
    let stacks = ids
        .iter()
        .map_while(|id| Some((id, sys::allocate(STACK_SIZE).ok()?)));
    let helpers = Vec::from_iter(stacks.map(|(id, stack)| {
        // SAFETY: the stack is new. It, `id` and `job` last until the thread has ended, below.
        let started = unsafe { thread::spawn(stack + STACK_SIZE, id, help, address(&job)) };
        (id, stack, started.ok())
    }));
    job();
    for (id, stack, started) in helpers {
        started.inspect(|&number| join(id, number));
        // SAFETY: no thread uses it any more.
        _ = unsafe { sys::raw(Sysno::munmap, [stack, STACK_SIZE]) };
    }
}

extern "C" fn help(job: u64) -> ! {
    // SAFETY: `run` passes one, and waits for this thread.
    (unsafe { *(job as *const Job) })();
    thread::exit()
}

fn join(id: &AtomicU32, number: u32) {
    while id.load(SeqCst) != 0 {
        futex::wait(id, Scope::Shared, number, None, &NEVER);
    }
    // Linux counts it a little longer, and would refuse the program an `unshare`. A tracer may
    // keep it for good.
    let pid = sys::plain(Sysno::getpid, []).unwrap_or(0);
    let is_there = |_: &u32| sys::plain(Sysno::tgkill, [pid, number.into(), 0]).is_ok();
    (0..10_000).take_while(is_there).for_each(|_| give_way());
}

fn cpus() -> usize {
    let mut mask = [0_u64; 16];
    let words = [0, size_of_val(&mask) as u64, address_mut(&mut mask)];
    // SAFETY: it writes at most the mask.
    _ = unsafe { sys::raw(Sysno::sched_getaffinity, words) };
    mask.iter().map(|word| word.count_ones() as usize).sum()
}
