//! New proxies.

use core::sync::atomic::Ordering::SeqCst;

use abi::{calls::Errno, vm::orders::Order};

use super::{Proxy, calls::split, malformed};
use crate::task::{self, Awaited, Line};

impl Proxy {
    /// Has the proxy fork. Gives the line of its child, which counts as `owner`'s, and the child's id.
    pub fn fork(&mut self, owner: u64, flags: u32) -> Result<(Line, u32), Errno> {
        let line = Line::open(owner)?;
        // At once, since the line may still count as its last user's.
        task::enclave::inherit(self.line, line);
        let reply = self.ask(Order::Fork {
            channel: line.index() as u32,
            flags,
        });
        let id = split(reply.reply).inspect_err(|_| line.discard())?;
        line.watch();
        match i32::try_from(id) {
            Ok(id @ 1..) => Ok((line, id as u32)),
            _ => malformed("an impossible process id"),
        }
    }

    /// Has the proxy do what Linux does at an `execve`. After that, this is of no more use.
    pub fn exec(&mut self) -> Result<(), Errno> {
        let channel = self.line.channel();
        let starts = channel.starts.load(SeqCst);
        self.tell(Order::Exec);
        self.await_start(starts);
        split(-i64::from(channel.exec_error.swap(0, SeqCst))).map(drop)
    }

    /// For a proxy that has started so many times `before`. A new one empties the rings, so they mean
    /// nothing meanwhile.
    pub fn await_start(&self, before: u32) {
        while self.line.channel().starts.load(SeqCst) == before {
            task::ensure_alive();
            task::sleep(Awaited::Answer);
        }
    }
}
