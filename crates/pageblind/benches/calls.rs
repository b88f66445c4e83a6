//! Times system calls natively and under `none`, in interleaved rounds.
//!
//! `cargo bench --bench calls [-- --rounds N] [CALL...]`. The Highway needs two idle cores.

mod common;

use common::{
    Arguments, heading,
    support::{Folder, Launch},
};

const CALLS: [(&str, &str); 6] = [
    ("clock_gettime", "without a stop"),
    ("getppid", "direct"),
    ("read", "direct, 64 bytes"),
    ("write", "direct, 64 bytes"),
    ("flock", "direct, with a look at each mapped file"),
    ("fsync", "Highway"),
];

fn main() {
    let arguments = Arguments::new(5, &CALLS.map(|(name, _)| name));
    let folder = Folder::new();
    folder.write("calls.c", include_str!("calls.c"));
    let build = ["gcc", "-O2", "-o", "calls", "calls.c"];
    folder.native(&build).end().success();

    let rounds = arguments.rounds;
    heading(
        &format!("The fastest burst of 1,000 calls in {rounds} rounds"),
        &["Call", "Way", "Native", "`none`", "Ratio"],
    );
    for (call, way) in arguments.choose(&CALLS, |(name, _)| name) {
        let words = ["./calls", call];
        let mut best = [f64::MAX; 2];
        for _ in 0..rounds {
            let runs = [
                folder.native(&words),
                folder.shielded(&["--defence", "none"], &words),
            ];
            for (best, mut run) in best.iter_mut().zip(runs) {
                *best = best.min(run.end().success().trim().parse().unwrap());
            }
        }
        let [native, shielded] = best;
        let ratio = shielded / native;
        println!("| `{call}` | {way} | {native:.0} ns | {shielded:.0} ns | {ratio:.2}x |");
    }
}
