//! How time and memory follow what a program touches, with `userfaultfd` and without.
//!
//! `cargo bench --bench shapes [-- --rounds N] [NAME...]`

mod common;

use std::{fs::File, process::Command, thread, time::Duration, time::Instant};

use common::{
    Arguments, Cost, cost, heading, median,
    support::{Folder, Launch, forbid},
};

const DICT: &str = "n = 2_500_000
table = {}
for i in range(n): table[str(i)] = i
sum(table[str(i * 7919 % n)] for i in range(n))";
const FIBERS: &str = "fibers = Array.new(2000) { Fiber.new { Fiber.yield } }
2.times { fibers.each(&:resume) }
nest = 200_000.times.reduce([]) { |inner, _| [inner] }
begin nest.inspect; rescue SystemStackError; end
GC.compact
`true`";

const WORK: [(&str, &[&str]); 10] = [
    ("sparse", &["./shapes", "sparse", "4000"]),
    ("file", &["./shapes", "file", "1000"]),
    ("zeros", &["./shapes", "zeros", "1000"]),
    ("dense", &["./shapes", "dense", "200"]),
    ("dense-10", &["./shapes", "dense", "2000"]),
    ("guard", &["./shapes", "guard", "2000"]),
    ("guard-10", &["./shapes", "guard", "20000"]),
    ("dict", &["/usr/bin/python3", "-c", DICT]),
    ("fibers", &["ruby", "-e", FIBERS]),
    ("interrupt", &["./shapes", "interrupt", "1000"]),
];

fn main() {
    let arguments = Arguments::new(3, &WORK.map(|work| work.0));
    let folder = Folder::new();
    folder.write("shapes.c", include_str!("shapes.c"));
    cost(folder.native(&["gcc", "-O2", "-w", "-o", "shapes", "shapes.c"]));
    let weights = File::create(folder.path("weights")).unwrap();
    weights.set_len(1000 << 20).unwrap();
    heading(
        &format!(
            "Time and peak memory: medians of {} rounds",
            arguments.rounds
        ),
        &["Work", "Native", "`full`", "Without `userfaultfd`"],
    );
    for (name, words) in arguments.choose(&WORK, |work| work.0) {
        let measure = if name == "interrupt" { interrupt } else { cost };
        let shielded = || folder.shielded(&["-q"], words);
        measure(shielded());
        let rounds = Vec::from_iter((0..arguments.rounds).map(|_| {
            let mut confined = shielded();
            forbid(&mut confined, libc::SYS_userfaultfd);
            [folder.native(words), shielded(), confined].map(measure)
        }));
        let cells = [0, 1, 2].map(|side| {
            let seconds = median(rounds.iter().map(|round| round[side].seconds));
            let ratio = median(rounds.iter().map(|own| own[side].seconds / own[0].seconds));
            let peak = median(rounds.iter().map(|round| round[side].mebibytes));
            format!("{seconds:.3} s ({ratio:.1}x), {peak:.0} MiB")
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
}

/// From a `SIGINT` in the midst of a `memset` to the program's end.
fn interrupt(mut command: Command) -> Cost {
    let mut running = command.start();
    running.wait_for_output("\n");
    thread::sleep(Duration::from_millis(50));
    let sent = Instant::now();
    running.signal(libc::SIGINT);
    running.end().success();
    Cost {
        seconds: sent.elapsed().as_secs_f64(),
        mebibytes: 0.0,
    }
}
