//! How a recorded program's trace reaches its reader: a ring of 64-bit words in shared memory.
//!
//! A record is a head and the words that follow it. The head of a *block*, which rewritten code
//! writes, is the block's address; its script says how many words follow. Any other head is a
//! [`Tag`] and a count. Positions count words and only grow. After a record, both sides go on
//! at [`next_record`].

/// Changes with anything in this file.
pub const VERSION: u64 = 3;

/// A chunk is full once a position has this bit. The rest of it is room to reach the next tick.
pub const FULL: u64 = 1 << 15;
pub const CHUNK: u64 = 2 * FULL;
pub const RING: u64 = 4 * CHUNK;

/// Words that follow the ring. The low halves of the positions are futexes.
pub mod control {
    pub const VERSION: usize = super::RING as usize;
    /// All before this position can be read.
    pub const WRITTEN: usize = VERSION + 8;
    /// The chunk that the reader is in.
    pub const READING: usize = VERSION + 16;
}

/// The size of the shared memory, in words.
pub const WORDS: usize = RING as usize + 512;

/// The most words that follow a block's head.
pub const BLOCK_WORDS: usize = 48;

/// The most words in one [`Tag::Bytes`].
pub const BYTES_WORDS: usize = 4096;

/// Where the record after the one that ends at `position` starts.
pub const fn next_record(position: u64) -> u64 {
    match position & FULL {
        0 => position,
        _ => position.next_multiple_of(CHUNK),
    }
}

macro_rules! tags {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The records that the shield writes, each with its words.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Tag { $($(#[$doc])* $name,)* }

        impl Tag {
            const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

tags! {
    /// Where rewritten code was entered, where it stopped or zero, whether by a trap, `rsi` and
    /// `rdi` then, the position where its blocks end, and [`BLOCK_WORDS`] for a block that was
    /// entered in the middle. The blocks follow, with no gap.
    Run,
    /// A length, and as many bytes for the next record that takes some.
    Bytes,
    /// With a script: the traced code's start and end, the production code's start, the bias.
    Script,
    /// With a path: the bias, and the code's start and end.
    Module,
    /// Address, size, whether written.
    Copy,
    /// Start, end, readable, writable, executable, shared, file.
    Map,
    /// Start, end, readable, writable, executable.
    Protect,
    /// Start, end.
    Unmap,
    /// Start, end.
    Reset,
    /// Start and end before, and after.
    Move,
    /// Start, end.
    Install,
    /// Address.
    Translation,
    /// Number; then, if it was forwarded, six arguments and the reply.
    SystemCall,
    /// Id.
    Thread,
    /// Number.
    Signal,
    Exec,
    Fork,
    /// Start, end.
    Patch,
    /// Start, end.
    Clear,
    /// Start, end.
    Watch,
    /// With a path: the start, end and file offset of code that is left to be translated on demand.
    Segment,
    /// With a path, perhaps: a call starts. Its number, the program's own time and six arguments, then
    /// the device, inode and mode of each descriptor among them. Only with `details`, as is the next.
    Request,
    /// The same, for a call of which Linux's outputs are about to be copied.
    Reply,
    /// With original code that is about to be translated: its address.
    Code,
    /// The trace goes on in a new process: its id as the program sees it, and on Linux.
    Child,
}

impl Tag {
    pub const fn head(self, words: usize) -> u64 {
        (self as u64) << 32 | words as u64
    }

    /// The tag and the count of words.
    pub fn of(head: u64) -> Option<(Self, usize)> {
        let tag = Self::ALL.get((head >> 32) as usize)?;
        Some((*tag, head as u32 as usize))
    }
}

/// The words of a [`Tag::Run`].
pub const RUN_WORDS: usize = 6 + BLOCK_WORDS;

/// An instruction whose result would differ between runs. Traced code leaves for the runtime as for
/// a system call, with this in [`slot::QUESTION`](crate::context::slot::QUESTION).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    TimeStamp,
    TimeStampAndCore,
    /// `cpuid` has run, for the leaf in [`slot::LEAF`](crate::context::slot::LEAF).
    Identity,
    Core {
        register: u8,
    },
    Random {
        register: u8,
        bytes: u8,
    },
}

impl Question {
    /// Never zero.
    pub const fn encode(self) -> u32 {
        u32::from_le_bytes(match self {
            Self::TimeStamp => [1, 0, 0, 0],
            Self::TimeStampAndCore => [2, 0, 0, 0],
            Self::Identity => [3, 0, 0, 0],
            Self::Core { register } => [4, register, 0, 0],
            Self::Random { register, bytes } => [5, register, bytes, 0],
        })
    }

    pub const fn decode(word: u32) -> Option<Self> {
        Some(match word.to_le_bytes() {
            [1, ..] => Self::TimeStamp,
            [2, ..] => Self::TimeStampAndCore,
            [3, ..] => Self::Identity,
            [4, register @ 0..16, ..] => Self::Core { register },
            [5, register @ 0..16, bytes @ (2 | 4 | 8), _] => Self::Random { register, bytes },
            _ => return None,
        })
    }
}
