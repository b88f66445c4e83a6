//! A freestanding program's arguments.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char};

use crate::long_string;

/// What Linux puts on a new process's stack.
pub struct FirstStack {
    pub arguments: Vec<Vec<u8>>,
    pub environment: Vec<Vec<u8>>,
    pub auxv: Vec<[u64; 2]>,
}

impl FirstStack {
    /// The last `ours` strings of the environment are wiped, so `/proc/self/environ` lacks them.
    /// One that names a file gives way to the file's contents.
    ///
    /// # Safety
    /// `stack` must be the stack pointer that the process started with. There lie a count, two null-ended lists of strings, and a list of pairs.
    pub unsafe fn read(stack: *const u64, ours: usize) -> Self {
        // SAFETY: the lists are read in order, each as far as its end.
        let mut words = (1..).map(|index| unsafe { stack.add(index).read() });
        let mut list = || -> Vec<*mut c_char> {
            words
                .by_ref()
                .take_while(|&word| word != 0)
                .map(|word| word as _)
                .collect()
        };
        let (arguments, environment) = (list(), list());
        let auxv =
            core::iter::from_fn(|| Some([words.next().filter(|&key| key != 0)?, words.next()?]))
                .collect();

        // SAFETY: each is one of Linux's strings.
        let copy = |string: *mut c_char| unsafe { CStr::from_ptr(string) }.to_bytes().to_vec();
        let mut read = Self {
            arguments: arguments.into_iter().map(copy).collect(),
            environment: environment.iter().copied().map(copy).collect(),
            auxv,
        };
        for (string, text) in environment.iter().zip(&read.environment).rev().take(ours) {
            // SAFETY: the string is that long and writable.
            unsafe { string.write_bytes(0, text.len()) };
        }
        for string in read.environment.iter_mut().rev().take(ours) {
            if let Some(whole) = long_string::fetch(string) {
                *string = whole;
            }
        }
        read
    }
}
