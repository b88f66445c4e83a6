//! For any entry of the table: a call that fits it, and an honest answer.

use std::ops::Range;

use abi::calls::{Arg, Call, Content, Len, Reply, Sysno};
use platform::Exit;
use zerocopy::IntoBytes;

use crate::mock::{DATA, SHARED, Script, Seen, offset, play};

/// Every number among the arguments, and so every count and size.
pub const N: u64 = 8;
pub const FD: u64 = 20;
pub const NEW_FD: u32 = 30;
/// All of the program's memory that the call does not name is full of this.
pub const SECRET: u8 = 0x5e;
/// Each argument has this much room, and its inner parts lie in there too.
const ROOM: u64 = 0x1000;
pub const CONTROL_SIZE: u64 = 32;
const LINK_QUESTION: u32 = 0xa;
const LOCK_NB: u64 = 4;
const EAGAIN: i64 = 11;
const SIGEV_THREAD: u64 = 2;
const CAPABILITY_VERSION: u32 = 0x2008_0522;

pub struct Case {
    pub call: &'static Call,
    pub threaded: bool,
    pub args: [u64; 6],
    pub data: Vec<u8>,
    /// Where the host's answer may show in `data`.
    pub outputs: Vec<Range<usize>>,
}

pub struct Played {
    pub exit: Exit,
    pub data: Vec<u8>,
    pub seen: Seen,
}

impl Case {
    pub fn new(call: &'static Call, threaded: bool) -> Self {
        let mut case = Self {
            call,
            threaded,
            args: [u64::from_le_bytes([SECRET; 8]); 6],
            data: vec![SECRET; (DATA.end - DATA.start) as usize],
            outputs: Vec::new(),
        };
        for (index, &arg) in call.args.iter().enumerate() {
            case.args[index] = case.argument(arg, DATA.start + ROOM * (1 + index as u64));
        }
        if case
            .has(|arg| matches!(arg, Arg::SendAttribute | Arg::ReceiveAttribute))
            .is_some()
        {
            case.args[5] = 16;
        }
        if let Some(command) = call.command {
            case.args[command.index] = command.value.into();
        }
        case
    }

    fn argument(&mut self, arg: Arg, at: u64) -> u64 {
        let [vector, buffer, name, control] = [0x100, 0x200, 0x300, 0x400].map(|part| at + part);
        match arg {
            Arg::Int | Arg::Id | Arg::Clock => return N,
            Arg::Fd => return FD,
            Arg::Mask | Arg::MaskPair => return 0,
            Arg::Path | Arg::Text => self.input(at, b"name\0"),
            Arg::In(len) => self.input(at, &vec![1; size(len)]),
            Arg::InOut(len) => self.both(at, &vec![1; size(len)]),
            Arg::Out(len) | Arg::Found(len) | Arg::Prefix(len) | Arg::Filled(len, _) => {
                self.output(at, size(len))
            }
            Arg::Timeout => self.both(at, &[1; 16]),
            Arg::ChildInfo => self.output(at, 28),
            Arg::CapabilityHeader => self.both(at, [CAPABILITY_VERSION, 0].as_bytes()),
            Arg::Time => self.output(at, 16),
            Arg::FdPair | Arg::Address | Arg::Value => self.output(at, 8),
            Arg::Size => self.both(at, 8_u32.as_bytes()),
            Arg::FdSet => self.both(at, 0x55_u64.as_bytes()),
            Arg::Polls(_) => (0..N).for_each(|index| {
                self.input(at + 8 * index, [FD as u16, 0, 1, 0].as_bytes());
                self.output(at + 8 * index + 6, 2);
            }),
            Arg::Gather(_) | Arg::Scatter(_) => self.vector(at, buffer, arg == Arg::Gather(2)),
            Arg::SendQueued => self.input(at, &[1; 8 + N as usize]),
            Arg::ReceiveQueued => self.output(at, 8 + N as usize),
            Arg::SendSemaphores => self.input(at, &[1; 2 * N as usize]),
            Arg::ReceiveSemaphores => self.output(at, 2 * N as usize),
            Arg::PathRule => self.input(at, &[1; 12]),
            Arg::Extensible => self.input(at, [16_u64, 1].as_bytes()),
            Arg::Handle => self.input(at, [N, 1].as_bytes()),
            Arg::NewHandle => {
                self.input(at, (N as u32).as_bytes());
                self.output(at, 8 + N as usize);
            }
            Arg::Extents => {
                self.input(at, [0, 1, 0, N].as_bytes());
                self.output(at + 16, 8);
                self.output(at + 32, 56 * N as usize);
            }
            Arg::Interfaces => {
                self.both(at, (N as u32).as_bytes());
                self.input(at + 8, buffer.as_bytes());
                self.output(buffer, N as usize);
            }
            Arg::Ethtool => {
                self.input(at, [1, 0, buffer].as_bytes());
                self.input(buffer, LINK_QUESTION.as_bytes());
                self.output(buffer, 8);
            }
            Arg::Filter => {
                self.input(at, [N, buffer].as_bytes());
                self.input(buffer, &[1; 8 * N as usize]);
            }
            Arg::Notice => {
                self.input(at, [buffer, SIGEV_THREAD << 32 | FD].as_bytes());
                self.input(buffer, &[1; 32]);
            }
            Arg::SendAttribute | Arg::ReceiveAttribute => {
                self.input(at, [buffer, N].as_bytes());
                match arg {
                    Arg::SendAttribute => self.input(buffer, &[1; N as usize]),
                    _ => self.output(buffer, N as usize),
                }
            }
            Arg::SendMessage => {
                self.input(at, [0, 0, vector, N, 0, 0, 0].as_bytes());
                self.vector(vector, buffer, true);
            }
            Arg::ReceiveMessage => {
                self.input(
                    at,
                    [name, N, vector, N, control, CONTROL_SIZE, 0].as_bytes(),
                );
                self.vector(vector, buffer, false);
                let parts = [
                    (name, N),
                    (control, CONTROL_SIZE),
                    (at + 8, 4),
                    (at + 40, 12),
                ];
                for (part, length) in parts {
                    self.output(part, length as usize);
                }
            }
        }
        at
    }

