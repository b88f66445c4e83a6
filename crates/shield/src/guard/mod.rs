//! Watching names and descriptors, for a manifest and for private files.
//!
//! Each call passes here first. Its paths are read once, resolved and checked, and only then does
//! the host hear of it. Calls on pinned and private files are served here instead.

mod decode;
mod descriptors;
mod host_names;
mod lifecycle;
mod mappings;
mod pinned;
mod ports;
mod private_descriptors;
mod private_names;
mod random;
mod resolve;
mod transfer;

use alloc::{collections::BTreeMap, rc::Rc, string::String, vec::Vec};

use platform::{Platform};
use abi::{
    calls::{self, Arg, Errno, Sysno},
    inherited::Location,
    manifest::Use,
};
use descriptors::{Descriptor, Intent, Kind};

use crate::{error::{Result, ensure}, loader::Gate, relay::Step, rules::Rules, state::Shield};

/// What a process has of its own.
#[derive(Clone, Default)]
pub struct Guard {
    rules: Option<Rc<Rules>>,
    /// The path under which the running program is pinned.
    program: Vec<u8>,
    directory: Location,
    /// Those that were opened by name.
    descriptors: BTreeMap<i32, Descriptor>,
    /// For each thread in a forwarded call, what the call is for.
    intents: BTreeMap<u32, Intent>,
    umask: u32,
}

impl Guard {
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.rules.is_some()
    }

    pub fn gate(&self) -> Gate<'_> {
        Gate {
            rules: self.rules.as_ref(),
            directory: match &self.directory {
                Location::Host(path) => Some(path),
                Location::Private(_) => None,
            },
        }
    }

    fn confines(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.confine())
    }

    fn pins(&self, path: &[u8]) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.pins(path))
    }

    fn kind(&self, fd: i32) -> Option<&Kind> {
        self.descriptors.get(&fd).map(|own| &own.kind)
    }
}

impl<P: Platform> Shield<P> {
    #[inline(never)]
    pub fn guarded_call(&mut self, number: Sysno, mut args: [u64; 6]) -> Result<Step> {
        let thread = self.task.thread().id;
        self.task.guard.intents.remove(&thread);
        let step = match self.intercept(number, &mut args) {
            Ok(None) => self.dispatch_slowly(number, args),
            Ok(Some(step)) => Ok(step),
            Err(error) => Err(error),
        };
        self.space.checked_paths.clear();
        step
    }

    /// `None` lets the call go on, with `args` as they are left.
    fn intercept(&mut self, number: Sysno, args: &mut [u64; 6]) -> Result<Option<Step>> {
        use Sysno as S;
        let kinds = calls::find(number, args).map_or(&[][..], |call| call.args);
        let is_descriptor = |index: usize| {
            kinds[index] == Arg::Fd || index == 1 && matches!(number, S::dup2 | S::dup3)
        };
        let mut served = None;
        for index in (0..kinds.len()).rev().filter(|&index| is_descriptor(index)) {
            let fd = args[index] as i32;
            ensure(
                self.files.own_descriptors().all(|own| own != fd),
                Errno::EBADF,
            )?;
            let is_served =
                |kind: &&Kind| !matches!(kind, Kind::Host(_)) || random::is_device(kind);
            if let Some(kind) = self.task.guard.kind(fd).filter(is_served) {
                served = Some((fd, kind.clone()));
            }
        }
        if let Some(call) = decode::named(number, args) {
            return self.named_call(call, args);
        }
        match (number, served) {
            (S::mmap, _) => self.guarded_mmap(*args).map(|at| Some(Step::Return(at))),
            (S::munmap | S::mprotect | S::mremap | S::madvise | S::msync, _) => {
                self.memory_call(number, *args).map(Some)
            }
            // Its flags change how a path is resolved. Callers fall back on `openat`.
            (S::openat2, _) => Err(Errno::ENOSYS.into()),
            // After these, a name would no longer mean what was checked.
            (S::chroot | S::pidfd_getfd, _) => Err(Errno::EPERM.into()),
            (S::getcwd, _) => self.getcwd(*args),
            (S::sync | S::syncfs, _) => self.files.sync(&mut self.space).map(|()| None),
            (S::socket | S::socketpair | S::listen, None) => {
                self.check_socket(number, *args).map(|()| None)
            }
            (_, Some(_)) if descriptors::leaves_contents_alone(number, args) => Ok(None),
            (_, Some((fd, Kind::Pinned(file)))) => self.pinned_call(number, fd, &file, *args),
            (_, Some((_, Kind::Private(handle)))) => {
                self.private_call(number, handle, *args).map(Some)
            }
            (_, Some((_, Kind::Host(_)))) => self.random_call(number, *args),
            (_, None) => Ok(None),
        }
    }

    fn allow(&mut self, wanted: Use) -> Result<bool> {
        let rules = self.task.guard.rules.as_ref();
        rules.map_or(Ok(true), |rules| {
            rules.allow(&mut self.space.platform, wanted)
        })
    }

    /// Fails with `errno`, and says why once.
    fn refuse<T>(&mut self, errno: Errno, why: String) -> Result<T> {
        self.console.note(&mut self.space.platform, why);
        Err(errno.into())
    }
}
