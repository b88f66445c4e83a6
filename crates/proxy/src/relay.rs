//! QEMU's parent. It wakes proxies for the kernel, tells the kernel which have ended, and ends the VM
//! with the last of them.

use alloc::{string::String, vec, vec::Vec};
use core::sync::atomic::Ordering::SeqCst;

use abi::{
    calls::{Errno, Sysno},
    status,
    vm::{
        Vm, descriptor as given,
        region::{self as layout, DATA_BYTES, Text},
    },
};
use linux::{
    descriptor,
    futex::{self, Scope},
    signals, spawn,
    sys::{self, address, address_mut},
};
use linux_raw_sys::{general::*, prctl::*};

use crate::{
    boot::{memory_file, socket_pair},
    cpus, doorbell,
    region::header,
};

pub struct Descriptors {
    pub region: u64,
    /// Of the doorbell.
    pub far_end: u64,
}

/// Linux's `pollfd`.
#[repr(C)]
struct Poll {
    fd: i32,
    events: u16,
    found: u16,
}

impl Poll {
    fn new(fd: u64) -> Self {
        Self {
            fd: fd as i32,
            events: POLLIN as u16,
            found: 0,
        }
    }
}

struct Relay {
    qemu: u32,
    /// The file that QEMU prints to.
    complaints: u64,
    /// The kernel's socket, and then a descriptor for each proxy.
    polls: Vec<Poll>,
    /// The channel of each of those proxies.
    channels: Vec<usize>,
}

pub fn run(vm: &Vm, descriptors: Descriptors) -> ! {
    signals::set_mask(u64::MAX);
    // Out of the way of the signals that a terminal sends to the program.
    _ = sys::plain(Sysno::setpgid, [0, 0]);
    // SAFETY: it reads the name.
    _ = unsafe {
        sys::raw(
            Sysno::prctl,
            [PR_SET_NAME.into(), address(c"pageblind-relay")],
        )
    };
    match Relay::start(vm, descriptors) {
        Ok(mut relay) => relay.serve(),
        Err(errno) => header()
            .failure
            .set(format_args!("cannot start QEMU: {errno}")),
    }
    sys::exit(0)
}

/// Leaves this process with just these descriptors, numbered from zero.
fn keep_only(fds: &[u64]) -> Result<(), Errno> {
    let above = fds.len() as u64;
    let copy = |&fd| sys::plain(Sysno::fcntl, [fd, F_DUPFD.into(), above]);
    for (number, copy) in (0..).zip(fds.iter().map(copy).collect::<Vec<_>>()) {
        sys::plain(Sysno::dup2, [copy?, number])?;
    }
    sys::plain(Sysno::close_range, [above, u32::MAX.into(), 0]).map(drop)
}

/// With a sensor, CPUs spin for the kernel's lock, and whichever wakes another has it. The woken one
/// must not take that one's core.
fn forgo_preempting() {
    if sys::plain(Sysno::sched_getscheduler, [0]) == Ok(SCHED_NORMAL.into()) {
        let words = [0, SCHED_BATCH.into(), address(&0_u32)];
        // SAFETY: it reads one priority.
        _ = unsafe { sys::raw(Sysno::sched_setscheduler, words) };
    }
}

fn become_qemu(vm: &Vm, relay: u64, fds: &[u64]) -> Result<(), Errno> {
    sys::plain(Sysno::prctl, [PR_SET_PDEATHSIG.into(), SIGKILL.into()])?;
    if sys::plain(Sysno::getppid, [])? != relay {
        return Ok(());
    }
    keep_only(fds)?;
    let Some(qemu) = &vm.qemu else {
        cpus::lend(vm.cpus as usize)
    };
    signals::set_mask(0);
    if vm.has_sensor && vm.cpus > 1 {
        forgo_preempting();
    }
    let words = vm.arguments.iter().map(String::as_bytes);
    let words = [&qemu[..]].into_iter().chain(words);
    let words = Vec::from_iter(words.map(|word| [word, b"\0"].concat()));
    let list = Vec::from_iter(words.iter().map(|word| address(&word[..])).chain([0]));
    // SAFETY: it reads a string, a null-ended list of strings, and an empty list.
    unsafe {
        sys::raw(
            Sysno::execve,
            [list[0], address(&list[..]), address(&0_u64)],
        )
    }
    .map(drop)
}

