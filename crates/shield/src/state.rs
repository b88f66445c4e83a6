//! All that the shield knows of one process.

use alloc::{boxed::Box, format, vec, vec::Vec};
use core::ops::Range;

use platform::{cpu::RSP, Platform, Request};
use abi::launch::Launch;
use rangemap::RangeSet;

use crate::{calls::Change, code::Code, enclave::{Enclave, Outputs}, error::{Error, Result}, forward::Known, guard::Guard, host::Console, identity::Identity, memory::Space, private::Files, random::Random, record::Recorder, signal::Signals, stats::Counts, thread::{Position, Thread}};

pub struct Shield<P> {
    pub space: Space<P>,
    pub code: Code,
    pub task: Task,
    pub files: Files,
    pub launch: Launch,
    pub console: Console,
    pub random: Random,
    pub recorder: Option<Box<Recorder>>,
    pub enclave: Option<Box<Enclave>>,
    /// What `brk` has given out.
    pub heap: Range<u64>,
    pub stack: Range<u64>,
    pub auxv: Vec<[u64; 2]>,
    /// Kept from call to call, with its buffer.
    pub request: Request,
    /// Instructions that have run since what others can change was last compared.
    pub allowance: u64,
    /// Instructions and ticks that the defence has not been told of.
    pub unreported: (u64, u64),
    pub system_calls: u64,
    /// What the last `execve` passed on, kept here so that a `vfork` child leaks none of it.
    pub exec_strings: [Vec<Vec<u8>>; 2],
}

/// What a `vfork` child has of its own, while it borrows its parent's memory.
pub struct Task {
    pub identity: Identity,
    /// Never empty.
    pub threads: Vec<Thread>,
    pub current: usize,
    /// Instructions that the current thread may run before the others get a look.
    pub slice: u64,
    pub futex_turns: u64,
    pub signals: Signals,
    pub known: Known,
    pub last_change: Change,
    /// The host has refused some of the workers that the threads could need.
    pub lacks_workers: bool,
    pub outputs: Outputs,
    pub guard: Guard,
    /// What the program has locked, where that takes a lock on all memory.
    pub locked: RangeSet<u64>,
    /// When `--stats-every` next writes this process's file.
    pub report_due: Option<u64>,
    /// What had been counted when it was forked.
    pub inherited_counts: Counts,
    /// Whether it is the process that the user started.
    pub is_first: bool,
    pub borrows_memory: bool,
}

impl Task {
    pub fn new(identity: Identity, thread: Thread, signals: Signals, known: Known) -> Self {
        let threads = vec![thread];
        Self {
            identity,
            threads,
            current: 0,
            slice: 0,
            futex_turns: 0,
            signals,
            known,
            last_change: Change::default(),
            lacks_workers: false,
            outputs: Outputs::default(),
            guard: Guard::default(),
            locked: RangeSet::new(),
            report_due: None,
            inherited_counts: Counts::new(),
            is_first: false,
            borrows_memory: false,
        }
    }

    pub fn thread(&mut self) -> &mut Thread {
        &mut self.threads[self.current]
    }

    pub fn index_of(&self, id: u32) -> Option<usize> {
        self.threads.iter().position(|thread| thread.id == id)
    }
}

impl<P: Platform> Shield<P> {
    /// Gives a thread its exact original state, and says where it is.
    ///
    /// Only the current thread can stand within a rewritten instruction, after a fault, so the
    /// platform's slots are still its own.
    pub fn original_address(&mut self, index: usize) -> Result<u64> {
        let thread = &mut self.task.threads[index];
        let at = match thread.position {
            Position::Original(address) => return Ok(address),
            Position::Rewritten(entrance) => entrance.at,
        };
        let lost = || {
            Error::failed(format!(
                "stopped: the program ran {at:#x}, which stands for none of its instructions"
            ))
        };
        let origin = self.code.origin(at).ok_or_else(lost)?;
        for (register, slot) in origin.restore {
            thread.cpu.gpr[usize::from(register) % 16] = self.space.platform.slot(slot);
        }
        thread.cpu.gpr[RSP] = thread.cpu.gpr[RSP].wrapping_add_signed(origin.rsp_adjust);
        thread.position = Position::Original(origin.address);
        Ok(origin.address)
    }

    /// Moves every thread out of rewritten code, so that any of it can be dropped.
    pub fn leave_code(&mut self) -> Result<()> {
        (0..self.task.threads.len()).try_for_each(|index| self.original_address(index).map(drop))
    }

    /// Drops what was translated from `range`, which is about to change.
    pub fn forget_code(&mut self, range: &Range<u64>) -> Result<()> {
        if self.code.covers(range) {
            self.leave_code()?;
            self.code.forget(&mut self.space, range)?;
        }
        Ok(())
    }
}
