//! Running rewritten code.

use abi::{calls::Errno, tlb::TlbRoom};
use linux_raw_sys::general::{SI_KERNEL, SIGSEGV};

use crate::{Access, Cpu};

/// One core, as rewritten code needs it.
pub trait Processor {
    /// Runs rewritten code from `at` until about `budget` instructions pass or it needs the runtime.
    fn run(&mut self, cpu: &mut Cpu, at: u32, budget: u32) -> Ran;
    /// A word of [`abi::context`], as the last run left it.
    fn slot(&self, offset: u32) -> u64;
    fn set_slot(&mut self, offset: u32, value: u64);
}

/// What the CPU offers besides.
pub trait Hardware {
    /// Whether the sensor has seen something, of which the defence must hear before the next run.
    fn has_sensed(&self) -> bool {
        false
    }
    /// Has the sensor watch every run, and the TLB too if `probing`. False if it cannot.
    fn start_sensor(&mut self, _probing: bool) -> Result<bool, Errno> {
        Ok(true)
    }
    fn tlb_room(&self) -> TlbRoom {
        TlbRoom::default()
    }
    /// Calls `job` at once on at most so many cores, and returns when all those calls have.
    fn in_team(_most: usize, job: &(dyn Fn() + Sync)) {
        job();
    }
    /// Those of [`VECTOR_FEATURES`](crate::VECTOR_FEATURES) that this CPU has.
    fn vector_features(&self) -> u64;
    /// Fresh randomness from the CPU.
    fn entropy(&mut self) -> [u8; 32];
}

/// What one [`Processor::run`] did.
pub struct Ran {
    pub stop: Stop,
    /// Where rewritten code goes on. Meaningless after a miss.
    pub resume: u32,
    pub instructions: u64,
    pub ticks: u64,
}

pub enum Stop {
    Tick,
    Syscall,
    /// An indirect branch found no translation of this original address.
    Miss(u64),
    Trap(Trap),
}

/// A CPU exception, in Linux's terms.
#[derive(Clone, Copy, Default)]
pub struct Trap {
    pub signal: u8,
    pub code: i32,
    pub address: u64,
    pub vector: u64,
    pub error: u64,
}

impl Trap {
    pub const PAGE_FAULT: u64 = 14;
    pub const WRITE: u64 = 1 << 1;
    pub const FETCH: u64 = 1 << 4;

    /// What a page fault has asked for.
    pub fn need(&self) -> Option<Access> {
        let (write, execute) = (self.error & Self::WRITE != 0, self.error & Self::FETCH != 0);
        (self.vector == Self::PAGE_FAULT).then_some(Access {
            read: true,
            write,
            execute,
        })
    }

    /// A `SIGSEGV` with no address to blame.
    pub fn general() -> Self {
        Self {
            signal: SIGSEGV as u8,
            code: SI_KERNEL as i32,
            ..Self::default()
        }
    }
}
