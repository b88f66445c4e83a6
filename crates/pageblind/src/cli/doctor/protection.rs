//! What follows from the machine. Nothing is promised on a guess: see docs/threat-model.md.

use launcher::guest::Kind;

use super::{
    Answer::{No, Partly, Yes},
    Row,
};

/// `works` says that the defence ran here, and failed no trial.
pub fn rows(kind: Kind, works: bool) -> Vec<Row> {
    let memory = match kind.is_confidential() {
        true => (Yes, "by the hardware, unless the VM may be debugged"),
        false => (
            No,
            "without a confidential VM, the machine's owner reads it",
        ),
    };
    let exits = match kind {
        _ if !kind.is_confidential() => (No, "a host that reads memory need not watch pages"),
        _ if !works => (No, "the defence does not work here"),
        Kind::Tdx
        | Kind::Snp {
            secure_tsc: Some(true),
        } => (
            Partly,
            "those of the hot tier, but for what the budget allows",
        ),
        _ => (
            No,
            "not without trusted time stamps: a host can evict single pages unseen",
        ),
    };
    vec![
        Row::new("memory", "memory's contents", memory),
        Row::new("page_faults", "pages, by page faults", exits),
        Row::new("interrupts", "pages, by interrupts", exits),
        Row::new(
            "sibling",
            "pages, by a hyperthread",
            (No, "no defence stops a sibling; only SMT off does"),
        ),
        Row::new(
            "calls",
            "time and system calls",
            (No, "no defence hides them"),
        ),
        Row::new(
            "caches",
            "cache side channels",
            (No, "keys still need constant-time code"),
        ),
        Row::new(
            "kernel_platform",
            "with --platform kernel",
            (No, "under QEMU, its host can read the VM's memory"),
        ),
    ]
}
