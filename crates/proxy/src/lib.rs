//! The host's side of the `kernel` platform: plain Linux processes, which the kernel distrusts.
//!
//! Each enclave has a proxy that holds its descriptors, makes its calls and catches its signals. The
//! first proxy is the process that the user started, so its status and its job control are the
//! program's. The relay is QEMU's parent.

#![no_std]

extern crate alloc;

mod boot;
mod cpus;
mod doorbell;
mod region;
mod relay;
mod serve;

use abi::vm::{self, Start};
use linux::{
    first_stack::FirstStack,
    sys::{self, abort},
};

/// # Safety
/// `stack` must be the stack pointer that the process started with.
pub unsafe extern "C" fn start(stack: *const u64) -> ! {
    sys::scatter_own(0);
    // SAFETY: the caller's promise.
    let mut given = unsafe { FirstStack::read(stack, 2) };
    let ours = given.environment.pop().unwrap_or_default();
    let start = ours.strip_prefix(vm::PREFIX);
    let started = match start.and_then(|text| serde_json::from_slice(text).ok()) {
        Some(Start::Boot(vm)) => boot::boot(&vm, &given.arguments, &given.environment).map(|()| 0),
        Some(Start::Executed { doorbell, channel }) => doorbell::adopt(doorbell).map(|()| channel),
        None => abort(format_args!(
            "this is pageblind's proxy; use `pageblind run`"
        )),
    };
    match started.and_then(serve::Proxy::new) {
        Ok(proxy) => proxy.serve(),
        Err(errno) => abort(format_args!("cannot start the VM: {errno}")),
    }
}
