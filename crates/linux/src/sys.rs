//! Raw system calls, and the runtime's own part of the address space.

use core::{
    arch::x86_64::_rdtsc,
    fmt::{self, Write},
    num::NonZero,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use abi::{
    calls::{Errno, Sysno},
    layout::PAGE_SIZE,
    status,
};
use linux_raw_sys::general::{
    MADV_NOHUGEPAGE, MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, O_CLOEXEC,
    PROT_READ, PROT_WRITE, RLIMIT_AS,
};
use platform::Shortage;

/// The pager's frames.
pub const FRAMES: Range<u64> = 0x7c30_0000_0000..0x7d30_0000_0000;
/// The runtime's heap, stacks and views of files.
const OWN: Range<u64> = 0x7d30_0000_0000..0x7ff0_0000_0000;

pub const HUGE_PAGE: u64 = 2 << 20;

pub const READ_WRITE: u32 = PROT_READ | PROT_WRITE;
pub const PRIVATE_ZEROS: u32 = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

static NEXT_OWN: AtomicU64 = AtomicU64::new(OWN.start);
/// The length of the last mapping for which Linux had no room, or zero.
static REFUSED: AtomicU64 = AtomicU64::new(0);

/// # Safety
/// Pointers among the arguments must suit the call, and it must not change memory that Rust uses.
pub unsafe fn raw<const N: usize>(number: Sysno, arguments: [u64; N]) -> Result<u64, Errno> {
    let [a, b, c, d, e, f] =
        core::array::from_fn(|index| arguments.get(index).map_or(0, |&value| value as usize));
    // SAFETY: the caller's promise.
    let reply = unsafe { syscalls::syscall6(number, a, b, c, d, e, f) };
    if number == Sysno::mmap && reply == Err(Errno::ENOMEM) {
        REFUSED.store(b as u64, Relaxed);
    }
    reply.map(|value| value as u64)
}

/// Whether the limit on address space is why Linux last refused a mapping. It tells once.
pub fn take_shortage() -> Option<Shortage> {
    let refused = NonZero::new(REFUSED.swap(0, Relaxed))?.get();
    let ([limit, _], mut text) = (limits(RLIMIT_AS).ok()?, [0; 24]);
    // SAFETY: they read the name, and write at most `text`.
    unsafe {
        let fd = raw(
            Sysno::open,
            [address(c"/proc/self/statm"), O_CLOEXEC.into()],
        )
        .ok()?;
        _ = raw(Sysno::read, [fd, address_mut(&mut text), text.len() as u64]);
        _ = plain(Sysno::close, [fd]);
    }
    let pages = str::from_utf8(&text).ok()?.split(' ').next()?;
    let used = pages.parse::<u64>().ok()?.saturating_mul(PAGE_SIZE);
    let need = used.saturating_add(refused);
    (need > limit).then_some(Shortage { limit, need })
}

/// A call that takes no pointer and changes no memory.
pub fn plain<const N: usize>(number: Sysno, arguments: [u64; N]) -> Result<u64, Errno> {
    // SAFETY: its callers keep to such calls, which nothing checks.
    unsafe { raw(number, arguments) }
}

#[inline(always)]
pub fn time_stamp() -> u64 {
    // SAFETY: every x86-64 CPU has one.
    unsafe { _rdtsc() }
}

/// The soft and the hard limit of a resource.
pub fn limits(resource: u32) -> Result<[u64; 2], Errno> {
    let mut limits = [0; 2];
    // SAFETY: it writes the two.
    unsafe {
        raw(
            Sysno::getrlimit,
            [resource.into(), address_mut(&mut limits)],
        )
    }?;
    Ok(limits)
}

pub fn address<T: ?Sized>(value: &T) -> u64 {
    core::ptr::from_ref(value).cast::<u8>() as u64
}

pub fn address_mut<T: ?Sized>(value: &mut T) -> u64 {
    core::ptr::from_mut(value).cast::<u8>() as u64
}

/// Starts the runtime's own mappings at a random place.
pub fn scatter_own(random: u64) {
    NEXT_OWN.store(OWN.start + random % (1 << 28) * PAGE_SIZE, Relaxed);
}

/// Maps something where the program cannot name it, with a free page after it.
pub fn map_own(
    length: u64,
    protection: u32,
    flags: u32,
    fd: i32,
    offset: u64,
) -> Result<u64, Errno> {
    let step = length
        .checked_next_multiple_of(PAGE_SIZE)
        .filter(|&step| step < 1 << 41)
        .ok_or(Errno::ENOMEM)?
        + PAGE_SIZE;
    let alignment = if length < HUGE_PAGE {
        PAGE_SIZE
    } else {
        HUGE_PAGE
    };
    for _ in 0..1 << 20 {
        let at = NEXT_OWN.fetch_add(step + alignment - PAGE_SIZE, Relaxed);
        let at = at.next_multiple_of(alignment);
        if at + step > OWN.end {
            NEXT_OWN.store(OWN.start, Relaxed);
            continue;
        }
        let flags = flags | MAP_FIXED_NOREPLACE;
        // SAFETY: it replaces nothing.
        match unsafe {
            raw(
                Sysno::mmap,
                [
                    at,
                    length,
                    protection.into(),
                    flags.into(),
                    fd as u64,
                    offset,
                ],
            )
        } {
            Err(Errno::EEXIST) => {}
            mapped => return mapped,
        }
    }
    Err(Errno::ENOMEM)
}

pub fn allocate(length: u64) -> Result<u64, Errno> {
    map_own(length, READ_WRITE, PRIVATE_ZEROS, -1, 0)
}

/// Forbids huge pages there, which would put frames back in the order of their addresses.
pub fn keep_pages_small(range: &Range<u64>) {
    let arguments = [range.start, range.end - range.start, MADV_NOHUGEPAGE.into()];
    // SAFETY: it changes no byte. Kernels without huge pages refuse it.
    _ = unsafe { raw(Sysno::madvise, arguments) };
}

pub fn exit(status: u8) -> ! {
    loop {
        _ = plain(Sysno::exit_group, [status.into()]);
    }
}

/// Ends the process with one line, without the heap.
pub fn abort(message: fmt::Arguments) -> ! {
    match take_shortage() {
        Some(shortage) => say(format_args!("{message}; {shortage}")),
        None => say(message),
    }
    exit(status::FAILED)
}

pub fn say(message: fmt::Arguments) {
    struct Stderr;
    impl Write for Stderr {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            // SAFETY: it reads `text` only.
            unsafe { raw(Sysno::write, [2, address(text), text.len() as u64]) }
                .map(drop)
                .map_err(|_| fmt::Error)
        }
    }
    _ = writeln!(Stderr, "pageblind: {message}");
}
