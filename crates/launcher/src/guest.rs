//! What Linux says of the machine under it. None of it is proof: only attestation is.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::fs::FileExt,
    path::Path,
};

/// Linux makes these in an SEV-SNP guest alone. The CPU's `sev_snp` flag is also a host's.
const SIGNS_OF_SNP: [&str; 2] = [
    "/sys/devices/platform/sev-guest",
    "/sys/devices/system/cpu/sev/vmpl",
];
const SEV_STATUS: u64 = 0xc001_0131;
const SECURE_TSC: u64 = 1 << 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `secure_tsc` is known only to a user who can read the CPU's registers.
    Snp {
        secure_tsc: Option<bool>,
    },
    Tdx,
    /// A VM with no sign of either.
    Plain,
    BareMetal,
    Unknown,
}

impl Kind {
    pub fn is_confidential(self) -> bool {
        matches!(self, Self::Snp { .. } | Self::Tdx)
    }
}

pub fn kind() -> Kind {
    // Linux makes up each CPU's part as it is read, so this stops at the first.
    let cpu = File::open("/proc/cpuinfo").into_iter().map(BufReader::new);
    let mut lines = cpu.flat_map(BufRead::lines).map_while(Result::ok);
    let flags = lines.find(|line| line.starts_with("flags"));
    let flags = flags.as_deref();
    let has = |flag| flags.is_some_and(|flags| flags.split_whitespace().any(|own| own == flag));
    if SIGNS_OF_SNP.iter().any(|sign| Path::new(sign).exists()) {
        let secure_tsc = sev_status().map(|status| status & SECURE_TSC != 0);
        Kind::Snp { secure_tsc }
    } else if has("tdx_guest") {
        Kind::Tdx
    } else if has("hypervisor") {
        Kind::Plain
    } else if flags.is_some() {
        Kind::BareMetal
    } else {
        Kind::Unknown
    }
}

/// Whether Linux sees sibling hyperthreads. In a VM it sees what the host shows it.
pub fn sees_smt() -> Option<bool> {
    let active = fs::read_to_string("/sys/devices/system/cpu/smt/active").ok()?;
    active.trim().parse::<u8>().ok().map(|active| active != 0)
}

pub fn has_configfs_tsm() -> bool {
    Path::new("/sys/kernel/config/tsm/report").is_dir()
}

fn sev_status() -> Option<u64> {
    let mut value = [0; 8];
    let registers = File::open("/dev/cpu/0/msr").ok()?;
    registers.read_exact_at(&mut value, SEV_STATUS).ok()?;
    Some(u64::from_le_bytes(value))
}
