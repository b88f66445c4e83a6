//! The part of QEMU's plugin interface that the witness uses, in its versions 1 to 4.

use std::{
    ffi::{c_int, c_uint},
    slice,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

/// A callback reads no register of the guest.
pub const NO_REGISTERS: c_int = 0;
pub const LOADS_AND_STORES: c_int = 3;

pub type Id = u64;
/// Describes one access.
pub type Access = u32;

#[repr(C)]
pub struct Block([u8; 0]);
#[repr(C)]
pub struct Instruction([u8; 0]);
#[repr(C)]
pub struct Place([u8; 0]);

/// The start of what QEMU says of itself.
#[repr(C)]
pub struct Information {
    _target: usize,
    _least_version: c_int,
    pub version: c_int,
}

// SAFETY: QEMU gives the name its meaning, and nothing else has it.
#[unsafe(no_mangle)]
static qemu_plugin_version: AtomicI32 = AtomicI32::new(1);

// SAFETY: the loader calls it once, before QEMU reads the version.
#[unsafe(link_section = ".init_array")]
#[used]
static ON_LOAD: extern "C" fn() = choose_version;

/// No version suits all: QEMU takes only 1 until 9.0, and only later ones from then on.
extern "C" fn choose_version() {
    // SAFETY: it reads the name, which came with version 2.
    let newer = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"qemu_plugin_num_vcpus".as_ptr()) };
    qemu_plugin_version.store(if newer.is_null() { 1 } else { 2 }, Relaxed);
}

/// Gets the CPU's number, and the word that it was registered with.
pub type OnRun = extern "C" fn(c_uint, u64);
/// Gets the access and its virtual address between those two.
pub type OnAccess = extern "C" fn(c_uint, Access, u64, u64);

// A pointer from QEMU is good until the callback that got it returns.
unsafe extern "C" {
    /// Drops all callbacks and translations once the running block is done, and then calls `then`.
    #[link_name = "qemu_plugin_reset"]
    pub safe fn reset(id: Id, then: extern "C" fn(Id));
    #[link_name = "qemu_plugin_register_vcpu_tb_trans_cb"]
    pub safe fn on_translation(id: Id, callback: unsafe extern "C" fn(Id, *mut Block));
    #[link_name = "qemu_plugin_register_vcpu_tb_exec_cb"]
    pub fn before_block(block: *mut Block, callback: OnRun, flags: c_int, word: u64);
    #[link_name = "qemu_plugin_register_vcpu_insn_exec_cb"]
    pub fn before_instruction(which: *mut Instruction, callback: OnRun, flags: c_int, word: u64);
    #[link_name = "qemu_plugin_register_vcpu_mem_cb"]
    pub fn after_access(
        which: *mut Instruction,
        callback: OnAccess,
        flags: c_int,
        kinds: c_int,
        word: u64,
    );

    #[link_name = "qemu_plugin_tb_n_insns"]
    pub fn count(block: *const Block) -> usize;
    #[link_name = "qemu_plugin_tb_get_insn"]
    pub fn instruction(block: *const Block, index: usize) -> *mut Instruction;
    #[link_name = "qemu_plugin_insn_vaddr"]
    pub fn address(which: *const Instruction) -> u64;
    /// Where QEMU's own process has the instruction.
    #[link_name = "qemu_plugin_insn_haddr"]
    pub fn host_address(which: *const Instruction) -> *mut u8;
    /// From version 3 it copies. Before, it takes the instruction alone, and gives an address.
    #[link_name = "qemu_plugin_insn_data"]
    fn data(which: *const Instruction, to: *mut u8, length: usize) -> *const u8;
    #[link_name = "qemu_plugin_insn_size"]
    fn length(which: *const Instruction) -> usize;

    #[link_name = "qemu_plugin_mem_size_shift"]
    pub safe fn size_shift(access: Access) -> c_uint;
    #[link_name = "qemu_plugin_mem_is_store"]
    pub safe fn is_store(access: Access) -> bool;
    /// Only in the callback of that access.
    #[link_name = "qemu_plugin_get_hwaddr"]
    pub fn place(access: Access, address: u64) -> *const Place;
    #[link_name = "qemu_plugin_hwaddr_is_io"]
    pub fn is_device(place: *const Place) -> bool;
    #[link_name = "qemu_plugin_hwaddr_phys_addr"]
    pub fn physical(place: *const Place) -> u64;
}

/// QEMU 8.2 also reports the accesses of its own walks, by their physical addresses. The low bits
/// name the way in which an address was translated, and the usual ways come first.
#[inline(always)]
pub fn may_be_physical(access: Access) -> bool {
    access % 16 >= 4
}

/// # Safety
/// QEMU must have given the instruction to the running callback, and this `version` as its own.
pub unsafe fn bytes(which: *const Instruction, version: c_int) -> Vec<u8> {
    // SAFETY: the caller's promise. Either way there are `length` bytes.
    unsafe {
        let mut bytes = vec![0; length(which)];
        let lent = data(which, bytes.as_mut_ptr(), bytes.len());
        match version {
            3.. => bytes,
            _ => slice::from_raw_parts(lent, bytes.len()).into(),
        }
    }
}
