//! Tells the tests what this machine offers, so that one which cannot run shows as ignored.

use std::fs;

fn main() {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let status = read("/proc/self/status");
    let capabilities = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let capabilities = capabilities.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok());
    const CAP_SYS_NICE: u32 = 23;
    let release = read("/proc/sys/kernel/osrelease");
    let release = Vec::from_iter(
        release
            .split('.')
            .map_while(|part| part.parse::<u32>().ok()),
    );
    let offers = [
        ("in_vm", read("/proc/cpuinfo").contains(" hypervisor")),
        (
            // Another process's memory, which `UFFDIO_MOVE` pages.
            "may_advise",
            capabilities.is_some_and(|bits| bits >> CAP_SYS_NICE & 1 != 0) && release >= vec![6, 8],
        ),
    ];
    for (name, is_offered) in offers {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if is_offered {
            println!("cargo::rustc-cfg={name}");
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
}
