//! A build script. It tells the tests what this machine offers, so that one which cannot run shows
//! as ignored.

use std::{env, ffi::c_long, fs, path::PathBuf, thread::available_parallelism};

const LANDLOCK_CREATE_RULESET: c_long = 444;
const CAP_IPC_LOCK: u32 = 14;
const CAP_SYS_ADMIN: u32 = 21;
const CAP_SYS_NICE: u32 = 23;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    safe fn geteuid() -> u32;
}

fn main() {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (flags, release) = (read("/proc/cpuinfo"), read("/proc/sys/kernel/osrelease"));
    let release = Vec::from_iter(
        release
            .split('.')
            .map_while(|part| part.parse::<u32>().ok()),
    );
    let beside = PathBuf::from("../../../shared/data/snp");
    let reports = env::var_os("PAGEBLIND_SNP_DATA").map_or(beside, PathBuf::from);
    // SAFETY: with this flag it only gives Landlock's version.
    let landlock = unsafe { syscall(LANDLOCK_CREATE_RULESET, 0_usize, 0_usize, 1_usize) };
    let offers = [
        (
            "avx512",
            flags.contains(" avx512bw") && flags.contains(" avx512vl"),
        ),
        // `scripts/unpack-kernels` makes it.
        (
            "debian_kernel",
            fs::exists("../../target/kernels/6.12").is_ok_and(|is| is),
        ),
        ("in_vm", flags.contains(" hypervisor")),
        ("landlock_scopes", landlock >= 6),
        // `scripts/build-modules` makes it.
        (
            "linux_modules",
            fs::exists("../../target/kernels/6.12/modules.sum").is_ok_and(|is| is),
        ),
        ("linux_6_15", release >= vec![6, 15]),
        // Another process's memory, which `UFFDIO_MOVE` pages.
        (
            "may_advise",
            has_capability(CAP_SYS_NICE) && release >= vec![6, 8],
        ),
        (
            "may_lock",
            geteuid() == 0
                && [CAP_IPC_LOCK, CAP_SYS_ADMIN]
                    .into_iter()
                    .all(has_capability),
        ),
        ("real_reports", reports.is_dir()),
        ("root", geteuid() == 0),
        (
            "several_cpus",
            available_parallelism().is_ok_and(|cpus| cpus.get() > 1),
        ),
    ];
    for (name, is_offered) in offers {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if is_offered {
            println!("cargo::rustc-cfg={name}");
        }
    }
    println!("cargo::rerun-if-changed=../../scripts/offers.rs");
    println!("cargo::rerun-if-env-changed=PAGEBLIND_SNP_DATA");
}

fn has_capability(number: u32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let bits = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let bits = bits.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok());
    bits.is_some_and(|bits| bits >> number & 1 != 0)
}
