//! Whose each channel is.

use core::sync::atomic::Ordering::SeqCst;

use abi::{
    calls::Errno,
    process::Exit,
    vm::{
        region::{CHANNELS, Channel},
        vmpl::wish,
    },
};
use ring0::{guest, interrupts};

use super::table::{TABLE, Use};
use crate::{shared, turn, vmpl};

fn wake_relay() {
    match guest::has_linux() {
        true => turn::note(wish::WAKE_RELAY, 0),
        false => interrupts::wake_relay(),
    }
}

/// From now on no tenant gets more than so many processes.
pub fn set_quota(processes: usize) {
    TABLE.get().quota = processes;
}

/// The current task's.
pub fn line() -> Line {
    Line(TABLE.get().current().line)
}

/// A channel that is in use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Line(usize);

impl Line {
    /// The first is the one whose proxy booted the VM. Later ones are empty, and have no proxy yet.
    pub fn open(owner: u64) -> Result<Self, Errno> {
        let mut table = TABLE.get();
        let is_owners = |line: &&Use| matches!(line, Use::Open { owner: own, .. } if *own == owner);
        if owner != 0 && table.lines.iter().filter(is_owners).count() >= table.quota {
            return Err(Errno::EAGAIN);
        }
        let is_first = table.count == 0;
        if guest::has_linux() && !is_first {
            let free = (0..CHANNELS).filter(|&index| table.lines[index] == Use::Free);
            free.for_each(vmpl::return_data);
        }
        // The relay takes the end of the first proxy for the end of pageblind.
        // The others take turns, so that a proxy that is forked too late finds its channel closed.
        let next = table.last_opened + usize::from(!is_first);
        let mut indices = (next..CHANNELS).chain(1..next);
        let index = indices.find(|&index| table.lines[index] == Use::Free);
        let index = index.ok_or(Errno::EAGAIN)?;
        table.last_opened = index;
        table.lines[index] = Use::Open {
            process: (table.seated()).map(|number| table.tasks[number].process as u16),
            owner,
            is_watched: is_first,
            is_gone: false,
        };
        if !is_first {
            shared::reset(index);
        }
        Ok(Self(index))
    }

    /// The lines that a process has opened, and that it still has.
    pub(super) fn left_by(number: usize) -> impl Iterator<Item = Self> {
        let own = Some(number as u16);
        Self::all().filter(
            move |line| matches!(TABLE.get().lines[line.0], Use::Open { process, .. } if process == own),
        )
    }

    /// Those that are not in use count as gone.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..CHANNELS).map(Self)
    }

    /// Wakes a task of its process, as news would.
    pub fn wake(self) {
        TABLE.get().wake_for(self.0);
    }

    pub fn index(self) -> usize {
        self.0
    }

    pub fn channel(self) -> &'static Channel {
        shared::channel(self.0)
    }

    pub fn is_gone(self) -> bool {
        !matches!(TABLE.get().lines[self.0], Use::Open { is_gone: false, .. })
    }

    /// Has the relay wake the proxy.
    pub fn rouse(self) {
        shared::header().ordered.insert(self.0);
        wake_relay();
    }

    /// Has the relay tell when the proxy has ended.
    pub fn watch(self) {
        if let Use::Open {
            is_watched: is_watched @ false,
            ..
        } = &mut TABLE.get().lines[self.0]
        {
            *is_watched = true;
            shared::header().forked.insert(self.0);
            wake_relay();
        }
    }

    /// Tells the proxy to end.
    pub fn close(self, ending: Exit) {
        if self.is_gone() {
            return self.discard();
        }
        self.watch();
        TABLE.get().lines[self.0] = Use::Closed;
        self.channel().ending.store(ending.encode(), SeqCst);
        self.rouse();
    }

    /// For one that has no proxy.
    pub fn discard(self) {
        TABLE.get().lines[self.0] = Use::Free;
    }
}
