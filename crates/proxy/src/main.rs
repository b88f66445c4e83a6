//! The proxy as a freestanding executable, linked as the runtime is.

#![no_std]
#![no_main]

use linux::{Heap, sys::abort};
use pageblind_proxy::start;

#[path = "../../linux/src/image/entry.rs"]
mod entry;
