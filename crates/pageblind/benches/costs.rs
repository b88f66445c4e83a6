//! Measures start-up, short runs, first-time rewriting, peak memory, coverage, and how time and
//! memory grow with the work.
//!
//! `cargo bench --bench costs [-- --rounds N] [NAME...]`, with names of tables, or of programs for
//! `growth`.

mod common;

use std::fs;

use common::{
    Arguments, cost, heading, median, ratios, spread,
    support::{DEFENCES, Folder, Launch},
    work::{PROGRAMS, prepare},
};

const TABLES: [&str; 7] = [
    "start", "image", "short", "rewrite", "memory", "coverage", "growth",
];
const STARTS_A_ROUND: usize = 20;

/// Prints the bytes of code that it has mapped from files.
const COUNT_CODE: &str = "
import sqlite3, ssl
maps = [line.split() for line in open('/proc/self/maps')]
ends = [m[0].split('-') for m in maps if 'x' in m[1] and m[-1].startswith('/')]
print(sum(int(end, 16) - int(start, 16) for start, end in ends))";

fn main() {
    let arguments = Arguments::new(5, &[&TABLES[..], &PROGRAMS].concat());
    let folder = Folder::new();
    for table in arguments.choose(&TABLES, |name| name) {
        match table {
            "start" => start(&folder, arguments.rounds * STARTS_A_ROUND),
            "image" => image(arguments.rounds * STARTS_A_ROUND),
            "short" => short(&folder, arguments.rounds),
            "rewrite" => rewrite(&folder, arguments.rounds),
            "memory" => memory(&folder),
            "coverage" => coverage(&folder),
            _ => growth(&folder, &arguments.choose(&PROGRAMS, |name| name)),
        }
    }
}

fn coverage(folder: &Folder) {
    heading(
        "The hot tier at the end: its pages, used_coverage and hot_coverage",
        &["Program", "`--hot 896`", "This CPU's tier"],
    );
    folder.compile("rows.c", &[]);
    for program in PROGRAMS.into_iter().chain(["rows"]) {
        let words = match program {
            "rows" => ["./rows", "7", "20000"].map(String::from).into(),
            _ => prepare(folder, program, 1),
        };
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let [least, most] = ["896", "16384"].map(|hot| {
            cost(folder.shielded(&["-q", "--hot", hot, "--stats", "stats"], &words));
            let percent = |name: &str| (100.0 * folder.stats()[name].as_f64().unwrap()).floor();
            let (used, all) = (percent("used_coverage"), percent("hot_coverage"));
            format!("{}, {used}%, {all}%", folder.count("hot_pages"))
        });
        println!("| {program} | {least} | {most} |");
    }
}

fn start(folder: &Folder, runs: usize) {
    heading(
        &format!("Start-up of /bin/true with a warm cache: medians of {runs} interleaved runs"),
        &["Defence", "Native", "Shielded", "Ratio"],
    );
    for defence in DEFENCES {
        let shielded = || cost(folder.shielded(&["--defence", defence], &["/bin/true"])).seconds;
        shielded();
        let pair = |_| [cost(folder.native(&["/bin/true"])).seconds, shielded()];
        let pairs = Vec::from_iter((0..runs).map(pair));
        let [native, shielded] = [0, 1].map(|side| 1e3 * median(pairs.iter().map(|p| p[side])));
        let ratio = shielded / native;
        println!("| {defence} | {native:.2} ms | {shielded:.1} ms | {ratio:.1}x |");
    }
}

fn image(runs: usize) {
    heading(
        &format!("A warm start under `full`: medians of {runs} interleaved runs"),
        &["Program", "Outside", "In an image", "Ratio"],
    );
    for words in [
        &["sha256sum", "/dev/null"][..],
        &["redis-server", "--version"],
    ] {
        let folder = Folder::new();
        folder.make_container(words[0], "");
        let start = |options: &[&str]| {
            let mut run = folder.shielded(options, words);
            run.env_remove("XDG_CACHE_HOME");
            cost(run).seconds
        };
        let pair = || [start(&["-q"]), start(&["-q", "--image=oci"])];
        pair();
        // Until the cache believes the times of the unpacked files.
        std::thread::sleep(std::time::Duration::from_secs(3));
        let pairs = Vec::from_iter((0..runs).map(|_| pair()));
        let [outside, inside] = [0, 1].map(|side| 1e3 * median(pairs.iter().map(|p| p[side])));
        let (name, ratio) = (words[0], inside / outside);
        println!("| {name} | {outside:.1} ms | {inside:.1} ms | {ratio:.2}x |");
    }
}

