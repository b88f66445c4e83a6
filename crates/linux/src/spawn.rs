//! Making, replacing and ending processes.

use alloc::vec::Vec;
use core::{
    arch::asm,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use abi::{
    calls::{Errno, Sysno},
    launch,
};
use linux_raw_sys::{
    general::{CLONE_VFORK, CLONE_VM},
    prctl::PR_SET_DUMPABLE,
};
use platform::Exit;

use crate::{
    descriptor, long_string, own_file,
    signals::{self, CAUGHT},
    sys::{self, address},
};

/// This process runs in its parent's memory, so the workers that it sees there are not its own.
static BORROWS_MEMORY: AtomicBool = AtomicBool::new(false);

pub fn borrows_memory() -> bool {
    BORROWS_MEMORY.load(SeqCst)
}

pub fn fork(flags: u32) -> Result<u32, Errno> {
    // SAFETY: the child has a copy of all private memory, and workers hold no locks.
    let pid = unsafe { sys::raw(Sysno::clone, [flags.into()]) }?;
    if pid == 0 {
        BORROWS_MEMORY.store(false, SeqCst);
    }
    Ok(pid as u32)
}

pub fn vfork(flags: u32, mut child: &mut dyn FnMut() -> Exit) -> Result<u32, Errno> {
    extern "C" fn enter(child: &mut &mut dyn FnMut() -> Exit) -> ! {
        BORROWS_MEMORY.store(true, SeqCst);
        end(child())
    }
    let (own_descriptor, borrowed) = (descriptor::get(), borrows_memory());
    let reply: i64;
    // SAFETY: the parent sleeps until the child is done with this memory. The child uses the
    // stack below this frame, and never returns here.
    unsafe {
        asm!(
            "syscall", "test rax, rax", "jnz 2f", "mov rdi, r12", "call {enter}", "2:",
            enter = sym enter,
            inout("rax") Sysno::clone as u64 => reply,
            in("rdi") u64::from(CLONE_VM | CLONE_VFORK | flags), in("rsi") 0,
            in("r12") &raw mut child,
            out("rcx") _, out("r11") _,
        );
    }
    descriptor::set(own_descriptor);
    BORROWS_MEMORY.store(borrowed, SeqCst);
    CAUGHT.store(0, SeqCst);
    Errno::from_ret(reply as usize).map(|pid| pid as u32)
}

/// The strings of an `execve`. They outlive it, since a `vfork` child cannot free them.
#[derive(Default)]
pub struct Exec {
    text: Vec<u8>,
    pointers: Vec<u64>,
}

impl Exec {
    /// Starts the runtime's own file again. The environment's last string is ours, and may be long.
    pub fn run(&mut self, arguments: &[Vec<u8>], environment: &[Vec<u8>]) -> Errno {
        let Some((ours, environment)) = environment.split_last() else {
            return Errno::EINVAL;
        };
        if ours.len() < launch::TOO_LONG {
            self.lay_out(arguments, environment, ours);
            return self.start(arguments.len());
        }
        let fd = match long_string::store(ours) {
            Ok((fd, name)) => {
                self.lay_out(arguments, environment, &name);
                fd
            }
            Err(errno) => return errno,
        };
        let errno = self.start(arguments.len());
        _ = sys::plain(Sysno::close, [fd]);
        errno
    }

    fn lay_out(&mut self, arguments: &[Vec<u8>], environment: &[Vec<u8>], ours: &[u8]) {
        let strings = || {
            let given = arguments.iter().chain(environment);
            given.map(Vec::as_slice).chain([ours])
        };
        self.text.clear();
        (self.text).extend(strings().flat_map(|string| string.iter().chain(&[0])));
        self.pointers.clear();
        let mut next = address(&self.text[..]);
        for string in strings() {
            self.pointers.push(next);
            next += string.len() as u64 + 1;
        }
        self.pointers.insert(arguments.len(), 0);
        self.pointers.push(0);
    }

    fn start(&self, argument_count: usize) -> Errno {
        let (argv, envp) = self.pointers.split_at(argument_count + 1);
        // SAFETY: `lay_out` has made both lists.
        let failure = unsafe { own_file::execute(argv, envp) };
        failure.err().unwrap_or(Errno::EINVAL)
    }
}

pub fn end(exit: Exit) -> ! {
    match exit {
        Exit::Status(status) => sys::exit(status),
        Exit::Signal(signal) => {
            // A core file would hold the program's secrets. A limit of zero does not stop a pipe.
            _ = sys::plain(Sysno::prctl, [PR_SET_DUMPABLE.into(), 0]);
            signals::expose(signal.into());
            // To this very thread, or it could exit before another has taken the signal.
            _ = sys::plain(Sysno::gettid, [])
                .and_then(|id| sys::plain(Sysno::tkill, [id, signal.into()]));
            // Only the first process of a namespace survives that.
            sys::exit(128 + signal)
        }
    }
}
