//! Watching names and descriptors, for a manifest and for private files.
//!
//! Each call passes here before it is served or forwarded. Its paths are read once, resolved and
//! checked, and only then does the host hear of it. Calls on pinned and private files
//! are answered here.

mod decode;
mod host_names;
mod intents;
mod lifecycle;
mod pinned;
mod ports;
mod private_descriptors;
mod private_names;
mod random;
mod refusals;
mod resolve;
mod transfer;

use alloc::{collections::BTreeMap, string::String, sync::Arc, vec::Vec};

use abi::{
    calls::{self, Arg, Errno, Sysno},
    inherited::Location,
    launch::Launch,
    manifest::Use,
};
use intents::Intent;
use platform::Platform;

use crate::{
    descriptors::{Descriptors, Origin},
    error::{Result, ensure, recover},
    loader::Gate,
    memory::Space,
    own::Console,
    private::Files,
    random::Random,
    rules::Rules,
    step::Step,
    threads::Threads,
};

/// What a process has of its own.
#[derive(Clone, Default)]
pub struct Guard {
    rules: Option<Arc<Rules>>,
    /// The path under which the running program is pinned.
    program: Vec<u8>,
    directory: Location,
    /// For each thread in a forwarded call, what the call is for.
    intents: BTreeMap<u32, Intent>,
    umask: u32,
}

/// The guard, and what it judges by.
pub struct Checker<'a, P> {
    pub guard: &'a mut Guard,
    pub space: &'a mut Space<P>,
    pub files: &'a mut Files,
    pub descriptors: &'a mut Descriptors,
    pub threads: &'a Threads,
    pub launch: &'a Launch,
    pub console: &'a mut Console,
    pub random: &'a mut Random,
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

    pub fn confines(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.confine())
    }

    fn pins(&self, path: &[u8]) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.pins(path))
    }

    pub fn allow(&self, platform: &mut impl Platform, wanted: Use) -> Result<bool> {
        (self.rules.as_ref()).map_or(Ok(true), |rules| rules.allow(platform, wanted))
    }
}

impl<P: Platform> Checker<'_, P> {
    /// `None` lets the call go on, with `args` as they are left.
    #[inline(never)]
    pub fn judge(&mut self, number: Sysno, args: &mut [u64; 6]) -> Result<Option<Step>> {
        use Sysno as S;
        self.guard.intents.remove(&self.thread());
        let kinds = calls::find(number, args).map_or(&[][..], |call| call.args);
        let is_descriptor = |index: usize| {
            kinds[index] == Arg::Fd || index == 1 && matches!(number, S::dup2 | S::dup3)
        };
        let mut served = None;
        for index in (0..kinds.len()).rev().filter(|&index| is_descriptor(index)) {
            let fd = args[index] as i32;
            ensure(!self.files.owns(fd), Errno::EBADF)?;
            let is_served =
                |origin: &&Origin| !matches!(origin, Origin::Host(_)) || random::is_device(origin);
            if let Some(origin) = self.descriptors.origin(fd).filter(is_served) {
                served = Some((fd, origin.clone()));
            }
        }
        refusals::always(number).map_or(Ok(()), Err)?;
        self.check_reach(number, args)?;
        if let Some(call) = decode::named(number, args) {
            return self.named_call(call, args);
        }
        match (number, served) {
            (S::getcwd, _) => self.getcwd(*args),
            (S::sync | S::syncfs, _) => self.files.sync(self.space).map(|()| None),
            (S::socket | S::socketpair | S::listen, None) => {
                self.check_socket(number, *args).map(|()| None)
            }
            (_, Some(_)) if intents::leaves_contents_alone(number, args) => Ok(None),
            (_, Some((fd, Origin::Pinned(file)))) => self.pinned_call(number, fd, &file, *args),
            (_, Some((_, Origin::Private(handle)))) => {
                self.private_call(number, handle, *args).map(Some)
            }
            (_, Some((_, Origin::Host(_)))) => self.random_call(number, *args),
            (_, None) => Ok(None),
        }
    }

    fn thread(&self) -> u32 {
        self.threads.list[self.threads.current].id
    }

    fn allow(&mut self, wanted: Use) -> Result<bool> {
        self.guard.allow(&mut self.space.platform, wanted)
    }

    fn refuse<T>(&mut self, errno: Errno, why: String) -> Result<T> {
        self.console.refuse(&mut self.space.platform, errno, why)
    }
}

/// Says why a private file's contents are busy.
pub fn explain_claim<T>(
    console: &mut Console,
    platform: &mut impl Platform,
    result: Result<T>,
) -> Result<T> {
    match recover(result)? {
        Err(Errno::EBUSY) => {
            let why = "a shared mapping keeps a private file from other processes and mappings";
            console.refuse(platform, Errno::EBUSY, why.into())
        }
        result => Ok(result?),
    }
}
