//! Requests to the host of an SEV-SNP guest. Each is an exit, and no reply is trusted.

use core::arch::asm;

use abi::{
    layout::PAGE_SIZE,
    vm::machine::{SHARED_ALIAS, snp::GHCBS},
};
use snp::{
    ghcb::{
        self, BUFFER, FEATURES, Field, Ghcb, HAS_INBOXES, TO_SHARED, TRAILER, VERSION, code,
        creation, short,
    },
    reason::Reason,
    save_area::feature::RESTRICTED_INJECTION,
};
use x86_64::registers::model_specific::Msr;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::{cpus, guest};

/// Stops the VM unless the host has answered as it must.
pub fn demand(holds: bool) {
    if !holds {
        guest::stop(Reason::FalseReply);
    }
}

/// A copy of what lies in a shared page.
pub fn read<T: FromBytes>(address: u64) -> T {
    // SAFETY: callers name aligned places in the shared pages, and any bytes are a `T`.
    unsafe { ((SHARED_ALIAS + address) as *const T).read_volatile() }
}

pub fn write<T: IntoBytes>(address: u64, value: T) {
    // SAFETY: as for `read`. The value has no padding, which could hold anything.
    unsafe { ((SHARED_ALIAS + address) as *mut T).write_volatile(value) }
}

fn page() -> u64 {
    GHCBS + cpus::index() as u64 * PAGE_SIZE
}

/// The room for data in this CPU's GHCB.
pub fn buffer() -> u64 {
    page() + BUFFER
}

fn send(request: u64) {
    // SAFETY: the host can change only this register and what is shared.
    unsafe {
        asm!(
            "wrmsr", "rep vmmcall",
            in("ecx") ghcb::MSR, in("eax") request as u32, in("edx") (request >> 32) as u32,
            options(nostack),
        )
    }
}

/// For a request whose reply fits the register too.
fn exchange(request: u64) -> u64 {
    send(request);
    // SAFETY: reading it changes nothing.
    unsafe { Msr::new(ghcb::MSR).read() }
}

/// For a page that was never validated. If the host only pretends, the RMP refuses its first use.
pub fn share(page: u64) {
    demand(exchange(short::STATE_CHANGE | page | TO_SHARED << 52) == short::STATE_CHANGE + 1);
}

pub fn demand_features(needed: u64) {
    let features = exchange(short::FEATURES);
    demand(features % PAGE_SIZE == short::FEATURES + 1 && features >> 12 & needed == needed);
}

/// Once on each CPU, before its other requests.
pub fn greet() {
    let information = exchange(short::INFORMATION);
    let versions = (information >> 32 & 0xffff)..=(information >> 48);
    demand(information % PAGE_SIZE == short::INFORMATION - 1 && versions.contains(&VERSION));
    demand_features(FEATURES | (u64::from(guest::has(RESTRICTED_INJECTION)) * HAS_INBOXES));
    share(page());
    demand(exchange(short::REGISTER | page()) == (short::REGISTER + 1) | page());
}

fn fill(code: u64, [first, second]: [u64; 2], more: &[(Field, u64)]) {
    let mut request = Ghcb::new_zeroed();
    let basic = [
        (Field::Code, code),
        (Field::First, first),
        (Field::Second, second),
    ];
    (basic.iter().chain(more)).for_each(|&(field, value)| request.set(field, value));
    write(page(), request);
    write(page() + TRAILER, VERSION << 16);
}

/// A host may answer with an exception for the guest to raise. That stops the VM too.
pub fn ask(code: u64, words: [u64; 2], more: &[(Field, u64)]) -> Ghcb {
    fill(code, words, more);
    send(page());
    let reply: Ghcb = read(page());
    demand(
        reply
            .get(Field::First)
            .is_some_and(|outcome| outcome as u32 == 0),
    );
    reply
}

/// `how` is a kind of [`creation`].
pub fn create_cpu(cpu: usize, vmpl: u8, how: u64, save_area: u64) {
    let words = [(cpu as u64) << 32 | u64::from(vmpl) << 16 | how, save_area];
    ask(code::AP_CREATION, words, &[(Field::Rax, guest::features())]);
}

/// For the first CPU. Its stack is the new save area's from then on.
pub fn replace_own_save_area(save_area: u64) -> ! {
    fill(
        code::AP_CREATION,
        [creation::NOW, save_area],
        &[(Field::Rax, guest::features())],
    );
    // SAFETY: as in `send`, and nothing here runs afterwards.
    unsafe {
        Msr::new(ghcb::MSR).write(page());
        asm!(
            "rep vmmcall", "jmp pageblind_stop",
            in("rdi") Reason::Abandoned.request(), options(noreturn, nostack),
        )
    }
}
