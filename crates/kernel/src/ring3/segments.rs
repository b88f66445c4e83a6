//! System V segments. Linux names them, checks their permissions and counts who has them, but their
//! contents stay here: until they are removed, or their enclave ends.

use core::sync::atomic::Ordering::SeqCst;

use abi::calls::{
    Errno, Sysno,
    ipc::{IPC_PRIVATE, IPC_RMID, SHM_STAT_ANY},
};
use platform::{Outcome, Request};

use crate::{
    memory::objects::{self, Name, Object},
    proxy,
    task::{self, enclave},
};

/// In a `shmid_ds`.
const CREATOR_AT: usize = 80;

#[inline]
pub fn is_concerned(request: &Request) -> bool {
    request.number() == Sysno::shmget as u32
        || request.number() == Sysno::shmctl as u32 && request.get(1) as u32 == IPC_RMID
}

/// Makes a call that may make or remove a segment.
#[cold]
pub fn call(request: &mut Request) -> Outcome {
    let (first, removes) = (
        request.get(0) as u32,
        request.number() == Sysno::shmctl as u32,
    );
    let removed = removes.then(|| creator_of(first)).flatten();
    let outcome = proxy::with(|proxy| proxy.call(request, false, |_| ()));
    let Outcome::Replied(id @ 0..) = outcome else {
        return outcome;
    };
    if let Some(creator) = removed {
        objects::stop_keeping(name(first, creator));
    } else if !removes
        && let Some(creator) = creator_of(id as u32)
        && is_ours(creator)
    {
        let name = name(id as u32, creator);
        if first == IPC_PRIVATE {
            objects::free_name(name);
        }
        if !objects::keep(name, enclave::of(task::line())) {
            let removal = [id as u64, IPC_RMID.into()];
            _ = proxy::with(|proxy| proxy.plain(Sysno::shmctl, removal));
            return Outcome::failed(Errno::ENOSPC);
        }
    }
    outcome
}

/// Fails with `EREMOTE` for one that was made outside, since only Linux could share that.
pub fn open(id: u32, creator: u32) -> Result<Object, Errno> {
    let name = name(id, creator);
    // Its creator may still be on its way back from Linux.
    if !objects::exists(name) && !is_ours(creator) {
        return Err(Errno::EREMOTE);
    }
    Object::open(Some(name), task::process()).ok_or(Errno::ENOMEM)
}

/// As of a file on a device of its own.
fn name(id: u32, creator: u32) -> Name {
    Name {
        owner: task::owner(),
        device: u64::MAX,
        inode: u64::from(creator) << 32 | u64::from(id),
    }
}

/// A host that lies about this gets the program a segment of zeros, and sees none of it.
fn is_ours(creator: u32) -> bool {
    let mut lines = enclave::lines(enclave::of(task::line()));
    lines.any(|line| line.channel().pid.load(SeqCst) == creator)
}

fn creator_of(id: u32) -> Option<u32> {
    let mut status = [0; CREATOR_AT + 4];
    proxy::with(|proxy| {
        let question = |to| [id.into(), SHM_STAT_ANY.into(), to];
        let found = proxy.get(Sysno::shmctl, question);
        proxy.got(&mut status);
        let creator = u32::from_le_bytes(*status.last_chunk()?);
        (found == Ok(id.into())).then_some(creator)
    })
}
