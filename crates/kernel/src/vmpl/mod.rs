//! The monitor of the VM's levels. The kernel keeps VMPL0, and Linux runs below it on the same CPUs.
//!
//! A CPU is Linux's until that calls. It serves the call under the boot's tables, on a stack that it
//! has for this alone.
//!
//! Modules import only those listed before them: `owners`, `callers`, `svsm`, `arena`, `seal`, `launch`,
//! `linux_log`, `loans`, `region`, `shift`.

pub mod arena;
mod callers;
mod launch;
mod linux_log;
mod loans;
mod owners;
mod region;
mod seal;
mod shift;
mod svsm;

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use abi::vm::vmpl::{PROTOCOL, RECORD, WANTS_SEAL};
pub use launch::{own_memory, prepare};
pub use linux_log::with_linux_log;
pub use region::return_data;
use ring0::{context, cpus, global::Global, guest, lock, lower, startup};
pub use seal::has_code_integrity;
pub use shift::Work;
use snp::{
    reason::Reason,
    svsm::{CORE, Refusal},
};

use crate::memory::{space, tables::Tree};

/// The root of the boot's tables.
static TABLES: AtomicU64 = AtomicU64::new(0);
static JOINED: AtomicU64 = AtomicU64::new(1);
static WORK: Global<Option<Work>> = Global::new(None);

/// Starts every CPU at VMPL0, and then Linux on the first.
///
/// # Safety
/// It must come once, after [`prepare`]. The present tables must last.
pub unsafe fn start(work: Work) -> ! {
    *WORK.get() = Some(work);
    TABLES.store(space::current().0, Relaxed);
    let handover = guest::handover();
    // SAFETY: `prepare` has accepted it for this alone.
    unsafe { linux_log::start(handover.log_owner, launch::linux_log_memory(&handover)) };
    // SAFETY: the same.
    unsafe { seal::prepare(launch::seals_memory(&handover)) }.expect("the launch leaves room");
    for count in 1..handover.cpus {
        // SAFETY: the tables are the boot's, and on SEV-SNP a sensor takes no frame.
        unsafe { startup::start_next(Tree(TABLES.load(Relaxed)), 0, join) };
        while JOINED.load(Relaxed) == count {
            lock::pass();
        }
    }
    descend()
}

fn join(features: Result<(), &'static str>) -> ! {
    features.unwrap_or_else(|_| guest::stop(Reason::FalseCpuid));
    JOINED.fetch_add(1, Relaxed);
    descend()
}

/// Leaves the present stack and tables.
fn descend() -> ! {
    let words = context::first_words(serve, 0);
    let mark = launch::stack_top(&guest::handover(), cpus::index()) - size_of_val(&words) as u64;
    // SAFETY: the stack is this CPU's, which is not on it, and all tables map it.
    unsafe {
        (mark as *mut [u64; _]).write(words);
        context::resume(TABLES.load(Relaxed), mark)
    }
}

extern "C" fn serve(_: u64) -> ! {
    let work = WORK.get().expect("`start` has set it");
    loop {
        lower::run();
        if let Some(call) = callers::take() {
            callers::answer(match call.protocol {
                CORE => svsm::serve(call.number, call.words),
                PROTOCOL if call.number == RECORD => linux_log::record(call.words),
                PROTOCOL if call.number >= WANTS_SEAL => seal::serve(call.number, call.words),
                PROTOCOL => shift::serve(work, call.number, call.words),
                _ => Err(Refusal::PROTOCOL),
            });
        }
    }
}
