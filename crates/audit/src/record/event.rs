//! What a recorded program did, in order.

use std::{ops::Range, path::PathBuf};

use abi::calls::Sysno;
pub use observe::Kind;
pub use platform::Access;
pub use rewrite::script::Flow;

/// Addresses are the program's own, except those called rewritten: they are in the production
/// image, which has no probes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// One instruction starts. Its accesses follow. A `rep` string repeats it for each element.
    Instruction {
        address: u64,
        length: u8,
        rewritten: u32,
        flow: Flow,
    },
    /// Data that the last instruction read or wrote. It may cross a page.
    Access {
        address: u64,
        size: u32,
        write: bool,
    },
    /// An access that only rewritten code makes: to the lookup table, or a landing pad's fetch.
    Overhead {
        address: u64,
        kind: Kind,
    },
    /// A tick of the production image, and the instructions that it charges.
    Tick {
        instructions: u32,
    },
    /// The shield read or wrote the program's memory.
    Copy {
        address: u64,
        size: u32,
        write: bool,
    },
    /// With `blur`: the access map now holds this page number. The write to the map follows as
    /// `Overhead`.
    Note {
        page: u64,
    },
    Rare(Box<Rare>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rare {
    /// A call has returned. `forwarded` has what Linux got and gave, if it served the call.
    SystemCall {
        number: u32,
        forwarded: Option<Forwarded>,
    },
    /// New memory, which replaces what was there.
    Map {
        range: Range<u64>,
        access: Access,
        shared: bool,
        file: bool,
    },
    Protect {
        range: Range<u64>,
        access: Access,
    },
    Unmap(Range<u64>),
    /// The pages get their first contents again.
    Reset(Range<u64>),
    Move {
        from: Range<u64>,
        to: Range<u64>,
    },
    /// The shield filled these clear pages of rewritten code or of the lookup table.
    Install(Range<u64>),
    /// It changed these bytes of them.
    Patch(Range<u64>),
    /// It zeroed these pages of them.
    Clear(Range<u64>),
    /// Code was translated from these pages, so the next write to each faults.
    Watch(Range<u64>),
    /// Code of a file is mapped: the file's addresses plus `bias` are the program's.
    Module {
        path: PathBuf,
        bias: u64,
        code: Range<u64>,
    },
    /// Code at this address was translated on demand.
    Translation(u64),
    /// Another thread runs from here on.
    Thread(u32),
    /// A handler starts for this signal.
    Signal(u8),
    /// All memory is gone, and another program starts.
    Exec,
    /// A child process started, and the recording stays with its parent.
    Fork,
    /// The recording goes on in a new child process, whose thread has this id.
    Child(u32),
    Detail(Detail),
}

/// What no host sees, and what may differ between two runs that are the same to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    /// A call starts. The copies up to the next instruction or `Reply` are its own.
    Request(Call),
    /// Linux has answered a call of any thread, or a part of one. Its copies follow.
    Reply(Call),
    /// The last instruction trapped, and may have done only a part of its work.
    Fault,
    /// Original code that is about to be translated on demand.
    Code { address: u64, bytes: Vec<u8> },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub number: u32,
    /// Grows with each instruction of the program's, and with each call.
    pub time: u64,
    pub args: [u64; 6],
    /// Those that its descriptors stand for.
    pub files: Vec<File>,
    /// Of a request: the one that it names, or else its first descriptor's. It may be empty.
    pub path: PathBuf,
}

impl Call {
    pub fn name(&self) -> Option<Sysno> {
        Sysno::new(self.number as usize)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum File {
    /// Both ends of a connection are the same here, as are all connections.
    Socket,
    Inode {
        device: u64,
        number: u64,
    },
}

/// A forwarded call, without the contents of its buffers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Forwarded {
    /// Its arguments that are numbers; zero for pointers.
    pub args: [u64; 6],
    pub reply: i64,
}
