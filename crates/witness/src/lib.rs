//! A plugin for QEMU's emulator, which has the auditor's observers watch a whole VM.
//!
//! Its arguments are `brief=PATH`, a [`Brief`] as JSON, and `reports=DESCRIPTOR`.
//! `docs/witness.md` says what is modelled.

mod calls;
mod guest;
mod instruction;
mod machine;
mod qemu;
mod reports;

use std::{
    cell::UnsafeCell,
    ffi::{CStr, c_char, c_int, c_uint},
    fmt, fs,
    os::fd::FromRawFd,
};

use abi::vm::machine::DIRECT;
use observe::{
    Kind,
    witness::{Brief, Cue},
};

use crate::{calls::Calls, instruction::Instruction, machine::Machine};

struct Witness {
    id: qemu::Id,
    version: c_int,
    brief: Brief,
    has_had_cue: bool,
    machine: Machine,
}

struct Only(UnsafeCell<Option<Witness>>);

// SAFETY: it is written before the CPU starts, and from then on only the one CPU's thread uses it.
unsafe impl Sync for Only {}

static WITNESS: Only = Only(UnsafeCell::new(None));

/// Each callback calls this once.
#[inline(always)]
fn witness() -> &'static mut Witness {
    // SAFETY: see `Only`. Callbacks never nest, and come only after the installation.
    unsafe { (*WITNESS.0.get()).as_mut().unwrap_unchecked() }
}

/// Ends QEMU, whose first line the auditor passes on.
#[cold]
fn fail(why: fmt::Arguments) -> ! {
    eprintln!("the witness {why}");
    // SAFETY: it takes no pointer. QEMU's own handlers would wait for this thread.
    unsafe { libc::_exit(1) }
}

/// # Safety
/// Only QEMU may call it, once, with `count` strings.
// SAFETY: QEMU gives the name its meaning, and nothing else has it.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(
    id: qemu::Id,
    information: &qemu::Information,
    count: c_int,
    strings: *const *const c_char,
) -> c_int {
    // SAFETY: the caller's promise.
    let string = |index| unsafe { CStr::from_ptr(*strings.offset(index)) };
    let argument = |name| {
        let mut all = (0..count as isize).flat_map(|index| string(index).to_str());
        all.find_map(|argument| argument.strip_prefix(name))
    };
    let read = |path| serde_json::from_slice::<Brief>(&fs::read(path).ok()?).ok();
    let reports = argument("reports=").and_then(|number| number.parse().ok());
    let (Some(brief), Some(reports @ 0..)) = (argument("brief=").and_then(read), reports) else {
        fail(format_args!("needs brief=PATH and reports=DESCRIPTOR"))
    };
    let calls = Calls::new().unwrap_or_else(|error| fail(format_args!("has no region: {error}")));
    // SAFETY: the descriptor is for the witness alone, and no callback is registered yet.
    unsafe {
        *WITNESS.0.get() = Some(Witness {
            id,
            version: information.version,
            machine: Machine::new(&brief, calls, fs::File::from_raw_fd(reports)),
            brief,
            has_had_cue: false,
        });
    }
    qemu::on_translation(id, translate_before_cue);
    0
}

/// Until the cue, it is enough to look at the start of each block of ring 0.
unsafe extern "C" fn translate_before_cue(_: qemu::Id, block: *mut qemu::Block) {
    // SAFETY: QEMU gave the block, which has an instruction. The address is in QEMU's mapping.
    unsafe {
        let first = qemu::instruction(block, 0);
        let address = qemu::address(first);
        witness()
            .machine
            .guest
            .find(address, qemu::host_address(first));
        if address >= DIRECT {
            qemu::before_block(block, await_cue, qemu::NO_REGISTERS, address);
        }
    }
}

extern "C" fn await_cue(_: c_uint, address: u64) {
    let witness = witness();
    let cue = &witness.brief.cue;
    if !witness.has_had_cue
        && (witness.machine.calls.skip_to(cue)
            || *cue == Cue::Start && address == witness.brief.kernel.ring3)
    {
        witness.has_had_cue = true;
        qemu::reset(witness.id, start);
    }
}

extern "C" fn start(id: qemu::Id) {
    witness().machine.start();
    qemu::on_translation(id, translate);
}

unsafe extern "C" fn translate(_: qemu::Id, block: *mut qemu::Block) {
    let Witness {
        version,
        brief,
        machine,
        ..
    } = witness();
    // SAFETY: QEMU gave the block, and has the bytes of each of its instructions.
    unsafe {
        let first = qemu::instruction(block, 0);
        let (address, host_address) = (qemu::address(first), qemu::host_address(first));
        machine.guest.check_fetch(address, host_address);
        for which in (0..qemu::count(block)).map(|index| qemu::instruction(block, index)) {
            let bytes = qemu::bytes(which, *version);
            let word = Instruction::new(qemu::address(which), &bytes, &brief.kernel).0;
            qemu::before_instruction(which, run, qemu::NO_REGISTERS, word);
            qemu::after_access(which, access, qemu::NO_REGISTERS, qemu::LOADS_AND_STORES, 0);
        }
    }
}

extern "C" fn run(_: c_uint, word: u64) {
    witness().machine.run(Instruction(word));
}

extern "C" fn access(_: c_uint, access: qemu::Access, address: u64, _: u64) {
    let machine = &mut witness().machine;
    // SAFETY: this is the callback of that access.
    let reported = || unsafe {
        let place = qemu::place(access, address);
        (!place.is_null() && !qemu::is_device(place)).then(|| qemu::physical(place))
    };
    if qemu::may_be_physical(access) && reported() == Some(address) {
        return;
    }
    if !machine.guest.knows(address) {
        reported().inspect(|&reported| machine.guest.check_access(address, reported));
    }
    let kind = match qemu::is_store(access) {
        true => Kind::Write,
        false => Kind::Read,
    };
    machine.access(address, 1 << qemu::size_shift(access), kind);
}
