//! Linux's CPUs, and how each one's calls come and are answered.

use abi::vm::machine::{DIRECT, MOST_CPUS};
use integrity::Tables;
use ring0::{cpus, global::Global, guest};
use snp::{
    ghcb::code::VMGEXIT,
    save_area::{SaveArea, efer},
    svsm::Refusal,
};

use super::owners::OWNERS;

#[derive(Clone, Copy)]
pub struct Caller {
    /// A page that no level below can write.
    pub save_area: u64,
    /// Linux may give this page up, so each use checks it.
    pub calling_area: u64,
}

pub struct Callers {
    pub all: [Option<Caller>; MOST_CPUS],
    /// How many CPUs the VM has.
    pub count: usize,
}

pub static CALLERS: Global<Callers> = Global::new(Callers {
    all: [None; _],
    count: 0,
});

/// RCX, RDX, R8 and R9.
pub type Words = [u64; 4];

pub struct Call {
    pub protocol: u32,
    pub number: u32,
    pub words: Words,
}

fn own() -> Option<(*mut SaveArea, u64)> {
    let caller = CALLERS.get().all[cpus::index()]?;
    Some(((DIRECT + caller.save_area) as _, caller.calling_area))
}

/// `None` if the host has come here unasked. Else it cannot run Linux's CPU until the [`answer`].
pub fn take() -> Option<Call> {
    let (state, calling_area) = own()?;
    // SAFETY: it is a save area of Linux's level, and this leaves that level as it is.
    unsafe {
        let enabled = (&raw const (*state).efer).read_volatile() | efer::SVM;
        (&raw mut (*state).efer).write_volatile(enabled & !efer::SVM);
        let seen = state.read_volatile();
        if seen.exit_code != VMGEXIT || OWNERS.get().read(calling_area) != Ok(1_u8) {
            (&raw mut (*state).efer).write_volatile(enabled);
            return None;
        }
        _ = OWNERS.get().write(calling_area, 0_u8);
        Some(Call {
            protocol: (seen.rax >> 32) as u32,
            number: seen.rax as u32,
            words: [seen.rcx, seen.rdx, seen.r8_to_r15[0], seen.r8_to_r15[1]],
        })
    }
}

/// Those of the call that is being served.
pub fn tables() -> Option<Tables> {
    const HAS_FIVE_LEVELS: u64 = 1 << 12;
    // SAFETY: it is a save area, and any bytes are valid.
    let state = unsafe { own()?.0.read_volatile() };
    Some(Tables {
        root: state.cr3,
        levels: 4 + u32::from(state.cr4 & HAS_FIVE_LEVELS != 0),
        c_bit: guest::c_bit(),
    })
}

pub fn answer(outcome: Result<Words, Refusal>) {
    let Some((state, _)) = own() else { return };
    // SAFETY: as in `take`.
    unsafe {
        let places = [
            &raw mut (*state).rcx,
            &raw mut (*state).rdx,
            &raw mut (*state).r8_to_r15[0],
            &raw mut (*state).r8_to_r15[1],
        ];
        for (place, word) in places.into_iter().zip(outcome.into_iter().flatten()) {
            place.write_volatile(word);
        }
        (&raw mut (*state).rax).write_volatile(outcome.err().map_or(0, |refusal| refusal.0.into()));
        let flags = &raw mut (*state).efer;
        flags.write_volatile(flags.read_volatile() | efer::SVM);
    }
}
