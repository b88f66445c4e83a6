//! How the secret comes in through system calls, goes out, and comes back.

use std::ops::Range;

use abi::calls::{self, Arg, Sysno};
use rangemap::RangeMap;
use rustc_hash::FxHashSet;

use super::{
    registers::{Cell, Part, Registers},
    rule::Touch,
    shadow::Shadow,
};
use crate::record::{Call, File, Rare};

/// The registers of a call's arguments.
const ARGUMENTS: [usize; 6] = [7, 6, 2, 10, 8, 9];
const MESSAGE_SIZE: u64 = 56;

/// The program's files, and the call that is being served.
#[derive(Default)]
pub struct Calls {
    /// All that is read from these is tainted: the secret's file, and those that taint was sent to.
    carriers: FxHashSet<File>,
    mapped: RangeMap<u64, File>,
    shared: RangeMap<u64, ()>,
    call: Option<Call>,
    /// How many of the program's buffers the call has read, and whether any was tainted.
    reads: usize,
    has_read_taint: bool,
    /// Bytes that came from carriers.
    pub received: u64,
}

impl Calls {
    pub fn new(secrets: impl IntoIterator<Item = File>) -> Self {
        Self {
            carriers: secrets.into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn carriers(&self) -> impl Iterator<Item = File> {
        self.carriers.iter().copied()
    }

    /// Whether the call makes a child that may run in its parent's memory.
    pub fn lends_memory(&self) -> bool {
        const CLONE_VM: u64 = 0x100;
        self.call.as_ref().is_none_or(|call| match call.name() {
            Some(Sysno::fork) => false,
            Some(Sysno::clone) => call.args[0] & CLONE_VM != 0,
            _ => true,
        })
    }

    pub fn name(&self) -> Option<Sysno> {
        self.call.as_ref()?.name()
    }

    /// The copies that follow are this call's.
    pub fn serve(&mut self, call: &Call, memory: &mut Shadow) {
        use Sysno::*;
        let transfers = matches!(
            call.name(),
            Some(sendfile | splice | tee | copy_file_range | ioctl)
        );
        (self.call, self.reads, self.has_read_taint) = (Some(call.clone()), 0, false);
        if transfers && self.is_on_carrier() {
            self.send(memory);
        }
    }

    #[inline]
    pub fn end(&mut self) {
        if self.call.is_some() {
            self.call = None;
        }
    }

    /// True if the call takes a tainted value that is more than data to pass on.
    pub fn copy(&mut self, copy: Touch, memory: &mut Shadow) -> bool {
        if copy.write {
            let is_secret = self.is_on_carrier() && self.is_received(copy.address);
            self.received += if is_secret { copy.size.into() } else { 0 };
            memory.fill(
                copy.range(),
                is_secret || self.call.is_some() && self.has_read_taint,
            );
            return false;
        }
        self.reads += 1;
        if !self
            .meaningful(copy)
            .into_iter()
            .any(|range| memory.any(range))
        {
            return false;
        }
        self.has_read_taint = true;
        if self.is_sent(copy.address) {
            self.send(memory);
            return false;
        }
        true
    }

    pub fn change(&mut self, change: &Rare, memory: &mut Shadow) {
        match change {
            Rare::Map {
                range,
                shared,
                file,
                ..
            } if !range.is_empty() => {
                self.unmap(range, memory);
                let files = self.call.iter().flat_map(|call| &call.files);
                if let Some(&file) = files.last().filter(|_| *file) {
                    self.mapped.insert(range.clone(), file);
                }
                if *shared {
                    self.shared.insert(range.clone(), ());
                }
                self.reload(range, memory);
            }
            Rare::Unmap(range) if !range.is_empty() => self.unmap(range, memory),
            // A shared page keeps its contents.
            Rare::Reset(range) if !range.is_empty() => {
                (self.shared.gaps(range)).for_each(|own| memory.fill_pages(own, false));
                self.reload(range, memory);
            }
            Rare::Move { from, to } if !from.is_empty() && !to.is_empty() => {
                let file = self.mapped.get(&from.start).copied();
                let is_shared = self.shared.contains_key(&from.start);
                memory.relocate(from.clone(), to.clone());
                for gone in [from, to] {
                    self.mapped.remove(gone.clone());
                    self.shared.remove(gone.clone());
                }
                self.mapped.extend(file.map(|file| (to.clone(), file)));
                self.shared.extend(is_shared.then(|| (to.clone(), ())));
                self.reload(&(to.start + (from.end - from.start)..to.end), memory);
            }
            Rare::Exec => self.unmap(&abi::layout::PROGRAM, memory),
            _ => {}
        }
    }

    /// Whether another mapping, or a call, could read what is stored here.
    #[inline]
    pub fn is_shared(&self, address: u64) -> bool {
        !self.shared.is_empty() && self.shared.contains_key(&address)
    }

    fn unmap(&mut self, range: &Range<u64>, memory: &mut Shadow) {
        memory.fill_pages(range.clone(), false);
        self.mapped.remove(range.clone());
        self.shared.remove(range.clone());
    }

    /// Taints the pages of `range` that show a carrier.
    fn reload(&mut self, range: &Range<u64>, memory: &mut Shadow) {
        for (own, file) in self.mapped.overlapping(range) {
            let both = own.start.max(range.start)..own.end.min(range.end);
            if self.carriers.contains(file) && !both.is_empty() {
                self.received += both.end - both.start;
                memory.fill_pages(both, true);
            }
        }
    }

    /// Taint goes to the call's files.
    fn send(&mut self, memory: &mut Shadow) {
        for file in self.call.iter().flat_map(|call| &call.files) {
            self.carriers.insert(*file);
            for (range, _) in self.mapped.iter().filter(|(_, own)| *own == file) {
                memory.fill_pages(range.clone(), true);
            }
        }
    }

    fn is_on_carrier(&self) -> bool {
        let mut files = self.call.iter().flat_map(|call| &call.files);
        files.any(|file| self.carriers.contains(file))
    }

    /// Whether the call gives a file's data here, and not something about that data.
    fn is_received(&self, address: u64) -> bool {
        use Sysno::*;
        let Some(call) = &self.call else { return false };
        let offset = address.wrapping_sub(call.args[1]);
        match call.name() {
            Some(read | pread64 | readv | preadv | preadv2 | vmsplice) => true,
            Some(recvfrom) => offset < call.args[2],
            Some(recvmsg) => offset >= MESSAGE_SIZE,
            _ => false,
        }
    }

    /// Whether the call passes on the bytes that it has just read, as a file's data.
    fn is_sent(&self, address: u64) -> bool {
        use Sysno::*;
        let Some(call) = &self.call else { return false };
        match call.name() {
            Some(write | pwrite64 | sendto) => address.wrapping_sub(call.args[1]) < call.args[2],
            // The list of buffers is read first, after the message that points to it.
            Some(writev | pwritev | pwritev2) => self.reads > 1,
            Some(sendmsg | sendmmsg) => self.reads > 2,
            _ => false,
        }
    }

    /// What the call uses of the bytes that were read for it.
    fn meaningful(&self, copy: Touch) -> Vec<Range<u64>> {
        use Sysno::*;
        let (all, start) = (copy.range(), copy.address);
        let Some(call) = &self.call else {
            return Vec::new();
        };
        let kinds = call.name().and_then(|name| calls::find(name, &call.args));
        let path = kinds.and_then(|own| own.args.iter().position(|&kind| kind == Arg::Path));
        let length = call.path.as_os_str().len() as u64;
        match (call.name(), path.map(|index| call.args[index])) {
            // A string is read in parts that go past its end.
            (_, Some(path)) if length > 0 && start.wrapping_sub(path) <= length => {
                Vec::from_iter(Some(start..all.end.min(path + length + 1)))
            }
            // A message has padding, and room for the flags of the reply.
            (Some(sendmsg | recvmsg), _) if start == call.args[1] => {
                vec![start..start + 12, start + 16..start + 48]
            }
            _ => vec![all],
        }
    }
}

/// Whether the call's number or one of its arguments is tainted.
pub fn has_tainted_argument(call: &Call, registers: &Registers) -> bool {
    let used = ARGUMENTS[..argument_count(call)].iter().chain(&[0]);
    let parts: Vec<Part> = used.map(|&number| Cell::general(number).whole()).collect();
    registers.any(&parts)
}

/// All six where it is not known.
fn argument_count(call: &Call) -> usize {
    use Sysno::*;
    const FUTEX_WAIT: u64 = 0;
    const FUTEX_WAKE: u64 = 1;
    let Some(name) = call.name() else { return 6 };
    match name {
        rt_sigreturn | gettid | sched_yield | pause | fork | vfork | munlockall => 0,
        brk | exit | exit_group | set_tid_address | mlockall | shmdt => 1,
        munmap | mlock | munlock | arch_prctl | set_robust_list | nanosleep | sigaltstack
        | rt_sigsuspend | rt_sigpending | clone3 | tkill => 2,
        mprotect | madvise | msync | mincore | mlock2 | getrandom | execve | tgkill | shmat
        | membarrier => 3,
        futex if call.args[1] & 0x7f == FUTEX_WAKE => 3,
        futex if call.args[1] & 0x7f == FUTEX_WAIT => 4,
        rt_sigaction | rt_sigprocmask | rt_sigtimedwait | clock_nanosleep | rseq | sendmmsg => 4,
        mremap | clone | prctl | recvmmsg | execveat => 5,
        _ => calls::find(name, &call.args).map_or(6, |own| own.args.len()),
    }
}
