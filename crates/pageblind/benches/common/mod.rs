//! What the benchmarks share: their arguments, one measured run, and how figures are shown.

#![allow(dead_code, unused_imports, reason = "each benchmark uses a part")]

#[path = "../../tests/run/support/mod.rs"]
pub mod support;
pub mod work;

use std::{
    env, fs,
    process::{Command, Stdio, exit},
    time::Instant,
};

/// `[--rounds N] [NAME...]`. The names of each kind select among their kind.
pub struct Arguments {
    pub rounds: usize,
    names: Vec<String>,
}

impl Arguments {
    pub fn parse(words: impl Iterator<Item = String>, rounds: usize, known: &[&str]) -> Self {
        let mut words = words.filter(|word| word != "--bench");
        let mut arguments = Self {
            rounds,
            names: Vec::new(),
        };
        while let Some(word) = words.next() {
            if word == "--rounds"
                && let Some(Ok(rounds @ 1..)) = words.next().map(|count| count.parse())
            {
                arguments.rounds = rounds;
            } else if known.contains(&word.as_str()) {
                arguments.names.push(word);
            } else {
                eprintln!("{word}: expected --rounds N, or any of {}", known.join(" "));
                exit(2);
            }
        }
        arguments
    }

    pub fn new(rounds: usize, known: &[&str]) -> Self {
        Self::parse(env::args().skip(1), rounds, known)
    }

    pub fn names(&self, name: &str) -> bool {
        self.names.iter().any(|named| named == name)
    }

    /// Those that were named, or all if none was.
    pub fn choose<T: Copy>(&self, all: &[T], name: impl Fn(T) -> &'static str) -> Vec<T> {
        let is_named = |&one: &T| self.names(name(one));
        let any = all.iter().any(is_named);
        let all = all.iter().copied();
        all.filter(|one| !any || is_named(one)).collect()
    }
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    /// The most that was resident.
    pub mebibytes: f64,
}

/// Runs a command to its end, and drops its output.
#[expect(clippy::zombie_processes, reason = "wait4 reaps it")]
pub fn cost(mut command: Command) -> Cost {
    // A child starts with its parent's peak.
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let started = Instant::now();
    let child = command.stdout(Stdio::null()).spawn();
    let child = child.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let mut status = -1;
    // SAFETY: a `rusage` is plain numbers, and the call writes that and the status.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    assert_eq!(status, 0, "{command:?} failed");
    Cost {
        seconds: started.elapsed().as_secs_f64(),
        mebibytes: usage.ru_maxrss as f64 / 1024.0,
    }
}

/// The least, the median and the most. Of two in the middle it takes the greater.
pub fn spread(figures: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    [0, figures.len() / 2, figures.len() - 1].map(|index| figures[index])
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    spread(figures)[1]
}

pub fn ratios(figures: impl IntoIterator<Item = f64>) -> String {
    let [least, median, most] = spread(figures);
    format!("{median:.2}x ({least:.2} to {most:.2})")
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n{title}\n");
    println!("| {} |", columns.join(" | "));
    println!("|{}", "---|".repeat(columns.len()));
}
