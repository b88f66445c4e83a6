//! The words that rewritten code reaches through `%gs`, and how it leaves for the runtime.
//!
//! At each exit the registers and live flags are the program's own, except as said below. A
//! platform starts and reads the counter. The shield sees to the rest.

/// Byte offsets from the `%gs` base. Each slot is eight bytes.
pub mod slot {
    /// The counter, while `LENT` is set. It is negative while the program may run, and a tick adds
    /// [`charge`](super::charge) to it.
    pub const COUNTER: u32 = 0;
    /// The original address that an indirect branch is looking up.
    pub const TARGET: u32 = 8;
    /// The program's [`LOOKUP_REGISTER`](super::LOOKUP_REGISTER) during a lookup.
    pub const LOOKUP_SPILL: u32 = 16;
    /// Four slots that one rewritten instruction or tick may use as it likes.
    pub const SCRATCH: [u32; 4] = [24, 32, 40, 48];
    /// Where rewritten code goes on after an exit. Code writes the low four bytes only.
    pub const RESUME: u32 = 56;
    /// Jumped through when a tick finds the counter at or above zero, with `RESUME` set.
    pub const ON_TICK: u32 = 64;
    /// Jumped through for `syscall`, with `RESUME` set and the original return address in `rcx`.
    pub const ON_SYSCALL: u32 = 72;
    /// Jumped through when no landing pad matches `TARGET`, with `LOOKUP_SPILL` set.
    /// An entry that names no pad [faults](crate::layout::is_miss) in the same state.
    pub const ON_MISS: u32 = 80;
    /// Traced code: the address of the trace's next word.
    pub const CURSOR: u32 = 88;
    /// Traced code: a [`Question`](crate::trace::Question), or zero for a real system call.
    pub const QUESTION: u32 = 96;
    /// Traced code: `eax` before the last `cpuid`.
    pub const LEAF: u32 = 104;
    /// Whether the program has the [`COUNTING_REGISTER`](super::COUNTING_REGISTER). Code writes the
    /// low byte only.
    pub const LENT: u32 = 112;
    /// The platform keeps [`INDEX_MASK`](crate::access_map::INDEX_MASK) here.
    pub const INDEX_MASK: u32 = 120;
    /// Eight slots in which a probe takes a vector apart.
    pub const VECTOR: u32 = 128;
    /// See [`PROBE_REGISTERS`](super::PROBE_REGISTERS).
    pub const HOMES: [u32; 2] = [192, 200];
    /// The program's value of the counting register, unless `LENT` is set.
    pub const DISPLACED: u32 = 208;
    /// The counts of the string instructions since the platform cleared it, or-ed together. An
    /// instruction that is slow by its nature sets all bits.
    pub const SLOW: u32 = 216;
    /// Set by each `pause`, and cleared by the shield.
    pub const PAUSED: u32 = 224;
    /// The program's own `%gs` base. For an instruction that uses it, it trades places with the `%fs` base.
    pub const GS_BASE: u32 = 232;
    /// Code with probes: a copy of the `%fs` base, which is slow to read.
    pub const FS_BASE: u32 = 240;
    /// The first offset that is the platform's own.
    pub const END: u32 = 256;
}

/// `r11` holds the counter, since ticks on a word of memory wait seven cycles for each other. It is
/// lent to the program around the instructions that name it, and never during a lookup.
pub const COUNTING_REGISTER: usize = 11;

/// `rax`
pub const LOOKUP_REGISTER: usize = 0;

/// Probes work in `r9` and `r10`. While code with probes runs, the program's values are in these
/// slots. The runtime enters with them in both places, and takes them from the slots at each exit.
pub const PROBE_REGISTERS: [(u8, u32); 2] = [(9, slot::HOMES[0]), (10, slot::HOMES[1])];

/// The counter holds instructions above this bit and ticks below it, so one `add` counts both.
pub const TICK_BITS: u32 = 20;

/// The most instructions that run between two ticks. A `rep` string counts as one.
pub const MAX_TICK_DISTANCE: u32 = 152;

/// A return looks at the counter before its site adds to it. It leaves this many instructions
/// early, and so never later than a tick at the site would.
pub const RETURN_MARGIN: u32 = 32;

/// What a tick that stands for this many instructions (at least one) adds to the counter.
pub const fn charge(instructions: u32) -> i32 {
    (instructions << TICK_BITS | 1) as i32
}
