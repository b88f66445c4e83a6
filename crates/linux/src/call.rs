//! A system call that a signal can cut short, with no gap between looking for one and sleeping.

use core::{arch::asm, sync::atomic::AtomicU64};

use abi::calls::Errno;
use platform::{Outcome, Request};

use crate::sys::address_mut;

/// The bytes of the look at `stop`, the branch and the `syscall`.
const WINDOW: u64 = 8;
/// What `rcx` holds after the window, unless the call has put its return address there.
const NOT_STARTED: u64 = 0;
const INTERRUPTED: u64 = 1;

/// The `stop` of a call that nothing stops.
pub static NEVER: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" {
    /// The linker gathers the address of every window between these.
    static pageblind_windows: u64;
    static pageblind_windows_end: u64;
}

/// An [`Outcome`] as two words.
pub struct Raw {
    pub reply: i64,
    pub cut: u64,
}

impl Raw {
    #[inline]
    pub fn is(&self, errno: Errno) -> bool {
        self.cut == 0 && self.reply == -i64::from(errno.into_raw())
    }
}

impl From<Raw> for Outcome {
    fn from(raw: Raw) -> Self {
        match raw.cut {
            0 => Self::Replied(raw.reply),
            1 => Self::NotStarted,
            _ => Self::Interrupted,
        }
    }
}

/// Makes a call (its number, then its arguments) unless `stop` is set. Whoever sets `stop` later
/// must also signal this thread.
///
/// # Safety
/// As for [`crate::sys::raw`].
// Linux leaves the CPU unable to predict returns, so it must not be a function of its own.
#[inline(always)]
pub unsafe fn unless(stop: &AtomicU64, &[number, a, b, c, d, e, f]: &[u64; 7]) -> Raw {
    let (reply, rcx): (i64, u64);
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "2: cmp qword ptr [r11], 0", "jne 3f", "syscall", "3:",
            ".pushsection .windows, \"a\"", ".quad 2b", ".popsection",
            inout("rax") number => reply, inout("rcx") NOT_STARTED => rcx,
            inout("r11") stop.as_ptr() => _,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            options(nostack),
        );
    }
    let cut = if rcx > INTERRUPTED { 0 } else { rcx + 1 };
    Raw { reply, cut }
}

/// The `rip` and `rcx` with which a thread goes on after a signal.
///
/// Linux puts a call that it would restart back on its `syscall`, which has set `rcx` by then.
pub fn cut_short(rip: u64, rcx: u64) -> (u64, u64) {
    // SAFETY: the linker script makes them the ends of a list of words.
    let windows = unsafe {
        let (start, end) = (
            &raw const pageblind_windows,
            &raw const pageblind_windows_end,
        );
        core::slice::from_raw_parts(start, (end.addr() - start.addr()) / size_of::<u64>())
    };
    match windows.iter().find(|&&at| (at..at + WINDOW).contains(&rip)) {
        Some(at) => (at + WINDOW, rcx.min(INTERRUPTED)),
        None => (rip, rcx),
    }
}

/// A request as a number and arguments. Linux is this process's kernel, so nothing is copied.
#[inline(always)]
pub fn words(request: &mut Request) -> [u64; 7] {
    let base = address_mut(request.data_mut());
    let [a, b, c, d, e, f] = request.place(base);
    [request.number().into(), a, b, c, d, e, f]
}
