//! The platform that this thread's test runs on.

use std::cell::Cell;

thread_local! {
    static IS_KERNEL: Cell<bool> = const { Cell::new(false) };
    static IS_SIMULATED: Cell<bool> = const { Cell::new(false) };
}

pub fn use_kernel() {
    IS_KERNEL.set(true);
}

/// The kernel as an SEV-SNP guest.
pub fn use_simulator() {
    use_kernel();
    IS_SIMULATED.set(true);
}

pub fn accelerator() -> &'static [&'static str] {
    match IS_SIMULATED.get() {
        true => &["--accel=simulated-snp"],
        false => &[],
    }
}

pub fn is_kernel() -> bool {
    IS_KERNEL.get()
}

pub fn option() -> &'static str {
    match is_kernel() {
        true => "--platform=kernel",
        false => "--platform=process",
    }
}
