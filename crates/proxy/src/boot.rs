//! What the first proxy does before it serves: make the region, and start the relay.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use abi::{
    calls::{Errno, Sysno},
    vm::{self, Vm, region as layout},
};
use linux::{
    descriptor, spawn,
    sys::{self, abort, address, address_mut},
};
use linux_raw_sys::{
    general::{__WCLONE, MFD_CLOEXEC, RLIMIT_FSIZE},
    net::{AF_UNIX, SOCK_STREAM},
};

use crate::{
    doorbell,
    region::{self, header},
    relay::{self, Descriptors},
};

pub fn boot(vm: &Vm, arguments: &[Vec<u8>], environment: &[Vec<u8>]) -> Result<(), Errno> {
    let region = memory_file()?;
    resize(region)?;
    region::map(region)?;
    let strings = vm::pack(arguments, environment);
    let start = (layout::IN_PROXY + layout::data(0)) as *mut u8;
    // SAFETY: Linux passes fewer bytes than a channel holds, and nothing else has the region yet.
    unsafe { start.copy_from(strings.as_ptr(), strings.len()) };
    let header = header();
    header.start_length.store(strings.len() as u64, SeqCst);
    header.memory.store(vm.memory, SeqCst);
    header.allowance.store(vm.allowance, SeqCst);
    header.cpus.store(vm.cpus, SeqCst);
    header.has_sensor.store(vm.has_sensor.into(), SeqCst);
    let no_colours = vm.insecure_no_colours.into();
    header.insecure_no_colours.store(no_colours, SeqCst);
    let pid = sys::plain(Sysno::getpid, [])?;
    header.channels[0].pid.store(pid as u32, SeqCst);

    let [doorbell, far_end] = socket_pair()?;
    doorbell::deposit(far_end, region)?;
    descriptor::adopt(doorbell)?;
    // The relay is a grandchild, so that the program never finds it among its children. PID 1
    // would get that orphan back, so there it is a child with no exit signal, which `wait` skips.
    match spawn::fork(0)? {
        0 if pid == 1 || spawn::fork(0) == Ok(0) => relay::run(vm, Descriptors { region, far_end }),
        0 => sys::exit(0),
        _ if pid == 1 => {}
        child => _ = sys::plain(Sysno::wait4, [child.into(), 0, __WCLONE.into(), 0]),
    }
    let given = vm.files.iter().map(|&fd| fd as u64);
    for fd in given.chain([region, far_end]) {
        sys::plain(Sysno::close, [fd])?;
    }
    if let Some(notice) = &vm.notice {
        sys::say(format_args!("{notice}"));
    }
    Ok(())
}

pub fn memory_file() -> Result<u64, Errno> {
    let words = [address(c"pageblind-vm"), MFD_CLOEXEC.into()];
    // SAFETY: it reads the name.
    unsafe { sys::raw(Sysno::memfd_create, words) }
}

pub fn socket_pair() -> Result<[u64; 2], Errno> {
    let mut ends = [0_u32; 2];
    let words = [
        AF_UNIX.into(),
        SOCK_STREAM.into(),
        0,
        address_mut(&mut ends),
    ];
    // SAFETY: it writes the two descriptors.
    unsafe { sys::raw(Sysno::socketpair, words) }?;
    Ok(ends.map(u64::from))
}

/// Linux counts the region against the limit on file sizes, which is meant for the program.
fn resize(region: u64) -> Result<(), Errno> {
    let mut limit = [0_u64; 2];
    // SAFETY: it reads or writes one limit.
    let exchange = |call, limit: &mut [u64; 2]| unsafe {
        sys::raw(call, [RLIMIT_FSIZE.into(), address_mut(limit)])
    };
    exchange(Sysno::getrlimit, &mut limit)?;
    if limit[1] < layout::SIZE {
        abort(format_args!(
            "the hard limit on file sizes (ulimit -Hf) is below the VM's sparse region of {} GiB",
            layout::SIZE >> 30
        ));
    }
    exchange(Sysno::setrlimit, &mut [limit[1]; 2])?;
    sys::plain(Sysno::ftruncate, [region, layout::SIZE])?;
    exchange(Sysno::setrlimit, &mut limit).map(drop)
}
