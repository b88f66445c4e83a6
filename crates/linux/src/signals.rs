//! The one handler for every signal that the runtime catches.

use core::{
    arch::global_asm,
    sync::atomic::{AtomicPtr, AtomicU64, Ordering::SeqCst},
};

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::*;
use platform::{Disposition, SignalInfo, Trap};

use crate::{
    call, copy,
    sys::{self, abort, address, address_mut},
};

/// Ends a worker's call. It is one of [`FAULTS`], so it is always caught.
pub const CANCEL: u32 = SIGBUS;
/// The runtime needs these at all times, whatever the program does with them.
const FAULTS: u64 = bit(SIGSEGV) | bit(SIGBUS) | bit(SIGILL) | bit(SIGFPE) | bit(SIGTRAP);
/// A terminal sends these to a background job, unless the thread that uses it blocks them.
const JOB_CONTROL: u64 = bit(SIGTTIN) | bit(SIGTTOU);
pub const STACK_SIZE: u64 = 64 << 10;
const DEFAULT: u64 = 0;
const IGNORE: u64 = 1;

/// The signals that were caught and not yet taken.
pub static CAUGHT: AtomicU64 = AtomicU64::new(0);
static CAUGHT_LATELY: AtomicU64 = AtomicU64::new(0);
static WORKER_MASK: AtomicU64 = AtomicU64::new(0);
/// One place a signal is enough, since a caught one stays blocked until it is taken.
static INFORMATION: [[AtomicU64; 16]; 64] = [const { [const { AtomicU64::new(0) }; 16] }; 64];

/// Where a thread goes on that has trapped at an address, if that was foreseen.
pub type Recovery = fn(u64, Trap) -> Option<u64>;
static RECOVERY: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());

/// Linux's `ucontext`.
#[repr(C)]
struct Context {
    head: [u64; 5],
    r8_to_rdx: [u64; 13],
    rax: u64,
    rcx: u64,
    rsp: u64,
    rip: u64,
    flags_and_segments: [u64; 2],
    error: u64,
    vector: u64,
    tail: [u64; 11],
    mask: u64,
}

global_asm!(".globl pageblind_restorer", "pageblind_restorer:", "mov eax, {}", "syscall", const Sysno::rt_sigreturn as u32);

unsafe extern "C" {
    safe static pageblind_restorer: u8;
}

pub const fn bit(signal: u32) -> u64 {
    1 << (signal.wrapping_sub(1) % 64)
}

/// Starts catching faults, on a stack of their own. Gives what was blocked, and what was ignored.
pub fn install(recovery: Recovery) -> Result<(u64, u64), Errno> {
    RECOVERY.store(recovery as *mut (), SeqCst);
    // SAFETY: the memory is new.
    unsafe { use_stack(sys::allocate(STACK_SIZE)?) }?;
    let mut ignored = 0;
    for signal in 1..=64 {
        let catch = (FAULTS & bit(signal) != 0).then(|| action(handle as *const () as u64, 0));
        ignored |= if exchange(signal, catch) == IGNORE {
            bit(signal)
        } else {
            0
        };
    }
    Ok((block(u64::MAX), ignored))
}

/// Has the calling thread's handlers run on the [`STACK_SIZE`] bytes from `start`.
///
/// # Safety
/// Nothing else may use them while the thread lives.
pub unsafe fn use_stack(start: u64) -> Result<(), Errno> {
    let stack = [start, 0, STACK_SIZE];
    // SAFETY: it reads `stack`.
    unsafe { sys::raw(Sysno::sigaltstack, [address(&stack), 0]) }.map(drop)
}

pub fn dispose(signal: u32, disposition: Disposition, flags: u64) {
    let handler = match disposition {
        _ if FAULTS & bit(signal) != 0 => return,
        Disposition::Default => DEFAULT,
        Disposition::Ignore => IGNORE,
        Disposition::Catch => handle as *const () as u64,
    };
    exchange(signal, Some(action(handler, flags)));
}

/// Gives the mask before.
pub fn block(mask: u64) -> u64 {
    let for_workers = (mask | !JOB_CONTROL) & !FAULTS;
    if worker_mask() != for_workers {
        WORKER_MASK.store(for_workers, SeqCst);
    }
    // A signal that waits to be taken must not be caught again. One that is caught between the
    // look and the call would be unblocked, so it starts the look again.
    let mut before = 0;
    loop {
        CAUGHT_LATELY.store(0, SeqCst);
        let wanted = (mask | CAUGHT.load(SeqCst)) & !FAULTS;
        let call = [
            Sysno::rt_sigprocmask as u64,
            SIG_SETMASK.into(),
            address(&wanted),
            address_mut(&mut before),
            8,
            0,
            0,
        ];
        // SAFETY: it reads and writes one word each.
        if unsafe { call::unless(&CAUGHT_LATELY, &call) }.cut == 0 {
            return before;
        }
    }
}

