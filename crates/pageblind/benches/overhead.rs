//! Times real programs natively and under each defence, in interleaved rounds.
//!
//! `cargo bench --bench overhead [-- NAME...]`, where a name is a program or a defence.

#[path = "../tests/run/support/data.rs"]
mod data;

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

const DEFENCES: [&str; 5] = ["none", "pin", "blur", "shuffle", "full"];
const ROUNDS: usize = 5;
const WORK: [&[&str]; 5] = [
    &["gzip", "-c", "text"],
    &["bzip2", "-c", "text"],
    &["djpeg", "picture.jpg"],
    &["sqlite3", ":memory:", ".read script.sql"],
    &["python3", "work.py"],
];

fn main() {
    let names: Vec<String> = env::args().collect();
    let defences = chosen(&DEFENCES, |defence| {
        names.iter().any(|name| name == defence)
    });
    let work = chosen(&WORK, |command| names.iter().any(|name| name == command[0]));
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("text"), data::text(8 << 20)).unwrap();
    fs::write(folder.join("script.sql"), data::sql(400_000)).unwrap();
    fs::write(folder.join("work.py"), include_str!("work.py")).unwrap();
    if work.iter().any(|command| command[0] == "djpeg") {
        data::jpeg(&folder.join("picture.jpg"), 10_000);
    }

    println!("Wall time over native: median (least to most) of {ROUNDS} rounds\n");
    println!("| Program | Native | {} |", defences.join(" | "));
    println!("|---|---|{}", "---|".repeat(defences.len()));
    let mut products = vec![[1.0; ROUNDS]; defences.len()];
    for command in &work {
        seconds(folder, Some(defences[0]), command);
        let mut native = [0.0; ROUNDS];
        let mut ratios = vec![[0.0; ROUNDS]; defences.len()];
        for round in 0..ROUNDS {
            native[round] = seconds(folder, None, command);
            for (index, defence) in defences.iter().enumerate() {
                ratios[index][round] = seconds(folder, Some(defence), command) / native[round];
                products[index][round] *= ratios[index][round];
            }
        }
        native.sort_by(f64::total_cmp);
        println!(
            "| {} | {:.2} s | {} |",
            command[0],
            native[ROUNDS / 2],
            cells(ratios)
        );
    }
    let means = products
        .iter()
        .map(|rounds| rounds.map(|product| product.powf(1.0 / work.len() as f64)));
    println!("| geometric mean | | {} |", cells(means.collect()));
}

/// Those that were named, or all if none was.
fn chosen<T: Copy>(all: &[T], named: impl Fn(&T) -> bool) -> Vec<T> {
    let any = all.iter().any(&named);
    all.iter()
        .copied()
        .filter(|one| !any || named(one))
        .collect()
}

fn cells(columns: Vec<[f64; ROUNDS]>) -> String {
    let cell = |mut ratios: [f64; ROUNDS]| {
        ratios.sort_by(f64::total_cmp);
        format!(
            "{:.2}x ({:.2} to {:.2})",
            ratios[ROUNDS / 2],
            ratios[0],
            ratios[ROUNDS - 1]
        )
    };
    columns
        .into_iter()
        .map(cell)
        .collect::<Vec<_>>()
        .join(" | ")
}

fn seconds(folder: &Path, defence: Option<&str>, command: &[&str]) -> f64 {
    let shield = defence.map(|defence| {
        [
            env!("CARGO_BIN_EXE_pageblind"),
            "run",
            "--cache-dir",
            "cache",
            "--defence",
            defence,
            "--",
        ]
    });
    let words: Vec<&str> = shield.iter().flatten().chain(command).copied().collect();
    let mut process = Command::new(words[0]);
    process
        .args(&words[1..])
        .current_dir(folder)
        .env("PATH", data::PATH)
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    let started = Instant::now();
    assert!(process.status().unwrap().success(), "{words:?} failed");
    started.elapsed().as_secs_f64()
}
