//! Sleeping on a word, and waking those who do.

use core::sync::atomic::{AtomicU32, AtomicU64};

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::{FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAKE};

use crate::{
    call::{self, NEVER},
    signals::CAUGHT,
    sys::{self, address},
};

const SECOND: u64 = 1_000_000_000;

/// Who may use a word. Its sleepers and its wakers must agree on that.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Scope {
    Private = FUTEX_PRIVATE_FLAG,
    /// Other processes too, and Linux when it clears a thread's id.
    Shared = 0,
}

/// Sleeps while `word` is `seen` and `stop` is clear. It may return early, and says whether the time
/// ran out.
pub fn wait(
    word: &AtomicU32,
    scope: Scope,
    seen: u32,
    nanoseconds: Option<u64>,
    stop: &AtomicU64,
) -> bool {
    let time = nanoseconds.map(|time| [time / SECOND, time % SECOND]);
    let call = [
        Sysno::futex as u64,
        address(word),
        (FUTEX_WAIT | scope as u32).into(),
        seen.into(),
        time.as_ref().map_or(0, address),
        0,
        0,
    ];
    // SAFETY: it reads the word and the time.
    unsafe { call::unless(stop, &call) }.is(Errno::ETIMEDOUT)
}

pub fn wake(word: &AtomicU32, scope: Scope, most: i32) {
    let words = [
        address(word),
        (FUTEX_WAKE | scope as u32).into(),
        most as u64,
    ];
    // SAFETY: waking touches no memory.
    _ = unsafe { sys::raw(Sysno::futex, words) };
}

/// For a private word.
pub fn wake_one(word: &AtomicU32) {
    wake(word, Scope::Private, 1);
}

/// Sleeps until a signal, or the time is up.
pub fn sleep(nanoseconds: Option<u64>) {
    wait(&AtomicU32::new(0), Scope::Private, 0, nanoseconds, &CAUGHT);
}

/// Lets another thread run.
pub fn give_way() {
    wait(&AtomicU32::new(0), Scope::Private, 0, Some(20_000), &NEVER);
}