impl Relay {
    fn start(vm: &Vm, Descriptors { region, far_end }: Descriptors) -> Result<Self, Errno> {
        let ([kernel, kernels_end], complaints) = (socket_pair()?, memory_file()?);
        let mut fds = vec![complaints; given::FIRST_GIVEN as usize];
        fds[given::REGION as usize] = region;
        fds[given::DOORBELL as usize] = far_end;
        fds[given::RELAY as usize] = kernels_end;
        fds.extend(vm.files.iter().map(|&fd| fd as u64));
        let own_id = sys::plain(Sysno::getpid, [])?;
        let qemu = spawn::fork(SIGCHLD)?;
        if qemu == 0 {
            if let Err(errno) = become_qemu(vm, own_id, &fds) {
                let failure = &header().failure;
                failure.set(format_args!("cannot start QEMU: {errno}"));
            }
            sys::exit(status::FAILED);
        }
        keep_only(&[kernel, complaints, descriptor::word()])?;
        descriptor::set(Some(2));
        Ok(Self {
            qemu,
            complaints: 1,
            polls: vec![Poll::new(0)],
            channels: Vec::new(),
        })
    }

    fn serve(&mut self) {
        let header = header();
        let mut is_over = !self.watch(0);
        while !is_over && header.failure.is_empty() {
            let words = [
                address_mut(&mut self.polls[..]),
                self.polls.len() as u64,
                u64::MAX,
            ];
            // SAFETY: it writes within the list.
            _ = unsafe { sys::raw(Sysno::poll, words) };
            if self.polls[0].found != 0 && !self.hear_kernel() {
                self.explain_end();
            }
            for channel in header.ordered.drain() {
                let orders = &header.channels[channel].highway.orders;
                orders.rouse(|word| futex::wake(word, Scope::Shared, 1));
            }
            // Before the ends are counted: a parent may end just after it has forked.
            for channel in header.forked.drain() {
                self.watch(channel);
            }
            while let Some(index) = self.polls[1..].iter().position(|poll| poll.found != 0) {
                let (poll, channel) = (self.polls.remove(index + 1), self.channels.remove(index));
                _ = sys::plain(Sysno::close, [poll.fd as u64]);
                let was_killed = header.channels[channel].ending.load(SeqCst) == 0;
                is_over |= self.channels.is_empty() || channel == 0 && was_killed;
                bury(channel);
            }
        }
        _ = sys::plain(Sysno::kill, [self.qemu.into(), SIGKILL.into()]);
        for (poll, &channel) in self.polls[1..].iter().zip(&self.channels) {
            // The first proxy always catches this signal, and then says what has happened.
            let signal = if channel == 0 {
                signals::CANCEL
            } else {
                SIGKILL
            };
            _ = sys::plain(
                Sysno::pidfd_send_signal,
                [poll.fd as u64, signal.into(), 0, 0],
            );
        }
        _ = sys::plain(Sysno::wait4, [self.qemu.into(), 0, 0, 0]);
    }

    /// False if the proxy has ended already.
    fn watch(&mut self, channel: usize) -> bool {
        let pid = header().channels[channel].pid.load(SeqCst);
        let Ok(fd) = sys::plain(Sysno::pidfd_open, [pid.into(), 0]) else {
            bury(channel);
            return false;
        };
        self.polls.push(Poll::new(fd));
        self.channels.push(channel);
        true
    }

    /// False once QEMU has ended.
    fn hear_kernel(&self) -> bool {
        let mut bytes = [0_u8; 1024];
        let words = [self.polls[0].fd as u64, address_mut(&mut bytes), 1024];
        // SAFETY: it writes within `bytes`.
        matches!(unsafe { sys::raw(Sysno::read, words) }, Ok(1..))
    }

    fn explain_end(&self) {
        let (mut information, mut text) = ([0_u32; 32], [0_u8; Text::ROOM]);
        let (id, flags) = (self.qemu.into(), (WEXITED | WNOWAIT).into());
        // SAFETY: they write one `siginfo_t`, and within `text`.
        let length = unsafe {
            let words = [P_PID.into(), id, address_mut(&mut information), flags, 0];
            _ = sys::raw(Sysno::waitid, words);
            let words = [
                self.complaints,
                address_mut(&mut text),
                Text::ROOM as u64,
                0,
            ];
            sys::raw(Sysno::pread64, words).unwrap_or(0)
        };
        let text = String::from_utf8_lossy(&text[..length as usize]);
        let (colon, line) = text.lines().next().map_or(("", ""), |line| (": ", line));
        let how = match information[2] {
            CLD_EXITED => "ended with status",
            _ => "was killed by signal",
        };
        if header().failure.is_empty() {
            let failure = &header().failure;
            failure.set(format_args!("QEMU {how} {}{colon}{line}", information[6]));
        }
    }
}

fn bury(channel: usize) {
    let data = layout::IN_PROXY + layout::data(channel);
    // SAFETY: it frees the memory of a channel that nobody uses.
    _ = unsafe { sys::raw(Sysno::madvise, [data, DATA_BYTES, MADV_REMOVE.into()]) };
    header().gone.insert(channel);
    doorbell::announce();
}
