//! The region that the host shares. Its bytes are copied in once, and never borrowed.

use core::{mem::offset_of, sync::atomic::Ordering::Relaxed};

use abi::{
    layout::PAGE_SIZE,
    vm::{
        machine::REGION_SLOT,
        region::{Channel, Header, SIZE},
        vmpl::{CHUNK, wish},
    },
};
use ring0::{devices, features::cpuid, guest, tables::Tree, tlb};

use crate::{layout::REGION, turn};

// Above Linux, a shift begins with one chunk. Other channels get theirs when they are reset.
const _: () = assert!(offset_of!(Header, channels) + size_of::<Channel>() <= CHUNK as usize);

const IVSHMEM: u32 = 0x1110_1af4;

/// How a machine shows the PCI configuration of the region's device.
#[derive(Clone, Copy)]
enum Bus {
    /// QEMU's `pc`, which a real SEV-SNP host runs.
    Ports,
    /// Its `microvm`.
    Memory,
}

impl Bus {
    const SELECTOR: u16 = 0xcf8;
    const DATA: u16 = 0xcfc;
    const SELECTED: u32 = 1 << 31 | (REGION_SLOT as u32) << 11;
    const MAPPED: u64 = 0xe000_0000 + (REGION_SLOT << 15);

    fn id(self) -> u32 {
        // SAFETY: it only reads the device's id.
        unsafe {
            match self {
                Self::Ports => {
                    devices::output(Self::SELECTOR, Self::SELECTED);
                    devices::input::<u32>(Self::DATA)
                }
                Self::Memory => devices::load(Self::MAPPED),
            }
        }
    }

    /// # Safety
    /// It must not move the device over memory.
    unsafe fn set(self, register: u32, value: u32) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Ports => {
                    devices::output(Self::SELECTOR, Self::SELECTED | register);
                    devices::output(Self::DATA, value);
                }
                Self::Memory => devices::store(Self::MAPPED + u64::from(register), value),
            }
        }
    }
}

/// The region's guest-physical address: in the top quarter of them, where the machine has room for
/// devices.
pub fn address() -> u64 {
    let most = guest::c_bit().trailing_zeros().min(52);
    3 << ((cpuid(0x8000_0008, 0).eax & 0xff).clamp(40, most) - 2)
}

/// False if the device is missing.
pub fn attach(address: u64) -> bool {
    let mut buses = [Bus::Ports, Bus::Memory].into_iter();
    let Some(bus) = buses.find(|bus| bus.id() == IVSHMEM) else {
        return false;
    };
    // SAFETY: these are the device's 64-bit base address and its switch for memory.
    unsafe {
        bus.set(0x18, address as u32);
        bus.set(0x1c, (address >> 32) as u32);
        bus.set(4, 2);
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

/// How many frames enclaves may keep before the host wants pages back.
#[inline]
pub fn allowance() -> u64 {
    match header().allowance.load(Relaxed) {
        0 => u64::MAX,
        bytes => bytes / PAGE_SIZE,
    }
}

pub fn channel(index: usize) -> &'static Channel {
    &header().channels[index]
}

/// Empties a channel that has no proxy.
pub fn reset(index: usize) {
    let offset = core::ptr::from_ref(channel(index)) as u64 - REGION;
    let channel = pointer(offset, size_of::<Channel>()).cast::<Channel>();
    // SAFETY: it is all atomic words, for which zero is valid.
    unsafe { channel.write_bytes(0, 1) };
}

/// Above Linux, the offset of the first chunk that so many bytes lack.
pub fn missing(offset: u64, length: u64) -> Option<u64> {
    let mut chunks = (offset - offset % CHUNK..offset + length).step_by(CHUNK as usize);
    chunks.find(|chunk| Tree(tlb::root()).entry(REGION + chunk) == 0)
}

fn pointer(offset: u64, length: usize) -> *mut u8 {
    assert!(offset.saturating_add(length as u64) <= SIZE);
    while guest::has_linux()
        && let Some(chunk) = missing(offset, length as u64)
    {
        turn::wait_for(wish::LEND, chunk);
    }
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
