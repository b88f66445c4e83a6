//! Times real programs natively, under each defence and under two peers, in interleaved rounds.
//!
//! `cargo bench --bench overhead [-- --rounds N] [NAME...]`, with names of rows or columns.

mod common;

use common::{
    Arguments, cost, heading, median, ratios,
    support::{DEFENCES, Folder, forbid},
    work::{OTHERS, PROGRAMS, prepare},
};

/// `full` without the sensor, and so without the refills that gaps call for.
const UNSENSED: &str = "unsensed";
/// `full` without `userfaultfd`, as in most containers.
const CONFINED: &str = "confined";
const PEERS: [&str; 2] = ["valgrind", "qemu"];

fn main() {
    let columns = [&DEFENCES[..], &[UNSENSED, CONFINED], &PEERS].concat();
    let arguments = Arguments::new(3, &[&PROGRAMS[..], &OTHERS, &columns].concat());
    let mut programs = arguments.choose(&[&PROGRAMS[..], &OTHERS].concat(), |name| name);
    programs.retain(|name| PROGRAMS.contains(name) || arguments.names(name));
    let columns = arguments.choose(&columns, |name| name);
    let rounds = arguments.rounds;
    let folder = Folder::new();

    heading(
        &format!("Wall time over native: median (least to most) of {rounds} rounds"),
        &[&["Program", "Native"], &columns[..]].concat(),
    );
    let mut means = vec![vec![1.0; rounds]; columns.len()];
    for &program in &programs {
        let words = prepare(&folder, program, 1);
        let words = Vec::from_iter(words.iter().map(String::as_str));
        // These fill the cache, in which only `blur` has images of its own.
        for defence in ["none", "blur"] {
            seconds(&folder, defence, &words);
        }
        let mut native = Vec::new();
        let mut cells = vec![Vec::new(); columns.len()];
        for round in 0..rounds {
            native.push(cost(folder.native(&words)).seconds);
            for (index, column) in columns.iter().enumerate() {
                let ratio = seconds(&folder, column, &words) / native[round];
                cells[index].push(ratio);
                means[index][round] *= ratio.powf(1.0 / programs.len() as f64);
            }
        }
        println!("| {program} | {:.2} s | {} |", median(native), row(&cells));
    }
    println!("| geometric mean | | {} |", row(&means));

    let mean = |name| Some(&means[columns.iter().position(|&column| column == name)?]);
    for (name, base) in [("pin", "none"), ("full", UNSENSED), (CONFINED, "full")] {
        if let Some((over, under)) = mean(name).zip(mean(base)) {
            let rounds = over.iter().zip(under).map(|(over, under)| over / under);
            println!("\n`{name}` over `{base}`: {}", ratios(rounds));
        }
    }
}

fn row(cells: &[Vec<f64>]) -> String {
    Vec::from_iter(cells.iter().cloned().map(ratios)).join(" | ")
}

fn seconds(folder: &Folder, column: &str, words: &[&str]) -> f64 {
    let mut command = match column {
        "valgrind" => folder.native(&[&["valgrind", "-q", "--tool=none"], words].concat()),
        "qemu" => folder.native(&[&["qemu-x86_64"], words].concat()),
        UNSENSED => folder.shielded(&["-q", "--insecure-no-sensor"], words),
        CONFINED => folder.shielded(&["-q"], words),
        defence => folder.shielded(&["-q", "--defence", defence], words),
    };
    if column == CONFINED {
        forbid(&mut command, libc::SYS_userfaultfd);
    }
    cost(command).seconds
}
