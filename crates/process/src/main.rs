//! The runtime as a freestanding executable: no libc, no loader, no thread-local storage.

#![no_std]
#![no_main]

#[path = "../../linux/src/image/entry.rs"]
mod entry;

use linux::{Heap, sys::abort};
use pageblind_process::start;
