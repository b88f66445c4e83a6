//! Copies that survive a fault.

use core::arch::global_asm;

use abi::layout::PAGE_SIZE;

use crate::sys;

// `rep movsb` is slow to start, and most copies are short.
global_asm!(
    r"
    .globl pageblind_exchange, pageblind_copy, pageblind_copy_returns
    .p2align 5
pageblind_copy:
    xor eax, eax
    lea rcx, [rdx - 16]
    cmp rcx, 256
    ja 2f
    movups xmm0, [rsi]
    movups [rdi], xmm0
1:  movups xmm0, [rsi + rcx]
    movups [rdi + rcx], xmm0
    sub rcx, 16
    jg 1b
    ret
pageblind_exchange:
    mov eax, esi
    lock cmpxchg [rdi], edx
    mov [rcx], eax
    xor eax, eax
    ret
2:  mov rcx, rdx
    rep movsb
pageblind_copy_returns:
    ret
"
);

unsafe extern "C" {
    /// Gives zero, unless the signal handler cuts it short.
    fn pageblind_copy(to: u64, from: u64, length: u64) -> u64;
    fn pageblind_exchange(address: u64, old: u32, new: u32, found: &mut u32) -> u64;
    safe static pageblind_copy_returns: u8;
}

/// Where a copy that faulted at `rip` goes on, with a result other than zero.
pub fn recovery(rip: u64) -> Option<u64> {
    let end = sys::address(&pageblind_copy_returns);
    (pageblind_copy as *const () as u64..end)
        .contains(&rip)
        .then_some(end)
}

/// An error is the first address that was not read.
#[inline]
pub fn read(address: u64, bytes: &mut [u8]) -> Result<(), u64> {
    let to = sys::address_mut(bytes);
    // SAFETY: it writes within `bytes`, and reading may fault.
    by_page(address, bytes.len(), |done, length| unsafe {
        pageblind_copy(to + done, address + done, length)
    })
}

/// # Safety
/// The destination must be the program's memory, which Rust does not use.
#[inline]
pub unsafe fn write(address: u64, bytes: &[u8]) -> Result<(), u64> {
    // SAFETY: it reads within `bytes`, and the caller vouches for the rest.
    by_page(address, bytes.len(), |done, length| unsafe {
        pageblind_copy(address + done, sys::address(bytes) + done, length)
    })
}

/// Stores `new` if the word is `old`, in one step. Says whether it was.
///
/// # Safety
/// As for [`write`].
pub unsafe fn exchange(address: u64, old: u32, new: u32) -> Result<bool, u64> {
    let mut found = 0;
    // SAFETY: the caller's promise.
    match unsafe { pageblind_exchange(address, old, new, &mut found) } {
        0 => Ok(found == old),
        _ => Err(address),
    }
}

/// Gives the count of bytes before the first fault. Both addresses start a page.
///
/// # Safety
/// Rust must not use the destination.
pub unsafe fn between(to: u64, from: u64, length: u64) -> u64 {
    // SAFETY: the caller's promise.
    let copied = by_page(from, length as usize, |done, length| unsafe {
        pageblind_copy(to + done, from + done, length)
    });
    copied.map_or_else(|fault| fault - from, |()| length)
}

/// A fault then says exactly how far the copy got.
fn by_page(address: u64, length: usize, mut copy: impl FnMut(u64, u64) -> u64) -> Result<(), u64> {
    let mut done = 0;
    while done < length as u64 {
        let part = (PAGE_SIZE - (address + done) % PAGE_SIZE).min(length as u64 - done);
        if copy(done, part) != 0 {
            return Err(address + done);
        }
        done += part;
    }
    Ok(())
}
