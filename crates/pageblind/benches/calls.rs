//! Times system calls natively and under `none`, in interleaved rounds.
//!
//! `cargo bench --bench calls`. The Highway needs two idle cores.

#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/run/support/mod.rs"]
mod support;

use support::{Folder, Launch};

const ROUNDS: usize = 5;
const CALLS: [(&str, &str); 4] = [
    ("getppid", "direct"),
    ("read", "direct, 64 bytes"),
    ("write", "direct, 64 bytes"),
    ("flock", "Highway"),
];

fn main() {
    let folder = Folder::new();
    folder.write("calls.c", include_str!("calls.c"));
    let build = ["gcc", "-O2", "-o", "calls", "calls.c"];
    folder.native(&build).end().success();

    println!("The fastest burst of 1,000 calls in {ROUNDS} rounds\n");
    println!("| Call | Way | Native | `none` | Ratio |\n|---|---|---|---|---|");
    for (call, way) in CALLS {
        let words = ["./calls", call];
        let mut best = [f64::MAX; 2];
        for _ in 0..ROUNDS {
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
