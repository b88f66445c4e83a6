//! The locking protocol under loom, which tries the orders that cores can come in.

use loom::{
    cell::UnsafeCell,
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    thread,
};
use pageblind_platform::turns::{Presence, Turn, Word};

#[derive(Default)]
struct Futex(AtomicU32, Mutex<()>, Condvar);

impl Word for Futex {
    const SPINS: u32 = 1;

    fn load(&self) -> u32 {
        self.0.load(SeqCst)
    }

    fn swap(&self, new: u32) -> u32 {
        self.0.swap(new, SeqCst)
    }

    fn replace(&self, old: u32, new: u32) -> bool {
        self.0.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }

    fn sleep(&self, seen: u32) {
        let queue = self.1.lock().unwrap();
        // Linux reads the latest value, which in loom only a write does.
        if self.replace(seen, seen) {
            drop(self.2.wait(queue));
        }
    }

    fn wake_one(&self) {
        let _queue = self.1.lock().unwrap();
        self.2.notify_one();
    }
}

/// loom fails a run in which a write to a cell races with any access, or in which all cores sleep.
#[derive(Default)]
struct Process {
    turn: Turn<Futex>,
    presences: [Presence<Futex>; 3],
    shield: UnsafeCell<u32>,
    mappings: UnsafeCell<()>,
}

// SAFETY: that is what is being tested.
unsafe impl Sync for Process {}

impl Process {
    fn live(&self, core: usize, moves_pages: bool) {
        self.turn.take();
        // SAFETY: as above.
        self.shield.with_mut(|visits| unsafe { *visits += 1 });
        if moves_pages {
            self.presences.iter().for_each(Presence::await_end);
            self.mappings.with_mut(|_| ());
        }
        self.presences[core].begin();
        self.turn.give();
        self.mappings.with(|_| ());
        self.presences[core].end();
    }
}

#[test]
fn no_core_runs_while_pages_move_and_none_sleeps_for_ever() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        let process = Arc::new(Process::default());
        let others = [1, 2].map(|core| {
            let process = process.clone();
            thread::spawn(move || process.live(core, core == 1))
        });
        process.live(0, true);
        others.into_iter().for_each(|other| other.join().unwrap());
        // SAFETY: the others have ended.
        assert_eq!(process.shield.with(|visits| unsafe { *visits }), 3);
    });
}
