//! Which of the monitor's enclaves each process belongs to.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use abi::{process::Exit, vm::region::CHANNELS};
use ring0::global::Global;

use super::line::Line;
use crate::shared;

#[derive(Clone, Copy)]
struct Member {
    /// Zero for none.
    enclave: u64,
    leads: bool,
    is_doomed: bool,
    account: usize,
}

const NOBODY: Member = Member {
    enclave: 0,
    leads: false,
    is_doomed: false,
    account: 0,
};

/// What each enclave owes of its exit budget. The first is for a VM without a monitor.
static ACCOUNTS: [AtomicU64; 1 + CHANNELS] = [const { AtomicU64::new(0) }; _];

struct Enclaves {
    /// By line.
    members: [Member; CHANNELS],
    monitor: Option<Line>,
    /// The leaders that have ended. The monitor has no more enclaves than fit.
    ended: [(u64, Exit); CHANNELS],
    ended_count: usize,
}

static ENCLAVES: Global<Enclaves> = Global::new(Enclaves {
    members: [NOBODY; _],
    monitor: None,
    ended: [(0, Exit::Status(0)); _],
    ended_count: 0,
});

pub fn set_monitor(line: Line) {
    ENCLAVES.get().monitor = Some(line);
}

pub fn wake_monitor() {
    let monitor = ENCLAVES.get().monitor;
    monitor.into_iter().for_each(Line::wake);
}

/// Makes a new process the first of an enclave.
pub fn found(enclave: u64, line: Line) {
    let members = &mut ENCLAVES.get().members;
    let is_free = |account: &usize| members.iter().all(|member| member.account != *account);
    let account = (1..CHANNELS).find(is_free).unwrap_or(CHANNELS);
    ACCOUNTS[account].store(0, Relaxed);
    members[line.index()] = Member {
        enclave,
        leads: true,
        is_doomed: false,
        account,
    };
}

pub fn account(line: Line) -> &'static AtomicU64 {
    &ACCOUNTS[ENCLAVES.get().members[line.index()].account]
}

/// Puts a new process in its parent's enclave.
pub fn inherit(parent: Line, child: Line) {
    let members = &mut ENCLAVES.get().members;
    members[child.index()] = Member {
        leads: false,
        ..members[parent.index()]
    };
}

pub fn of(line: Line) -> u64 {
    ENCLAVES.get().members[line.index()].enclave
}

/// Such a process ends when it next has its turn, whatever its proxy does.
pub fn is_doomed(line: Line) -> bool {
    ENCLAVES.get().members[line.index()].is_doomed
}

pub fn doom(line: Line) {
    ENCLAVES.get().members[line.index()].is_doomed = true;
    line.wake();
}

pub fn lines(enclave: u64) -> impl Iterator<Item = Line> {
    Line::all().filter(move |&line| of(line) == enclave && !line.is_gone())
}

/// Comes before a process's line is closed.
pub(super) fn leave(line: Line, ending: Exit) {
    let mut enclaves = ENCLAVES.get();
    let member = core::mem::replace(&mut enclaves.members[line.index()], NOBODY);
    if enclaves.monitor == Some(line) {
        shared::header()
            .failure
            .set(format_args!("the monitor has ended"));
    } else if member.leads && !member.is_doomed {
        let count = enclaves.ended_count;
        (enclaves.ended[count], enclaves.ended_count) = ((member.enclave, ending), count + 1);
        drop(enclaves);
        wake_monitor();
    }
}

pub fn any_ended() -> bool {
    ENCLAVES.get().ended_count != 0
}

/// An enclave whose first process has ended by itself.
pub fn take_ended() -> Option<(u64, Exit)> {
    let mut enclaves = ENCLAVES.get();
    enclaves.ended_count = enclaves.ended_count.checked_sub(1)?;
    Some(enclaves.ended[enclaves.ended_count])
}
