//! The System V ids that the program has asked for.

use alloc::collections::{BTreeMap, BTreeSet};

use abi::calls::{
    Sysno as S,
    ipc::{IPC_CREAT, IPC_PRIVATE, IPC_RMID},
};

/// Linux has no more of a kind. Others may remove them unseen, so some must be forgotten.
const MOST: usize = 1 << 15;

#[derive(Clone, Default)]
pub struct Ipc {
    /// The size of each set, where the program has given one to make it with.
    sets: BTreeMap<u32, u16>,
    segments: BTreeSet<u32>,
}

impl Ipc {
    pub fn semaphores(&self, id: u32) -> Option<u16> {
        self.sets.get(&id).copied()
    }

    pub fn has_segment(&self, id: u32) -> bool {
        self.segments.contains(&id)
    }

    /// Notes what a call has done that gave `value`.
    #[cold]
    pub(super) fn follow(&mut self, call: S, [first, second, third]: [u32; 3], value: u32) {
        match call {
            S::semget if second != 0 && (first == IPC_PRIVATE || third & IPC_CREAT != 0) => {
                if self.sets.len() == MOST {
                    self.sets.pop_first();
                }
                // A host that gave one id twice must not make the first set's array longer.
                let count = u16::try_from(second).unwrap_or(u16::MAX);
                let known = self.sets.entry(value).or_insert(count);
                *known = count.min(*known);
            }
            S::semctl if third == IPC_RMID => _ = self.sets.remove(&first),
            S::shmget => {
                if self.segments.len() == MOST {
                    self.segments.pop_first();
                }
                self.segments.insert(value);
            }
            _ => {}
        }
    }
}
