//! Scripts in a simulated Linux below the monitor.

use std::process::Command;

use super::{Folder, PAGEBLIND};

pub const LINUX: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/kernels/6.12");
pub const OPEN: &str = "--insecure-open-monitor";
pub const UNSEALED: &str = "--insecure-no-code-integrity";

pub fn below_monitor(folder: &Folder, options: &[&str], script: &str) -> Command {
    let kernel = format!("{LINUX}/vmlinuz");
    let mut simulate = folder.native(&[PAGEBLIND, "simulate", "--monitor", "--kernel", &kernel]);
    simulate.args(options).args(["--", "sh", "-c", script]);
    simulate
}

pub fn measurement(stderr: &str) -> &str {
    let notice = stderr.lines().next().unwrap();
    notice.rsplit(' ').next().unwrap()
}
