//! Linux's audit records. Linux can only add to them, and the end of a shift leaves them alone.

use core::ops::Range;

use abi::{layout::PAGE_SIZE, vm::machine::DIRECT};
use ring0::{features::entropy, global::Global};
use snp::svsm::Refusal;
use trust::log::LinuxLog;

use super::{callers::Words, owners::OWNERS};
use crate::turn;

static LINUX_LOG: Global<Option<LinuxLog>> = Global::new(None);

/// # Safety
/// The memory must be validated, and nothing else may ever use it.
pub unsafe fn start(owner: [u8; 32], memory: Range<u64>) {
    let (first, length) = (
        (DIRECT + memory.start) as *mut u8,
        memory.end - memory.start,
    );
    // SAFETY: the caller's promise.
    let bytes = unsafe { core::slice::from_raw_parts_mut(first, length as usize) };
    *LINUX_LOG.get() = (owner != [0; 32]).then(|| LinuxLog::new(owner, entropy(), bytes));
}

/// Linux may add a record whenever it runs, so `work` cannot wait for it.
pub fn with_linux_log(work: &mut dyn FnMut(&mut LinuxLog)) {
    turn::without_waiting(|| _ = LINUX_LOG.get().as_mut().map(work));
}

pub fn record(words @ [page, length, time, _]: Words) -> Result<Words, Refusal> {
    let mut linux_log = LINUX_LOG.get();
    let linux_log = linux_log.as_mut().ok_or(Refusal::CALL)?;
    let page: [u8; PAGE_SIZE as usize] = OWNERS.get().read(page)?;
    let text = page.get(..length as usize).ok_or(Refusal::PARAMETER)?;
    linux_log
        .add(time, text)
        .then_some(words)
        .ok_or(Refusal::REQUEST)
}
