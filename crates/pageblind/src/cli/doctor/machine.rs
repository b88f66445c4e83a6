//! What this machine offers. Where a thing can be tried, it is.

use std::{error::Error, process::Stdio};

use abi::tlb::SETS;
use launcher::{
    cache,
    guest::{self, Kind},
};
use pageblind::{Cache, Platform, Run, Vm};

use super::{
    Answer::{self, No, Unknown, Yes},
    Row,
};
use crate::loader::SYSTEM_LOADER;

type Trial = Result<(), Box<dyn Error>>;

/// Every system that can start `pageblind` has this program, and it is small.
const TRIAL: [&str; 2] = [SYSTEM_LOADER, "--version"];

pub fn rows(kind: Kind, trial: &Trial, refills: (Answer, String)) -> Vec<Row> {
    vec![
        Row::new("confidential_vm", "confidential VM", confidential_vm(kind)),
        Row::new("trusted_time", "trusted time stamps", trusted_time(kind)),
        Row::new("smt_off", "SMT is off", smt_off(kind)),
        Row::new("attestation", "hardware attestation", attestation(kind)),
        Row::new(
            "process",
            "process platform",
            outcome(trial, "a trial run worked"),
        ),
        Row::new("flushes", "refills hide pages", refills),
        Row::new("hot_tier", "hot tier", hot_tier()),
        Row::new("page_moves", "quick page moves", page_moves()),
        Row::new("cache", "rewrite cache", usable_cache()),
        Row::new(
            "kernel",
            "kernel platform",
            outcome(
                &try_on(Platform::Kernel(Vm::default())),
                "a trial run in QEMU worked",
            ),
        ),
    ]
}

pub fn try_to_run() -> Trial {
    try_on(Platform::Process)
}

fn try_on(platform: Platform) -> Trial {
    let mut run = Run::new(TRIAL[0]);
    run.arg(TRIAL[1])
        .platform(platform)
        .cache(Cache::Off)
        .quiet(true);
    let output = run.command()?.stdin(Stdio::null()).output()?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(match complaint.lines().next() {
        Some(line) => line.trim_start_matches("pageblind: ").into(),
        None => format!("a trial run ended with {}", output.status).into(),
    })
}

fn outcome(trial: &Trial, success: &str) -> (Answer, String) {
    match trial {
        Ok(()) => (Yes, success.into()),
        Err(why) => (No, why.to_string()),
    }
}

fn confidential_vm(kind: Kind) -> (Answer, &'static str) {
    match kind {
        Kind::Snp { .. } => (Yes, "AMD SEV-SNP"),
        Kind::Tdx => (Yes, "Intel TDX"),
        Kind::Plain => (No, "a VM with no sign of SEV-SNP or TDX"),
        Kind::BareMetal => (No, "no sign of any hypervisor"),
        Kind::Unknown => (Unknown, "/proc/cpuinfo cannot be read"),
    }
}

fn trusted_time(kind: Kind) -> (Answer, &'static str) {
    match kind {
        Kind::Tdx => (Yes, "TDX keeps the time stamp from the host"),
        Kind::Snp {
            secure_tsc: Some(true),
        } => (Yes, "Secure TSC is on"),
        Kind::Snp {
            secure_tsc: Some(false),
        } => (
            No,
            "Secure TSC is off, so only a flush of the whole TLB is sensed",
        ),
        Kind::Snp { secure_tsc: None } => (
            Unknown,
            "run as root after `modprobe msr` to see Secure TSC",
        ),
        _ => (No, "they need Secure TSC or TDX"),
    }
}

fn smt_off(kind: Kind) -> (Answer, &'static str) {
    match (guest::sees_smt(), kind) {
        (Some(true), _) => (No, "cores have sibling hyperthreads"),
        (Some(false), Kind::BareMetal) => (Yes, "cores have one thread each"),
        (None, Kind::BareMetal) => (Unknown, "/sys does not say"),
        (_, Kind::Snp { .. }) => (Unknown, "ask `pageblind verify --require-no-smt`"),
        _ => (Unknown, "a host need not show a guest its siblings"),
    }
}

fn attestation(kind: Kind) -> (Answer, &'static str) {
    match kind {
        Kind::Snp { .. } | Kind::Tdx if guest::has_configfs_tsm() => {
            (Yes, "configfs-tsm is there; `pageblind attest` tries it")
        }
        Kind::Snp { .. } => (No, "it needs Linux 6.7, the sev-guest module and configfs"),
        Kind::Tdx => (No, "it needs Linux 6.7, the tdx-guest module and configfs"),
        _ => (No, "pageblind attests only on SEV-SNP and TDX"),
    }
}

fn hot_tier() -> (Answer, String) {
    let cache = cache::default_root().and_then(|root| cache::prepare(&root).ok());
    let room = launcher::tlb::room(cache.as_deref());
    let [code, data, both] = [room.code, room.data, room.both].map(|ways| u32::from(ways) * SETS);
    let detail = format!("{both} pages: up to {code} of code and {data} of data");
    (Yes, detail)
}

fn page_moves() -> (Answer, String) {
    match launcher::machine::check_page_moves() {
        Ok(()) => (Yes, "UFFDIO_MOVE".into()),
        Err(why) => (No, format!("shuffle and full are slower: {why}")),
    }
}

fn usable_cache() -> (Answer, String) {
    let Some(root) = cache::default_root() else {
        return (
            No,
            "no HOME, so each start rewrites afresh; give --cache-dir".into(),
        );
    };
    match cache::prepare(&root).map(tempfile::tempfile_in) {
        Ok(Ok(_)) => (Yes, format!("{root:?}")),
        Ok(Err(_)) => (Answer::Partly, format!("{root:?} cannot be added to")),
        Err(why) => (No, format!("{root:?}: {why}")),
    }
}
