//! What a second core brings, natively and under the default defence.
//!
//! `cargo bench --bench cores [-- --rounds N] [NAME...]`

mod common;

use common::{
    Arguments, cost, heading, ratios,
    support::{Folder, data},
};

const WORK: [(&str, &str); 2] = [
    ("compute", "./cores compute 500000000"),
    ("xz", "xz -T2 --block-size=512KiB -c text"),
];

fn main() {
    let arguments = Arguments::new(3, &WORK.map(|work| work.0));
    let folder = Folder::new();
    folder.compile("cores.c", &["-pthread"]);
    folder.write("text", data::text(4 << 20));
    let columns = [
        "Work",
        "Native speed-up",
        "Speed-up",
        "Two cores over native",
    ];
    heading(
        &format!("Median (least to most) of {} rounds", arguments.rounds),
        &columns,
    );
    for (name, line) in arguments.choose(&WORK, |work| work.0) {
        let words = Vec::from_iter(line.split(' '));
        let native =
            |cpus| cost(folder.native(&[&["taskset", "-c", cpus], &words[..]].concat())).seconds;
        let shielded = |cores| cost(folder.shielded(&["-q", "--cores", cores], &words)).seconds;
        // It fills the cache.
        shielded("2");
        let round = |_| [native("0"), native("0,1"), shielded("1"), shielded("2")];
        let rounds = Vec::from_iter((0..arguments.rounds).map(round));
        let cells =
            [(0, 1), (2, 3), (3, 1)].map(|(a, b)| ratios(rounds.iter().map(|own| own[a] / own[b])));
        println!("| {name} | {} |", cells.join(" | "));
    }
}
