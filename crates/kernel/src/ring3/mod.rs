//! One process of a program in ring 3, and the platform that its shield runs on.

mod areas;
mod core;
mod cores;
mod fault;
mod futex;
mod hidden;
mod lower;
mod pages;
mod refill;
mod segments;
mod source;
mod spawn;
mod traits;
mod trap;
mod window;

use alloc::vec::Vec;

use cores::Seat;
pub use spawn::{boot, first, run};

use self::core::Core;
use crate::post::Sender;

pub struct Ring3 {
    /// The one that is in the shield.
    core: Core,
    /// By core, once there are several.
    seats: Vec<&'static Seat>,
    /// The way to the monitor, if it has one.
    sender: Option<Sender>,
}

impl Ring3 {
    fn new(sender: Option<Sender>) -> Self {
        pages::start();
        Self {
            core: Core::new(0),
            seats: Vec::new(),
            sender,
        }
    }

    /// For whatever takes a page or a right away.
    #[inline]
    fn change<T>(&mut self, work: impl FnOnce(&mut pages::Pages) -> T) -> T {
        self.halt();
        pages::with(work)
    }
}
