//! What the tasks of one process share, and may sleep with.

use core::{cell::Cell, marker::PhantomData};

use abi::layout::PAGE_SIZE;

use super::{
    schedule::{sleep, wake},
    table::{Awaited, current},
};

/// A value at the same address in each process. One task at a time has it.
pub struct Resident<T>(u64, PhantomData<T>);

#[repr(C)]
struct Door {
    is_held: Cell<bool>,
    is_awaited: Cell<bool>,
    /// One more than the number of the only task that may have it, or zero.
    keeper: Cell<usize>,
}

impl<T> Resident<T> {
    /// # Safety
    /// Each process must have a page of zeros there for this alone, and [`Self::start`] it first.
    pub const unsafe fn at(address: u64) -> Self {
        assert!(size_of::<(Door, T)>() as u64 <= PAGE_SIZE);
        Self(address, PhantomData)
    }

    fn door(&self) -> &Door {
        // SAFETY: the promise to `at`. Zeros are valid, and one task at a time is in ring 0.
        unsafe { &*(self.0 as *const Door) }
    }

    fn value(&self) -> *mut T {
        (self.0 as usize + size_of::<Door>().next_multiple_of(align_of::<T>())) as *mut T
    }

    /// Before the process has a second task.
    pub fn start(&self, value: T) {
        // SAFETY: the promise to `at`, and no other task could have it.
        unsafe { self.value().write(value) }
    }

    /// `work` must not call this again.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        while !self.is_free() {
            self.door().is_awaited.set(true);
            sleep(Awaited::Word(self.0));
        }
        self.door().is_held.set(true);
        // SAFETY: `start` wrote it, and the door keeps other tasks out.
        let result = work(unsafe { &mut *self.value() });
        self.open();
        result
    }

    /// The same, unless it would have to wait.
    #[inline]
    pub fn try_with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.is_free().then(|| self.with(work))
    }

    /// Keeps it from the other tasks during a `loan`, whose borrower may end while it has it.
    pub fn lend(&self, loan: impl FnOnce()) {
        self.with(|_| ());
        let keeper = self.door().keeper.replace(current() + 1);
        loan();
        self.door().keeper.set(keeper);
        self.open();
    }

    /// In a forked process, which is no borrower.
    pub fn forget_loans(&self) {
        self.door().keeper.set(0);
    }

    #[inline]
    fn is_free(&self) -> bool {
        let keeper = self.door().keeper.get();
        !self.door().is_held.get() && (keeper == 0 || keeper == current() + 1)
    }

    #[inline]
    fn open(&self) {
        self.door().is_held.set(false);
        if self.door().is_awaited.take() {
            wake(Awaited::Word(self.0), usize::MAX);
        }
    }
}
