//! The CPU time of Linux's boot to its first program, in the simulator over without it.
//!
//! Then the same below the monitor over without that, and the switches between levels that each
//! operation takes there.
//!
//! It takes `scripts/unpack-kernels 6.1 6.12` and `scripts/build-modules`.

use std::{env, io, path::Path, process::Command};

use launcher::simulation::{COMMAND_LINE, Initramfs, Kernel, SWITCHES_MSR, Simulation, Top};

/// Of the children that have ended, in seconds.
fn cpu_time() -> f64 {
    // SAFETY: it writes the structure, for which zeros are valid.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    seconds(usage.ru_utime) + seconds(usage.ru_stime)
}

const MONITOR: Top = Top::Monitor {
    log_owner: Some([1; 32]),
    insecure_is_open: false,
};

type Run = fn(Simulation, Vec<std::ffi::OsString>) -> io::Result<u8>;

/// Gives the CPU time.
fn boot(series: &str, top: Top, run: Run, command: &[&str]) -> f64 {
    let path = format!(
        "{}/../../target/kernels/{series}/vmlinuz",
        env!("CARGO_MANIFEST_DIR")
    );
    let kernel = Kernel::open(Path::new(&path)).unwrap();
    let init = Initramfs::ForJobs(Path::new(env!("CARGO_BIN_EXE_pageblind")));
    let simulation = Simulation::new(kernel, init, COMMAND_LINE, 2, top).unwrap();
    let before = cpu_time();
    assert_eq!(
        run(simulation, command.iter().map(Into::into).collect()).unwrap(),
        0
    );
    cpu_time() - before
}

fn compare(name: &str, [first, second]: [f64; 2]) {
    println!(
        "| {name} | {first:.1} s | {second:.1} s | {:.2}x |",
        first / second
    );
}

fn main() {
    // SAFETY: it reads the name. The guest gets this process's libraries, and `pageblind` needs that one.
    unsafe { libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_LAZY) };
    println!("| Boot | With | Without | Ratio |\n|---|--:|--:|--:|");
    if !env::args().any(|word| word == "monitor") {
        for series in ["6.1", "6.12"] {
            let runs: [Run; 2] = [Simulation::run, Simulation::run_without_simulator];
            let times = runs.map(|run| boot(series, Top::Linux, run, &["true"]));
            compare(&format!("{series} in the simulator"), times);
        }
    }
    let times = [MONITOR, Top::Linux].map(|top| boot("6.12", top, Simulation::run, &["true"]));
    compare("6.12 below the monitor", times);

    println!("\n| Operation | Switches |\n|---|--:|");
    let auditor = concat!(env!("CARGO_TARGET_TMPDIR"), "/auditor");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/auditor.c");
    let built = Command::new("gcc").args([source, "-o", auditor]).status();
    assert!(built.unwrap().success());
    let (script, counter) = (include_str!("switches.sh"), SWITCHES_MSR.to_string());
    boot(
        "6.12",
        MONITOR,
        Simulation::run,
        &["sh", "-c", script, "sh", &counter, auditor],
    );
}