    /// `N` parts of one byte, with secrets between them.
    fn vector(&mut self, at: u64, buffer: u64, send: bool) {
        for index in 0..N {
            self.input(at + 16 * index, [buffer + 2 * index, 1].as_bytes());
            match send {
                true => self.input(buffer + 2 * index, &[1]),
                false => self.output(buffer + 2 * index, 1),
            }
        }
    }

    fn input(&mut self, at: u64, bytes: &[u8]) {
        self.data[offset(at)..][..bytes.len()].copy_from_slice(bytes);
    }

    fn output(&mut self, at: u64, length: usize) {
        self.outputs.push(offset(at)..offset(at) + length);
    }

    fn both(&mut self, at: u64, bytes: &[u8]) {
        self.input(at, bytes);
        self.output(at, bytes.len());
    }

    pub fn has(&self, wanted: impl Fn(Arg) -> bool) -> Option<usize> {
        self.call.args.iter().position(|&arg| wanted(arg))
    }

    /// The largest reply that is in range, unless all are.
    pub fn limit(&self) -> Option<i64> {
        Some(match self.call.reply {
            Reply::Zero | Reply::Again => 0,
            Reply::Below(_) => N as i64 - 1,
            Reply::Count if self.has(|arg| arg == Arg::FdSet).is_some() => 3 * N as i64,
            Reply::Count | Reply::CountOrSize | Reply::Received(_) | Reply::AtMost(_) => N as i64,
            Reply::SameFd(_) => N as i64,
            Reply::NewFd | Reply::Small | Reply::Signed => i32::MAX.into(),
            Reply::Unsigned => u32::MAX.into(),
            Reply::Any => return None,
        })
    }

    /// Has `lie` change an honest answer: the reply, and the bytes that arguments point into.
    pub fn play(&self, times: usize, lie: impl Fn(&mut Answer) + 'static) -> Played {
        let (call, limit) = (self.call, self.limit().unwrap_or(1));
        let host = move |args: [u64; 6], data: &mut [u8]| {
            let mut answer = Answer {
                reply: if call.reply == Reply::NewFd {
                    NEW_FD.into()
                } else {
                    limit
                },
                args,
                data,
            };
            for (index, arg) in call.args.iter().enumerate() {
                match arg {
                    Arg::FdPair => answer.put(index, 0, [NEW_FD, NEW_FD + 1].as_bytes()),
                    Arg::Filled(_, Content::Entries(_)) => answer.reply = 0,
                    Arg::Filled(len, _) => answer.put(index, 0, &vec![0; size(*len)]),
                    Arg::ReceiveQueued => answer.put(index, 0, N.as_bytes()),
                    Arg::ReceiveMessage => answer.put(index, 40, &[0; 8]),
                    _ => {}
                }
            }
            lie(&mut answer);
            // With threads the shield first asks without waiting. The lie is for the Highway.
            let asks_first = matches!(call.blocks, abi::calls::Blocks::Millis(at) if args[at] == 0);
            let tries_first = call.number == Sysno::flock && args[1] & LOCK_NB != 0;
            match (asks_first, tries_first) {
                (true, _) => 0,
                (_, true) => -EAGAIN,
                _ => answer.reply,
            }
        };
        let (exit, data, seen) = play(Script {
            call: call.number,
            asked: call.number,
            args: self.args,
            times,
            threaded: self.threaded,
            interrupted: false,
            data: self.data.clone(),
            host: Box::new(host),
            seen: Seen::default(),
        });
        Played { exit, data, seen }
    }

    pub fn name(&self) -> (Sysno, Option<&str>, bool) {
        let command = self.call.command.map(|command| command.name);
        (self.call.number, command, self.threaded)
    }
}

pub struct Answer<'a> {
    pub reply: i64,
    pub args: [u64; 6],
    pub data: &'a mut [u8],
}

impl Answer<'_> {
    /// Writes through an argument.
    pub fn put(&mut self, index: usize, skip: usize, bytes: &[u8]) {
        self.put_at(self.args[index] + skip as u64, bytes);
    }

    pub fn put_at(&mut self, address: u64, bytes: &[u8]) {
        self.data[(address - SHARED) as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn word(&self, index: usize, skip: usize) -> u64 {
        let at = (self.args[index] - SHARED) as usize + skip;
        u64::from_le_bytes(self.data[at..at + 8].try_into().unwrap())
    }
}

fn size(len: Len) -> usize {
    match len {
        Len::Fixed(size) => size,
        Len::Capabilities => 24,
        Len::Bytes(_) => N as usize,
        Len::Items(_, item) => N as usize * item,
    }
}
