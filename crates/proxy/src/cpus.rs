//! What takes QEMU's place when the kernel is above this Linux: a process on each CPU, whose time is
//! the kernel's. They have QEMU's descriptors.

use alloc::vec::Vec;
use core::convert::Infallible;

use abi::{
    calls::{Errno, Sysno},
    status,
    vm::{
        descriptor::{DOORBELL, FIRST_GIVEN, RELAY},
        machine::MOST_CPUS,
        region::IN_PROXY,
        vmpl::{TAKE_TURN, Turn, wish},
    },
};
use linux::{
    spawn,
    sys::{self, address, address_mut},
};
use linux_raw_sys::{
    general::{O_NONBLOCK, POLLIN, SIGCHLD, SIGKILL},
    net::MSG_DONTWAIT,
    prctl::{PR_SET_NAME, PR_SET_PDEATHSIG},
};

use crate::region::header;

type Set = [u64; 16];

/// Lends at most so many of the CPUs that this process may use.
pub fn lend(most: usize) -> ! {
    let Err(errno) = start(most);
    (header().failure).set(format_args!("cannot run the kernel above Linux: {errno}"));
    signal(RELAY as u64);
    sys::exit(status::FAILED)
}

fn start(most: usize) -> Result<Infallible, Errno> {
    let mut set = Set::default();
    // SAFETY: they read the name, and write the set.
    unsafe {
        sys::raw(
            Sysno::prctl,
            [PR_SET_NAME.into(), address(c"pageblind-cpu")],
        )?;
        sys::raw(
            Sysno::sched_getaffinity,
            [0, size_of::<Set>() as u64, address_mut(&mut set)],
        )?;
    }
    let allowed = (0..64 * set.len()).filter(|cpu| set[cpu / 64] >> (cpu % 64) & 1 != 0);
    let mut allowed = allowed.take(most);
    // By the kernel's numbers, which need not be Linux's.
    let bells = (0..MOST_CPUS).map(|_| sys::plain(Sysno::eventfd2, [0, O_NONBLOCK.into()]));
    let bells = bells.collect::<Result<Vec<_>, _>>()?;
    let (first, parent) = (allowed.next(), sys::plain(Sysno::getpid, [])?);
    for cpu in allowed {
        if spawn::fork(SIGCHLD)? == 0 {
            sys::plain(Sysno::prctl, [PR_SET_PDEATHSIG.into(), SIGKILL.into()])?;
            if sys::plain(Sysno::getppid, [])? != parent {
                sys::exit(0);
            }
            return give_turns(cpu, &bells);
        }
    }
    give_turns(first.ok_or(Errno::EINVAL)?, &bells)
}

fn give_turns(cpu: usize, bells: &[u64]) -> Result<Infallible, Errno> {
    let (mut set, mut turn) = (Set::default(), Turn::default());
    (set[cpu / 64], turn.region) = (1 << (cpu % 64), IN_PROXY);
    // SAFETY: it reads the set.
    unsafe {
        sys::raw(
            Sysno::sched_setaffinity,
            [0, size_of::<Set>() as u64, address(&set)],
        )
    }?;
    loop {
        // SAFETY: it reads and writes the turn, and the kernel uses only the region.
        match unsafe {
            sys::raw(
                Sysno::ioctl,
                [FIRST_GIVEN as u64, TAKE_TURN, address_mut(&mut turn)],
            )
        } {
            Err(Errno::EINTR) => continue,
            outcome => outcome?,
        };
        if turn.wishes & wish::WAKE_RELAY != 0 {
            signal(RELAY as u64);
        }
        let poked = (0..MOST_CPUS).filter(|other| turn.pokes >> other & 1 != 0);
        poked.for_each(|other| signal(bells[other]));
        if turn.wishes & wish::HALT != 0 {
            halt(bells[(turn.wishes >> wish::CPU_SHIFT) as usize % MOST_CPUS]);
        }
    }
}

fn signal(fd: u64) {
    // SAFETY: it reads the word.
    _ = unsafe { sys::raw(Sysno::write, [fd, address(&1_u64), 8]) };
}

/// Any CPU may answer the doorbell.
fn halt(bell: u64) {
    let mut polls = [bell, DOORBELL as u64].map(|fd| fd | u64::from(POLLIN) << 32);
    let mut bytes = [0_u8; 64];
    let has_come = |poll: u64| poll >> 48 != 0;
    // SAFETY: each word is a `pollfd`, and the others write within `bytes`.
    unsafe {
        _ = sys::raw(Sysno::poll, [address_mut(&mut polls), 2, u64::MAX]);
        if has_come(polls[0]) {
            _ = sys::raw(Sysno::read, [bell, address_mut(&mut bytes), 8]);
        }
        if has_come(polls[1]) {
            let words = [
                DOORBELL as u64,
                address_mut(&mut bytes),
                64,
                MSG_DONTWAIT.into(),
                0,
                0,
            ];
            _ = sys::raw(Sysno::recvfrom, words);
        }
    }
}
