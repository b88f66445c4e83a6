//! The CPU time of Linux's boot to its first program, in the simulator over without it.
//!
//! Then the same below the monitor over without that, and for each operation there, the switches between
//! levels and the time. `monitor` skips the first part. Options that start with `--insecure` go to the monitor.
//!
//! It takes `scripts/unpack-kernels 6.1 6.12` and `scripts/build-modules`.

use std::{
    env, fs, io,
    path::Path,
    process::{Command, Stdio},
};

use launcher::simulation::{
    COMMAND_LINE, Initramfs, Kernel, ModuleKey, SWITCHES_MSR, Simulation, Top,
};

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

const PAGEBLIND: &str = env!("CARGO_BIN_EXE_pageblind");

const MONITOR: Top = Top::Monitor {
    log_owner: Some([1; 32]),
    insecure_is_open: false,
    integrity: Some(ModuleKey::NONE),
};

type Run = fn(Simulation, Vec<std::ffi::OsString>) -> io::Result<u8>;

fn kernel(series: &str) -> String {
    let folder = env!("CARGO_MANIFEST_DIR");
    format!("{folder}/../../target/kernels/{series}/vmlinuz")
}

/// Gives the CPU time.
fn boot(series: &str, top: Top, run: Run, command: &[&str]) -> f64 {
    let path = kernel(series);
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

    operations();
}

/// Gives the lines of `switches.sh`, each as a name and three numbers.
fn play(options: &[String], [auditor, cache]: [&str; 2]) -> Vec<(String, [f64; 3])> {
    let mut simulate = Command::new(PAGEBLIND);
    simulate
        .args(["simulate", "--kernel", &kernel("6.12")])
        .args(options);
    simulate.args(["--", "bash", "-c", include_str!("switches.sh"), "bash"]);
    simulate.args([&SWITCHES_MSR.to_string(), auditor, cache]);
    let output = simulate.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success());
    let row = |line: &str| {
        let mut fields = line.split('|');
        let name = fields.next().unwrap().into();
        (
            name,
            [(); 3].map(|()| fields.next().unwrap().parse().unwrap()),
        )
    };
    Vec::from_iter(String::from_utf8(output.stdout).unwrap().lines().map(row))
}

fn operations() {
    let auditor = concat!(env!("CARGO_TARGET_TMPDIR"), "/auditor");
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/simulator-cache");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/auditor.c");
    let run = |words: &[&str]| {
        let status = Command::new(words[0]).args(&words[1..]).status();
        assert!(status.unwrap().success());
    };
    run(&["gcc", source, "-o", auditor]);
    _ = fs::remove_dir_all(cache);
    run(&[
        PAGEBLIND,
        "prepare",
        "--cache-dir",
        cache,
        "busybox",
        "gzip",
        "sqlite3",
    ]);

    let mut options = vec![
        "--monitor".into(),
        format!("--log-owner={}", "01".repeat(32)),
    ];
    options.extend(env::args().filter(|word| word.starts_with("--insecure")));
    let [with, without] = [&options[..], &[]].map(|options| play(options, [auditor, cache]));
    println!("\n| Operation | Switches | With | Without | Ratio |\n|---|--:|--:|--:|--:|");
    for ((name, [count, switches, time]), (_, [.., plain])) in with.into_iter().zip(without) {
        let (switches, places) = (switches / count, usize::from(count > 1.0) * 2);
        let [each, plain_each] = [time, plain].map(|time| match count > 1.0 {
            true => format!("{:.1} µs", time / count),
            false => format!("{:.0} ms", time / 1e3),
        });
        match time == 0.0 {
            true => println!("| {name} | {switches} | | | |"),
            false => println!(
                "| {name} | {switches:.places$} | {each} | {plain_each} | {:.2}x |",
                time / plain
            ),
        }
    }
}
