//! A module's load and unload below the monitor, with code integrity over without it. The simulator
//! splits execution by rings in both.
//!
//! It takes `scripts/unpack-kernels 6.12` and `scripts/build-modules`.

use std::process::{Command, Stdio};

use launcher::simulation::SWITCHES_MSR;

const LINUX: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/kernels/6.12");
const RELOAD: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/reload");
const MODULES: &str = "drivers/net/dummy fs/binfmt_misc fs/overlayfs/overlay";

/// Each module's name, milliseconds and switches.
fn reload(options: &[&str]) -> Vec<(String, f64, String)> {
    let paths =
        (MODULES.split(' ')).map(|name| format!("\"$1\"/lib/modules/*/kernel/{name}.ko.xz"));
    let script = format!("\"$0\" {SWITCHES_MSR} {}", Vec::from_iter(paths).join(" "));
    let mut simulate = Command::new(env!("CARGO_BIN_EXE_pageblind"));
    simulate.args([
        "simulate",
        "--monitor",
        "--kernel",
        &format!("{LINUX}/vmlinuz"),
    ]);
    simulate
        .args(options)
        .args(["sh", "-c", &script, RELOAD, LINUX]);
    let output = simulate.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success());
    let row = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        [name, time, switches] => (name.into(), time.parse().unwrap(), switches.into()),
        _ => panic!("{line}"),
    };
    Vec::from_iter(String::from_utf8(output.stdout).unwrap().lines().map(row))
}

fn main() {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/reload.c");
    let built = Command::new("gcc").args([source, "-o", RELOAD]).status();
    assert!(built.unwrap().success());
    let unsealed = [
        "--insecure-no-code-integrity",
        "--simulated-host=split-execution",
    ];
    let (with, without) = (reload(&[]), reload(&unsealed));
    println!("| Module | Switches | With | Without | Ratio |\n|---|--:|--:|--:|--:|");
    for ((name, time, switches), (_, plain, _)) in with.into_iter().zip(without) {
        let ratio = time / plain;
        println!("| `{name}` | {switches} | {time:.0} ms | {plain:.0} ms | {ratio:.2}x |");
    }
}
