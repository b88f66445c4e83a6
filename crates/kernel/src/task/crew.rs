//! Crews: all the processes of one of the monitor's enclaves. A crew has its enclave's number.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use abi::vm::{orders::Ending, region::CHANNELS};

use super::table::Line;
use crate::{global::Global, shared};

#[derive(Clone, Copy)]
struct Member {
    /// Zero for none.
    crew: u64,
    leads: bool,
    is_doomed: bool,
    account: usize,
}

const NOBODY: Member = Member {
    crew: 0,
    leads: false,
    is_doomed: false,
    account: 0,
};

/// What each crew owes of its exit budget. The first is for a VM without a monitor.
static ACCOUNTS: [AtomicU64; 1 + CHANNELS] = [const { AtomicU64::new(0) }; _];

struct Crews {
    /// By line.
    members: [Member; CHANNELS],
    monitor: Option<Line>,
    /// The leaders that have ended. The monitor has no more crews than fit.
    ended: [(u64, Ending); CHANNELS],
    ended_count: usize,
}

static CREWS: Global<Crews> = Global::new(Crews {
    members: [NOBODY; _],
    monitor: None,
    ended: [(0, Ending::Status(0)); _],
    ended_count: 0,
});

pub fn set_monitor(line: Line) {
    CREWS.get().monitor = Some(line);
}

pub fn wake_monitor() {
    let monitor = CREWS.get().monitor;
    monitor.into_iter().for_each(Line::wake);
}

/// Makes a new process the first of a crew.
pub fn found(crew: u64, line: Line) {
    let members = &mut CREWS.get().members;
    let is_free = |account: &usize| members.iter().all(|member| member.account != *account);
    let account = (1..CHANNELS).find(is_free).unwrap_or(CHANNELS);
    ACCOUNTS[account].store(0, Relaxed);
    members[line.index()] = Member {
        crew,
        leads: true,
        is_doomed: false,
        account,
    };
}

pub fn account(line: Line) -> &'static AtomicU64 {
    &ACCOUNTS[CREWS.get().members[line.index()].account]
}

/// Puts a new process in its parent's crew.
pub fn inherit(parent: Line, child: Line) {
    let members = &mut CREWS.get().members;
    members[child.index()] = Member {
        leads: false,
        ..members[parent.index()]
    };
}

pub fn of(line: Line) -> u64 {
    CREWS.get().members[line.index()].crew
}

/// Such a process ends when it next has its turn, whatever its proxy does.
pub fn is_doomed(line: Line) -> bool {
    CREWS.get().members[line.index()].is_doomed
}

pub fn doom(line: Line) {
    CREWS.get().members[line.index()].is_doomed = true;
    line.wake();
}

pub fn lines(crew: u64) -> impl Iterator<Item = Line> {
    Line::all().filter(move |&line| of(line) == crew && !line.is_gone())
}

/// Comes before a process's line is closed.
pub(super) fn leave(line: Line, ending: Ending) {
    let mut crews = CREWS.get();
    let member = core::mem::replace(&mut crews.members[line.index()], NOBODY);
    if crews.monitor == Some(line) {
        shared::header()
            .failure
            .set(format_args!("the monitor has ended"));
    } else if member.leads && !member.is_doomed {
        let count = crews.ended_count;
        (crews.ended[count], crews.ended_count) = ((member.crew, ending), count + 1);
        drop(crews);
        wake_monitor();
    }
}

pub fn any_ended() -> bool {
    CREWS.get().ended_count != 0
}

/// A crew whose first process has ended by itself.
pub fn take_ended() -> Option<(u64, Ending)> {
    let mut crews = CREWS.get();
    crews.ended_count = crews.ended_count.checked_sub(1)?;
    Some(crews.ended[crews.ended_count])
}