pub fn worker_mask() -> u64 {
    WORKER_MASK.load(SeqCst)
}

pub fn set_mask(mask: u64) -> u64 {
    let mut before = 0_u64;
    // SAFETY: it reads and writes one word each.
    _ = unsafe {
        sys::raw(
            Sysno::rt_sigprocmask,
            [
                SIG_SETMASK.into(),
                address(&mask),
                address_mut(&mut before),
                8,
            ],
        )
    };
    before
}

#[inline(always)]
pub fn take() -> Option<SignalInfo> {
    (CAUGHT.load(SeqCst) != 0).then(take_first)?
}

#[cold]
fn take_first() -> Option<SignalInfo> {
    let index = CAUGHT.load(SeqCst).trailing_zeros() as usize;
    let words = INFORMATION
        .get(index)?
        .each_ref()
        .map(|word| word.load(SeqCst));
    CAUGHT.fetch_and(!(1 << index), SeqCst);
    Some(information(words))
}

pub fn information([signal, code, fields @ ..]: [u64; 16]) -> SignalInfo {
    SignalInfo {
        signal: signal as i32,
        errno: (signal >> 32) as i32,
        code: code as i32,
        padding: 0,
        fields,
    }
}

/// In a thread that blocks it: takes the signal that Linux has sent along with an error.
#[inline]
pub fn take_raised(raw: &call::Raw) -> Option<[u64; 16]> {
    (raw.is(Errno::EPIPE) || raw.is(Errno::EFBIG)).then_some(())?;
    let (set, no_time, mut words) = (bit(SIGPIPE) | bit(SIGXFSZ), [0_u64; 2], [0_u64; 16]);
    let args = [address(&set), address_mut(&mut words), address(&no_time), 8];
    // SAFETY: it reads the set and the time, and writes one `siginfo_t`.
    unsafe { sys::raw(Sysno::rt_sigtimedwait, args) }
        .ok()
        .map(|_| words)
}

/// Lets `signal` end the process.
pub fn expose(signal: u32) {
    exchange(signal, Some(action(DEFAULT, 0)));
    set_mask(!bit(signal));
}

fn action(handler: u64, flags: u64) -> [u64; 4] {
    let own = SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_RESTORER;
    [
        handler,
        flags | u64::from(own),
        address(&pageblind_restorer),
        u64::MAX,
    ]
}

/// Gives the handler before.
fn exchange(signal: u32, new: Option<[u64; 4]>) -> u64 {
    let mut before = [0_u64; 4];
    // SAFETY: both are a `struct sigaction`, and the handler is ours or none.
    _ = unsafe {
        sys::raw(
            Sysno::rt_sigaction,
            [
                signal.into(),
                new.as_ref().map_or(0, address),
                address_mut(&mut before),
                8,
            ],
        )
    };
    before[0]
}

extern "C" fn handle(signal: u32, words: &[u64; 16], context: &mut Context) {
    let (code, rip) = (words[1] as i32, context.rip);
    if FAULTS & bit(signal) != 0 && code > 0 {
        let trap = Trap {
            signal: signal as u8,
            code,
            address: words[2],
            vector: context.vector,
            error: context.error,
        };
        // SAFETY: `install` stored such a function before any fault was caught.
        let recover = unsafe { core::mem::transmute::<*mut (), Recovery>(RECOVERY.load(SeqCst)) };
        if let Some(recovery) = copy::recovery(rip) {
            (context.rip, context.rax) = (recovery, 1);
        } else if let Some(recovery) = recover(rip, trap) {
            context.rip = recovery;
        } else {
            abort(format_args!(
                "internal error: signal {signal} at {rip:#x}, for address {:#x}",
                words[2]
            ));
        }
        return;
    }
    (context.rip, context.rcx) = call::cut_short(rip, context.rcx);
    if (FAULTS | JOB_CONTROL) & bit(signal) != 0
        && let Ok(pid) = sys::plain(Sysno::getpid, [])
        && sys::plain(Sysno::gettid, []) != Ok(pid)
    {
        // In a worker, or on a later core. What is not its own cancellation is the program's.
        if (signal, code) != (CANCEL, SI_TKILL) {
            _ = sys::plain(Sysno::tkill, [pid, signal.into()]);
        }
        return;
    }
    INFORMATION[bit(signal).trailing_zeros() as usize]
        .iter()
        .zip(words)
        .for_each(|(to, &word)| to.store(word, SeqCst));
    CAUGHT.fetch_or(bit(signal), SeqCst);
    CAUGHT_LATELY.store(1, SeqCst);
    context.mask |= bit(signal) & !FAULTS;
}
