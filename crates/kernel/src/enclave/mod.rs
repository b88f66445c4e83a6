//! An enclave: one process of a program in ring 3, and the platform that its shield runs on.

mod areas;
mod fault;
mod futex;
mod hidden;
mod lower;
mod refill;
mod run;
mod source;
mod spawn;
mod traits;
mod window;

use alloc::{boxed::Box, rc::Rc, vec::Vec};

use areas::Area;
use defence::Mapping;
use lower::LowerHalf;
use platform::Cpu;
use rand_chacha::ChaCha12Rng;
use rand_core::SeedableRng;
use rangemap::RangeMap;
use source::Source;
pub use spawn::{boot, first, run};
use window::Window;

use crate::{cpu, memory::mover::Mover, post::Sender};

pub struct Enclave {
    areas: RangeMap<u64, Area>,
    /// Those that areas have. One is closed when the last of them goes.
    sources: Vec<Rc<Source>>,
    lower: LowerHalf,
    window: Window,

    /// How many frames the pager has.
    frames: u32,
    /// During a rerandomization, what is to be mapped once the tables have moved.
    held_back: Option<Vec<Mapping>>,
    mover: Mover,
    rng: ChaCha12Rng,

    /// The host took an exit that the defence has not been told of.
    exited: bool,
    /// The same, for one that a refill has made good. It waits for the next sample: a stop for it
    /// would bring the host's next fault in the kernel, and so a stop at every tick.
    exited_before_refill: bool,
    /// The count of the TLB's losses when it was last known to be whole.
    losses_seen: u64,
    /// Instructions until other tasks get a turn.
    slice: u64,
    /// The timer has fired since they last had one.
    is_overdue: bool,
    /// The registers of a refill.
    refill_cpu: Option<Box<Cpu>>,
    /// Those that name the list in the window, once there is one.
    last_round: Option<[u64; 3]>,
    /// The way to the monitor, if it has one.
    sender: Option<Sender>,
}

impl Enclave {
    fn new(sender: Option<Sender>) -> Self {
        let mut lower = LowerHalf::default();
        let window = Window::new();
        window.expose(&mut lower);
        Self {
            areas: RangeMap::new(),
            sources: Vec::new(),
            lower,
            window,
            frames: 0,
            held_back: None,
            mover: Mover::default(),
            rng: ChaCha12Rng::from_seed(cpu::entropy()),
            exited: false,
            exited_before_refill: false,
            losses_seen: 0,
            slice: 0,
            is_overdue: false,
            refill_cpu: None,
            last_round: None,
            sender,
        }
    }

    /// Comes before the end of this address space.
    fn wind_up(&mut self) {
        self.write_back(abi::layout::PROGRAM);
        // Freeing the tables walks them in order, which must not name those of the last period.
        if self.frames != 0 {
            self.lower.permute(&mut self.mover, &mut self.rng);
        }
    }
}

impl Drop for Enclave {
    fn drop(&mut self) {
        self.wind_up();
    }
}
