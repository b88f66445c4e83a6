//! Changes of user, groups and capabilities.
//!
//! Linux keeps these for each thread, so C libraries have every thread make the same call. Here
//! it knows the threads as one, and must hear it once: a second `setuid` would do more.

use alloc::vec::Vec;

use abi::calls::{Call, Sysno as S};
use linux_raw_sys::prctl::PR_CAPBSET_DROP;
use platform::Platform;

use crate::{error::Result, forward::Staged, process::CredentialChange, send::Sender};

#[inline(always)]
pub fn is_change(call: &Call) -> bool {
    match call.number {
        S::setuid | S::setreuid | S::setresuid | S::setfsuid | S::capset => true,
        S::setgid | S::setregid | S::setresgid | S::setfsgid | S::setgroups => true,
        S::prctl => call.command.is_some_and(|own| own.value == PR_CAPBSET_DROP),
        _ => false,
    }
}

#[cold]
pub fn change<P: Platform>(
    s: &mut Sender<P>,
    last: &mut CredentialChange,
    mut staged: Staged,
) -> Result<u64> {
    s.stage(&mut staged)?;
    let numbers = [0, 1, 2].map(|index| s.request.get(index));
    let call = (s.request.number(), numbers, Vec::from(s.request.data()));
    let id = s.threads.current().id;
    if last.call == call && last.behind.remove(&id) {
        return Ok(last.reply);
    }
    let reply = s.send_now()?;
    let reply = s.collect(s.threads.current, &staged, reply)?;
    let others = s.threads.list.iter().map(|thread| thread.id);
    let behind = others.filter(|&other| other != id).collect();
    *last = CredentialChange {
        call,
        reply,
        behind,
    };
    s.renew_helpers();
    Ok(reply)
}
