//! All that the shield knows, and the part of it that each stage borrows.

use alloc::{boxed::Box, vec::Vec};

use abi::launch::Launch;
use platform::Request;

use crate::{
    code::Code,
    enclave::{Agent, Enclave},
    guard::Checker,
    memory::Space,
    own::Console,
    private::Files,
    process::Process,
    random::Random,
    record::Recording,
    send::Sender,
    serve::{Layout, Mapper, Spawner},
    stats::{Reporter, Tally},
    threads::Scheduler,
};

pub struct Shield<P> {
    // The address space's, which a `vfork` child shares.
    pub space: Space<P>,
    pub code: Code,
    pub files: Files,
    pub layout: Layout,
    pub exec_strings: [Vec<Vec<u8>>; 2],

    pub process: Process,

    // The run's.
    pub launch: Launch,
    pub console: Console,
    pub random: Random,
    pub recording: Recording,
    pub enclave: Option<Box<Enclave>>,
    pub tally: Tally,

    /// That of the core which is in the shield. It is kept from call to call, with its buffer.
    pub request: Request,
}

/// A part, from these fields of the shield and these of its process.
macro_rules! part {
    ($shield:ident => $part:ident { $($field:ident),* } { $($own:ident),* }) => {
        $part { $($field: &mut $shield.$field,)* $($own: &mut $shield.process.$own,)* }
    };
}

/// No method, since an agent borrows more beside it.
macro_rules! spawner {
    ($shield:ident) => {
        part!($shield => Spawner { process, space, code, files, request, tally, launch, console, random, recording, exec_strings } {})
    };
}

impl<P> Shield<P> {
    #[inline(always)]
    pub fn scheduler(&mut self) -> Scheduler<'_, P> {
        part!(self => Scheduler { space, code, recording } { threads })
    }

    #[inline(always)]
    pub fn sender(&mut self) -> Sender<'_, P> {
        part!(self => Sender { request, space, code, recording, random } { threads, descriptors })
    }

    #[inline(always)]
    pub fn checker(&mut self) -> Checker<'_, P> {
        part!(self => Checker { space, files, launch, console, random } { guard, descriptors, threads })
    }

    pub fn mapper(&mut self) -> Mapper<'_, P> {
        part!(self => Mapper { layout, space, code, files, recording, console } { locked, threads, descriptors, guard })
    }

    pub fn reporter(&mut self) -> Reporter<'_, P> {
        part!(self => Reporter { tally, process, space, code, recording, launch, console } {})
    }

    pub fn spawner(&mut self) -> Spawner<'_, P> {
        spawner!(self)
    }

    /// `None` unless the program runs for a monitor.
    #[inline(always)]
    pub fn agent(&mut self) -> Option<Agent<'_, P>> {
        Some(Agent {
            enclave: self.enclave.as_deref_mut()?,
            layout: &self.layout,
            spawner: spawner!(self),
        })
    }
}

pub(crate) use part;
