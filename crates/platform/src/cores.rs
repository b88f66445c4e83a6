//! Running a program's threads on several cores.

use alloc::boxed::Box;

use abi::calls::Errno;
use defence::{Reading, Touch};

use crate::{Exit, Outcome, Platform, Processor, Request, turns::Word};

/// A core's whole work. It gives the core back, unless the process is to end.
pub type Life<C> = Box<dyn FnOnce(C) -> Result<C, Exit> + Send>;

/// A platform with several. Its other traits act for the core that is in the shield.
pub trait Cores: Platform + Send + 'static {
    type Core: Core;
    type Word: Word;

    /// The first core is no longer to be the only one.
    fn seat_first(&mut self);
    /// As a core comes into the shield, and as it leaves.
    fn exchange(&mut self, core: &mut Self::Core);
    /// This core is about to leave and run. [`crate::Memory::halt_others`] waits for it from now on.
    fn begin_run(&mut self);
    /// The first core has the `index` 0.
    fn start(&mut self, index: usize, life: Life<Self::Core>) -> Result<(), Errno>;
    /// Ends that core's present [`Core::sleep`], or else its next.
    fn wake(&mut self, index: usize);
    /// This core is about to leave for good.
    fn retire(&mut self);
}

/// What a core can do outside the shield. The default one is a stand-in, which does nothing.
pub trait Core: Processor + Default + Send {
    /// As those of [`defence::Tlb`].
    fn disturbed(&mut self) -> bool;
    fn touch(&mut self, lists: [&[Touch]; 2]) -> Reading;
    /// It no longer touches the program's memory.
    fn end_run(&mut self);
    /// Makes a call that cannot wait.
    fn call(&mut self, request: &mut Request) -> Outcome;
    /// As [`crate::Calls::wait`].
    fn sleep(&mut self, nanoseconds: Option<u64>);
}
