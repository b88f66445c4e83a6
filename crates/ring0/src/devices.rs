//! Ports and registers of the host's devices. On SEV-SNP the kernel asks for each access outright,
//! so that no #VC ever has to be served by the host.

use core::arch::asm;

use abi::vm::machine::DIRECT;
use snp::ghcb::{Field, code};
use x86_64::instructions::port::{Port, PortRead, PortWrite};

use crate::{guest, host};

/// As an exit describes an access of one `T`, with 64-bit addresses.
fn describe<T>(port: u16, is_input: bool) -> [u64; 2] {
    let width = size_of::<T>() as u64;
    [
        u64::from(port) << 16 | 1 << 9 | width << 4 | u64::from(is_input),
        0,
    ]
}

/// # Safety
/// The port must reach no memory.
pub unsafe fn output<T: PortWrite + Into<u64>>(port: u16, value: T) {
    if guest::is_snp() {
        let access = describe::<T>(port, false);
        host::ask(code::PORT, access, &[(Field::Rax, value.into())]);
    } else {
        // SAFETY: the caller's promise.
        unsafe { Port::new(port).write(value) }
    }
}

/// # Safety
/// As for [`output`].
pub unsafe fn input<T: PortRead + Into<u32>>(port: u16) -> u32 {
    if guest::is_snp() {
        let reply = host::ask(code::PORT, describe::<T>(port, true), &[(Field::Rax, 0)]);
        return reply.get(Field::Rax).unwrap_or(0) as u32;
    }
    // SAFETY: the caller's promise.
    unsafe { Port::<T>::new(port).read() }.into()
}

/// # Safety
/// The guest-physical address must be a register's that reaches no private memory.
pub unsafe fn store(address: u64, value: u32) {
    if guest::is_snp() {
        host::write(host::buffer(), value);
        host::ask(
            code::MMIO_WRITE,
            [address, 4],
            &[(Field::Scratch, host::buffer())],
        );
    } else {
        // SAFETY: the caller's promise.
        unsafe { ((DIRECT + address) as *mut u32).write_volatile(value) }
    }
}

/// # Safety
/// As for [`store`].
pub unsafe fn load(address: u64) -> u32 {
    if guest::is_snp() {
        host::ask(
            code::MMIO_READ,
            [address, 4],
            &[(Field::Scratch, host::buffer())],
        );
        return host::read(host::buffer());
    }
    // SAFETY: the caller's promise.
    unsafe { ((DIRECT + address) as *const u32).read_volatile() }
}

/// Any host can leave this undone.
pub fn flush_caches() {
    match guest::is_snp() {
        true => _ = host::ask(code::WBINVD, [0; 2], &[]),
        // SAFETY: it changes no memory.
        false => unsafe { asm!("wbinvd", options(nostack, preserves_flags)) },
    }
}
