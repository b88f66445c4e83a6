//! The region that the host shares. Its bytes are copied in once, and never borrowed.

use core::sync::atomic::Ordering::Relaxed;

use abi::vm::{
    machine::REGION_SLOT,
    region::{Channel, Header, SIZE},
};
use ring0::{devices, features::cpuid, guest};

use crate::layout::REGION;

/// The PCI configuration space of QEMU's `microvm`.
const DEVICE: u64 = 0xe000_0000 + (REGION_SLOT << 15);
const IVSHMEM: u32 = 0x1110_1af4;

/// The region's guest-physical address: in the top quarter of them, where the machine has room for
/// devices.
pub fn address() -> u64 {
    let most = guest::c_bit().trailing_zeros().min(52);
    3 << ((cpuid(0x8000_0008, 0).eax & 0xff).clamp(40, most) - 2)
}

/// False if the device is missing.
pub fn attach(address: u64) -> bool {
    // SAFETY: these are the device's id, its 64-bit base address and its switch for memory.
    unsafe {
        if devices::load(DEVICE) != IVSHMEM {
            return false;
        }
        devices::store(DEVICE + 0x18, address as u32);
        devices::store(DEVICE + 0x1c, (address >> 32) as u32);
        devices::store(DEVICE + 4, 2);
    }
    true
}

/// On SEV-SNP the host has no say in it.
pub fn has_sensor() -> bool {
    guest::is_snp() || header().has_sensor.load(Relaxed) != 0
}

pub fn header() -> &'static Header {
    // SAFETY: the region is mapped from the start, and the header is all atomic words.
    unsafe { &*(REGION as *const Header) }
}

pub fn channel(index: usize) -> &'static Channel {
    &header().channels[index]
}

/// Empties a channel that has no proxy.
pub fn reset(index: usize) {
    let channel = core::ptr::from_ref(channel(index)).cast_mut();
    // SAFETY: it is all atomic words, for which zero is valid.
    unsafe { channel.write_bytes(0, 1) };
}

fn pointer(offset: u64, length: usize) -> *mut u8 {
    assert!(offset.saturating_add(length as u64) <= SIZE);
    (REGION + offset) as *mut u8
}

pub fn read(offset: u64, bytes: &mut [u8]) {
    let from = core::hint::black_box(pointer(offset, bytes.len()));
    // SAFETY: it lies in the region. The host may be writing there, which only changes the bytes.
    unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
    // So that the compiler reads the copy from here on, and never the region again.
    core::hint::black_box(bytes);
}

pub fn write(offset: u64, bytes: &[u8]) {
    // SAFETY: it lies in the region, which Rust does not otherwise know.
    unsafe { pointer(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
}
