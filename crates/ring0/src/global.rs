//! State that all CPUs share.

use core::{
    cell::{RefCell, RefMut},
    ops::{Deref, DerefMut},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

static BORROWS: AtomicU32 = AtomicU32::new(0);

/// A borrow must end before its CPU leaves ring 0 or its stack.
pub struct Global<T>(RefCell<T>);

// SAFETY: only the CPU that has the lock runs Rust code, and interrupts run none.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    pub fn get(&self) -> Borrow<'_, T> {
        BORROWS.store(BORROWS.load(Relaxed) + 1, Relaxed);
        Borrow(self.0.borrow_mut())
    }
}

/// Whether shared state is whole, so that the rest could outlive a failure here.
pub fn none_is_borrowed() -> bool {
    BORROWS.load(Relaxed) == 0
}

/// For `work` during which others run, who use nothing that is borrowed now.
pub fn set_aside(work: impl FnOnce()) {
    let borrows = BORROWS.swap(0, Relaxed);
    work();
    BORROWS.store(borrows, Relaxed);
}

pub struct Borrow<'a, T>(RefMut<'a, T>);

impl<T> Deref for Borrow<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Borrow<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for Borrow<'_, T> {
    fn drop(&mut self) {
        BORROWS.store(BORROWS.load(Relaxed) - 1, Relaxed);
    }
}
