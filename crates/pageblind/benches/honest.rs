//! Runs honest work under the default defence, and shows how near it comes to a stop.
//!
//! `cargo bench --bench honest [-- --rounds N] [NAME...]`, with names of rows or columns. A round
//! takes ten seconds, and has a `SIGSTOP` and a move to another CPU.

mod common;

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    panic::catch_unwind,
    process::Stdio,
    sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use common::{
    Arguments, heading,
    support::{
        Folder, Launch, group,
        servers::{Kind, Site, stop},
    },
    work::{PROGRAMS, prepare},
};
use serde_json::Value;

const SERVERS: [(&str, Kind); 4] = [
    ("nginx", Kind::Nginx),
    ("redis", Kind::Redis),
    ("memcached", Kind::Memcached),
    ("lighttpd", Kind::Lighttpd),
];
const COLUMNS: [&str; 2] = ["alone", "busy"];
const ROUND: Duration = Duration::from_secs(10);

/// The process group that is being tried, or zero.
static TRIED: AtomicI32 = AtomicI32::new(0);

/// The counts of a cell's runs, or of a server's processes.
#[derive(Default)]
struct Counts(Vec<Value>);

fn main() {
    let rows = [&PROGRAMS[..], &SERVERS.map(|server| server.0), &["chase"]].concat();
    let arguments = Arguments::new(12, &[&rows[..], &COLUMNS].concat());
    let columns = arguments.choose(&COLUMNS, |name| name);
    let time = ROUND * arguments.rounds as u32;
    let folder = Folder::new();
    folder.compile("honest.c", &[]);
    heading(
        &format!("The least headroom in {time:?}, and the instructions for each exit"),
        &[&["Work"], &columns[..]].concat(),
    );
    for row in arguments.choose(&rows, |name| name) {
        let cell = |column: &&str| {
            // One computes, and one empties the caches and the TLB.
            let neighbour = |size| folder.native(&["./honest", "work", "-1", size]).start();
            let _neighbours = (*column == "busy").then(|| ["0", "256"].map(neighbour));
            let counts = disturbed(|| match SERVERS.iter().find(|server| server.0 == row) {
                Some(&(_, kind)) => serve(kind, time),
                None if row == "chase" => chase(&folder, time),
                None => repeat(&folder, row, time),
            });
            counts.show()
        };
        let cells = Vec::from_iter(columns.iter().map(cell));
        println!("| {row} | {} |", cells.join(" | "));
    }
}

fn repeat(folder: &Folder, program: &str, time: Duration) -> Counts {
    let words = prepare(folder, program, 1);
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let (started, mut counts) = (Instant::now(), Counts::default());
    while started.elapsed() < time {
        let mut command = folder.shielded(&["-q", "--stats", "stats"], &words);
        let command = std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut child = command.stdout(Stdio::null()).spawn().unwrap();
        TRIED.store(child.id() as i32, Relaxed);
        let status = child.wait().unwrap();
        TRIED.store(0, Relaxed);
        assert!(status.success(), "{program}: {status}: {}", folder.stats());
        counts.0.push(folder.stats());
    }
    counts
}

fn chase(folder: &Folder, time: Duration) -> Counts {
    let options = ["-q", "--stats", "stats", "--stats-every", "1"];
    let words = ["./honest", "work", "-1", "1024"];
    let mut running = folder.shielded(&options, &words).start();
    TRIED.store(running.id(), Relaxed);
    sleep(time);
    TRIED.store(0, Relaxed);
    assert!(!running.has_ended(), "chase: {}", running.stderr());
    Counts(vec![folder.stats()])
}

fn serve(kind: Kind, time: Duration) -> Counts {
    let site = Site::new(kind);
    // Workers give up root.
    let stats = site.folder.path("counts");
    fs::create_dir(&stats).unwrap();
    fs::set_permissions(&stats, Permissions::from_mode(0o777)).unwrap();
    let options = ["-q", "--stats", "counts/run.json", "--stats-every", "1"];
    let (server, started) = (site.start(Some(&options)), Instant::now());
    TRIED.store(server.id(), Relaxed);
    let loaded = catch_unwind(|| {
        while started.elapsed() < time {
            site.load(6_000, true);
            site.load(300, false);
        }
    });
    assert!(loaded.is_ok(), "{}", server.stderr());
    TRIED.store(0, Relaxed);
    sleep(Duration::from_millis(1500));
    let files = fs::read_dir(stats).unwrap().flatten();
    let read = files.filter_map(|file| serde_json::from_slice(&fs::read(file.path()).ok()?).ok());
    let counts = Counts(read.collect());
    let ended = stop(server);
    assert!(
        !ended.stderr.contains("pageblind: stopped"),
        "{}",
        ended.stderr
    );
    counts
}

fn disturbed(work: impl FnOnce() -> Counts + Send) -> Counts {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut due = Instant::now() + ROUND / 2;
            while !is_over.load(Relaxed) {
                sleep(Duration::from_millis(50));
                let tried = TRIED.load(Relaxed);
                if tried != 0 && Instant::now() >= due {
                    due += ROUND;
                    stop_and_move(tried);
                }
            }
        });
        let counts = scope.spawn(work).join();
        is_over.store(true, Relaxed);
        counts.unwrap()
    })
}

/// Has each process of the group stand for a while, and then visit every CPU.
fn stop_and_move(leader: i32) {
    let members = group::members(leader);
    // SAFETY: the processes are this benchmark's own, and each set is valid.
    unsafe {
        members
            .iter()
            .for_each(|&id| _ = libc::kill(id, libc::SIGSTOP));
        sleep(Duration::from_millis(100));
        members
            .iter()
            .for_each(|&id| _ = libc::kill(id, libc::SIGCONT));
        let mut all: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&all), &mut all);
        let cpus = (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &all));
        let alone = cpus.take(2).map(|cpu| {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(cpu, &mut set);
            set
        });
        for set in alone.chain([all]) {
            for &id in &members {
                libc::sched_setaffinity(id, size_of_val(&set), &set);
            }
            sleep(Duration::from_millis(10));
        }
    }
}

impl Counts {
    fn show(&self) -> String {
        let each = |name| {
            self.0
                .iter()
                .map(move |stats| stats[name].as_u64().unwrap())
        };
        let spacing = each("instructions").sum::<u64>() / each("exits").sum::<u64>().max(1);
        let least = each("budget_headroom").min().unwrap();
        format!("{least}, {}k", spacing / 1000)
    }
}
