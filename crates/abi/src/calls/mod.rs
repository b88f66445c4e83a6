//! The system calls that go to Linux: what to copy each way, and what a reply may be.

mod commands;
mod files;
pub mod ipc;
mod mounts;
mod network;
mod tasks;

pub use syscalls::{Errno, Sysno};

pub const CLOSE_RANGE_CLOEXEC: u32 = 4;

/// One forwarded call, or one command of a call such as `ioctl`.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub number: Sysno,
    pub command: Option<Command>,
    pub args: &'static [Arg],
    pub reply: Reply,
    pub blocks: Blocks,
}

/// Narrows an entry to calls whose argument `index` is `value`.
#[derive(Clone, Copy, Debug)]
pub struct Command {
    pub index: usize,
    pub value: u32,
    pub name: &'static str,
}

/// How one argument crosses. A null pointer crosses as null. Indices name other arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    Int,
    Fd,
    /// A process or thread id. Linux knows a program's threads as one.
    Id,
    /// A clock id, which may name a thread.
    Clock,
    Path,
    /// A string that is not looked up as a path.
    Text,
    In(Len),
    Out(Len),
    InOut(Len),
    /// Written by Linux unless the reply is zero.
    Found(Len),
    /// Written by Linux from its start, as far as it chooses. That never ends in a byte of ones.
    Prefix(Len),
    /// Written by Linux for as many items as the reply counts.
    Filled(Len, Content),
    /// A `timespec` from Linux.
    Time,
    /// The longest wait, and then what is left of it, if the memory can be written.
    Timeout,
    /// The fields of a `siginfo_t` that `waitid` sets.
    ChildInfo,
    /// A version and a task. Linux replaces a version that it does not know.
    CapabilityHeader,
    /// Two new descriptors from Linux.
    FdPair,
    /// Room for a socket's address, with its `Size` next.
    Address,
    /// A socket option's value, with its `Size` next.
    Value,
    /// A `socklen_t` that Linux reads and writes.
    Size,
    /// An `iovec` array to send, with its count at this index.
    Gather(usize),
    /// An `iovec` array to fill.
    Scatter(usize),
    SendMessage,
    ReceiveMessage,
    /// A `pollfd` array, with its count at this index.
    Polls(usize),
    /// An `fd_set` with as many bits as the first argument says.
    FdSet,
    /// A signal mask for the time of the call. It stays inside.
    Mask,
    /// A pointer to a `Mask` and its size.
    MaskPair,
    /// A System V message: its type, and then as many bytes as the next argument says.
    SendQueued,
    ReceiveQueued,
    /// A structure that begins with its size. Linux may replace a size that it refuses.
    Extensible,
    /// A `file_handle`, which begins with the size of its rest.
    Handle,
    /// Room for one.
    NewHandle,
    /// A `fiemap`, with room for the extents that it counts.
    Extents,
    /// An `ifconf`, which points to room for addresses.
    Interfaces,
    /// An `ifreq` that points to a question for `ethtool`.
    Ethtool,
    /// A `sigevent`, which may point to a cookie.
    Notice,
    /// A `sock_fprog`, which points to a socket's filter.
    Filter,
    /// An `xattr_args`, which points to a value. Its size is next.
    SendAttribute,
    ReceiveAttribute,
    /// A `landlock_path_beneath_attr`, which ends in a descriptor.
    PathRule,
    /// A value for each semaphore of the set in the first argument.
    SendSemaphores,
    ReceiveSemaphores,
}

/// The size of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Len {
    Fixed(usize),
    /// As many bytes as the argument at this index says.
    Bytes(usize),
    /// As many items as the `int` argument at this index says, each of this size.
    Items(usize, usize),
    /// As many sets of capabilities as the version in the first argument has.
    Capabilities,
}

/// The form that the bytes of a `Filled` buffer must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Opaque,
    /// Ends in a NUL.
    Terminated,
    /// Directory entries whose names begin at this offset.
    Entries(usize),
    /// `epoll` events, whose data points into the program only if the program said so.
    Events,
}

/// What a reply that is not an error number may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Zero,
    /// At most what the call's buffers hold.
    Count,
    /// A `Count`, or the size needed if the buffer is empty.
    CountOrSize,
    /// A `Count`, or the datagram's size if the flags at this index have `MSG_TRUNC`.
    Received(usize),
    /// At most the argument at this index.
    AtMost(usize),
    /// A descriptor that is not open yet.
    NewFd,
    /// The descriptor at this index.
    SameFd(usize),
    /// Not negative, and fits an `int`.
    Small,
    /// Fits an `unsigned int`.
    Unsigned,
    /// Fits an `int`. A negative one looks like an error number, and need not be one.
    Signed,
    /// Less than the argument at this index.
    Below(usize),
    /// Zero or `EAGAIN` only ends a wait, and the program's own call starts again.
    Again,
    Any,
}

/// Whether a call may wait for something that another thread of the program does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocks {
    Never,
    Maybe,
    /// Unless the first argument is a regular file or is non-blocking.
    OnFd,
    /// If the path at this index names a FIFO or a device.
    OnPath(usize),
    /// Until something is ready, or the milliseconds at this index pass.
    Millis(usize),
    /// Until something is ready, or the time that this index points to passes.
    Until(usize),
}

/// An entry for the calls whose argument at an index is a constant.
macro_rules! command {
    ($call:ident [$index:literal] $module:ident :: $name:ident, $args:expr, $reply:expr) => {
        $crate::calls::Call {
            command: Some($crate::calls::Command {
                index: $index,
                value: $module::$name,
                name: stringify!($name),
            }),
            ..$crate::calls::call($crate::calls::Sysno::$call, $args, $reply)
        }
    };
}
use command;

/// An entry for a call that never waits.
pub const fn call(number: Sysno, args: &'static [Arg], reply: Reply) -> Call {
    Call {
        number,
        command: None,
        args,
        reply,
        blocks: Blocks::Never,
    }
}

impl Call {
    pub const fn blocks(self, blocks: Blocks) -> Self {
        Self { blocks, ..self }
    }

    fn matches(&self, args: &[u64; 6]) -> bool {
        self.command
            .is_none_or(|command| args[command.index] as u32 == command.value)
    }
}

const GROUPS: [&[Call]; 6] = [
    files::CALLS,
    network::CALLS,
    ipc::CALLS,
    mounts::CALLS,
    tasks::CALLS,
    commands::CALLS,
];

/// For each call number, its entries. Those of one number stand together in their group.
static BY_NUMBER: [&[Call]; Sysno::table_size()] = {
    let mut index: [&[Call]; Sysno::table_size()] = [&[]; Sysno::table_size()];
    let mut group = 0;
    while group < GROUPS.len() {
        let mut rest = GROUPS[group];
        while let [first, ..] = rest {
            let number = first.number as usize;
            let mut count = 1;
            while count < rest.len() && rest[count].number as usize == number {
                count += 1;
            }
            assert!(
                index[number].is_empty(),
                "a call's entries must stand together"
            );
            (index[number], rest) = rest.split_at(count);
        }
        group += 1;
    }
    index
};

/// A call's entries: none if it is not forwarded, several if it takes commands.
pub fn entries(number: Sysno) -> &'static [Call] {
    BY_NUMBER[number as usize]
}

/// The entry for a call with these arguments.
pub fn find(number: Sysno, args: &[u64; 6]) -> Option<&'static Call> {
    entries(number).iter().find(|call| call.matches(args))
}

pub fn all() -> impl Iterator<Item = &'static Call> {
    GROUPS.into_iter().flatten()
}
