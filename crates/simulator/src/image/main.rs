//! The simulator as an image that QEMU boots by the PVH protocol.
//!
//! Each of QEMU's CPUs runs one of the guest's. They take turns at the one [`Machine`].

#![no_std]
#![no_main]

mod boot;
#[path = "../../../kernel/src/image/bytes.rs"]
mod bytes;
mod devices;
mod events;
mod nested;
mod svm;

use core::{panic::PanicInfo, slice};

use pageblind_simulator::{
    layout::LAUNCH,
    machine::{Machine, Next},
    rmp::{Entry, PAGES},
    stop::Result,
};
use snp::ghcb::code;
use spin::{mutex::SpinMutex, relax::Loop};

use crate::{
    devices::{Qemu, stop},
    nested::Nested,
    svm::Guest,
};

/// No `pause` waits for it: QEMU would take its own big lock for each, which the holder's devices need.
static MACHINE: SpinMutex<Option<Machine<Nested, Qemu>>, Loop> = SpinMutex::new(None);
static RMP: SpinMutex<[Entry; PAGES]> = SpinMutex::new([Entry::FIRST; _]);

extern "C" fn main(number: usize) -> ! {
    events::prepare();
    let index = boot::take_seat(number);
    let mut guest = Guest::new();
    let Err(why) = run(index, &mut guest);
    let rip = guest.area().rip;
    stop(format_args!(
        "the simulator stopped its guest: {why} (CPU {index}, RIP {rip:#x})"
    ))
}

fn run(index: usize, guest: &mut Guest) -> Result<core::convert::Infallible> {
    let mut next = Next::Hold;
    if index == 0 {
        let count = devices::count_cpus();
        let length = (LAUNCH.end - LAUNCH.start) as usize;
        // SAFETY: it is memory of QEMU's that nothing else uses.
        let launch = unsafe { slice::from_raw_parts(LAUNCH.start as *const u8, length) };
        let rmp = spin::mutex::SpinMutexGuard::leak(RMP.lock());
        let (machine, first) = Machine::launch(Nested::new(), Qemu, rmp, count, launch)?;
        guest.set_clock_offset(machine.clock_offset(&first));
        (*MACHINE.lock(), *guest.area(), next) = (Some(machine), first, Next::Start);
    }
    loop {
        let mut exit = match next {
            Next::Hold => None,
            Next::Start | Next::Switch => {
                guest.load(next == Next::Start);
                Some(guest.resume(None)?)
            }
            Next::Resume(exception) => Some(guest.resume(exception)?),
        };
        let taken = match &mut exit {
            None => events::await_nmi(),
            Some(exit) if matches!(exit.code, code::INTERRUPT | code::NMI) => {
                let taken = events::take(exit.code == code::INTERRUPT);
                exit.information[0] = taken.vector.into();
                taken
            }
            Some(_) => events::Taken::default(),
        };
        let mut machine = MACHINE.lock();
        let machine = machine.as_mut().expect("only a guest wakes a CPU");
        if taken.has_nmi {
            machine.note_nmi(index);
        } else if machine.is_woken(index) {
            // This exit does as well as the NMI, which QEMU may have lost in it.
            events::take(false);
            machine.note_nmi(index);
        }
        // One instruction may need several pages shown.
        if exit.is_some_and(|exit| exit.code != code::NESTED_FAULT) {
            machine.ram().hide();
        }
        next = match exit {
            Some(exit) => machine.exit(index, guest.area(), exit)?,
            None => machine.orders(index, guest.area())?.unwrap_or(Next::Hold),
        };
        let offset = machine.clock_offset(guest.area());
        guest.set_clock_offset(offset);
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    stop(format_args!("internal error of the simulator: {info}"))
}