/// Runs that are mostly starts, or changes of generated code. It needs ffmpeg.
fn short(folder: &Folder, rounds: usize) {
    folder.write("traces.lua", include_str!("traces.lua"));
    folder.write("beside.c", include_str!("beside.c"));
    cost(folder.native(&["gcc", "-O2", "-o", "beside", "beside.c"]));
    let script = "i=0; while [ $i -lt 300 ]; do /bin/true; i=$((i + 1)); done";
    let rows: [(&str, &[&str]); 6] = [
        ("300 processes from `sh`", &["sh", "-c", script]),
        ("the same from `bash`, which forks", &["bash", "-c", script]),
        ("`ffmpeg -version`", &["ffmpeg", "-version"]),
        ("Python imports numpy", &["python3", "-c", "import numpy"]),
        ("LuaJIT runs `traces.lua`", &["luajit", "traces.lua"]),
        ("a counter beside generated code", &["./beside"]),
    ];
    heading(
        &format!("Under `full` with a warm cache: median (least to most) of {rounds} rounds"),
        &["Work", "Native", "Shielded", "Ratio"],
    );
    for (name, words) in rows {
        let shielded = || cost(folder.shielded(&["-q"], words)).seconds;
        // One fills the cache, and the next leaves its shortcuts.
        _ = [shielded(), shielded()];
        let pairs =
            Vec::from_iter((0..rounds).map(|_| [cost(folder.native(words)).seconds, shielded()]));
        let [native, shielded] = [0, 1].map(|side| 1e3 * median(pairs.iter().map(|p| p[side])));
        let ratio = ratios(pairs.iter().map(|[native, shielded]| shielded / native));
        println!("| {name} | {native:.0} ms | {shielded:.0} ms | {ratio} |");
    }
}

/// All that an empty cache adds to a run counts, the writing of its entries too.
fn rewrite(folder: &Folder, rounds: usize) {
    let words = ["python3", "-c", COUNT_CODE];
    let bytes = folder.native(&words).end().success();
    let megabytes = bytes.trim().parse::<f64>().unwrap() / 1e6;
    heading(
        &format!(
            "First-time rewriting of {megabytes:.1} MB: median (least to most) of {rounds} rounds"
        ),
        &["Defence", "MB of code a second"],
    );
    for defence in ["full", "blur"] {
        let options = ["-q", "--defence", defence, "--cache-dir", "cold"];
        let [least, median, most] = spread((0..rounds).map(|_| {
            let [cold, warm] = [(); 2].map(|()| cost(folder.shielded(&options, &words)).seconds);
            fs::remove_dir_all(folder.path("cold")).unwrap();
            megabytes / (cold - warm)
        }));
        println!("| {defence} | {median:.1} ({least:.1} to {most:.1}) |");
    }
}

fn memory(folder: &Folder) {
    folder.write("heap.c", include_str!("heap.c"));
    cost(folder.native(&["gcc", "-O2", "-o", "heap", "heap.c"]));
    let native = cost(folder.native(&["./heap"]));
    heading(
        "Peak memory with a heap of 1 GiB: one run each",
        &["Options", "Peak", "Over native", "Time"],
    );
    println!(
        "| native | {:.0} MiB | | {:.1} s |",
        native.mebibytes, native.seconds
    );
    for options in ["--defence none", "--defence full", "--resident 16MiB"] {
        let words = Vec::from_iter(["-q"].into_iter().chain(options.split(' ')));
        let run = cost(folder.shielded(&words, &["./heap"]));
        let (peak, ratio) = (run.mebibytes, run.mebibytes / native.mebibytes);
        println!(
            "| `{options}` | {peak:.0} MiB | {ratio:.2}x | {:.1} s |",
            run.seconds
        );
    }
}

fn growth(folder: &Folder, programs: &[&str]) {
    heading(
        "The usual size and ten times that, under `full`: one run each",
        &[
            "Program",
            "Size",
            "Native",
            "Shielded",
            "Ratio",
            "Native peak",
            "Shielded peak",
        ],
    );
    for &program in programs {
        for size in [1, 10] {
            let words = prepare(folder, program, size);
            let words = Vec::from_iter(words.iter().map(String::as_str));
            let shielded = || cost(folder.shielded(&["-q"], &words));
            if size == 1 {
                shielded();
            }
            let (native, run) = (cost(folder.native(&words)), shielded());
            println!(
                "| {program} | {size} | {:.2} s | {:.2} s | {:.2}x | {:.0} MiB | {:.0} MiB |",
                native.seconds,
                run.seconds,
                run.seconds / native.seconds,
                native.mebibytes,
                run.mebibytes
            );
        }
    }
}
