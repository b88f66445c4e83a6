//! Each entry of the call table, natively and shielded, on the same generated arguments.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    time::{Duration, Instant},
};

use abi::calls;

use crate::support::{DEFENCES, Folder, Launch, PAGEBLIND, platform, skip};

const NOBODY: u32 = 65534;

struct Table(Folder);

impl Table {
    fn new() -> Self {
        let folder = Folder::new();
        folder.compile("table.c", &[]);
        // Another user may not be able to reach the build folder.
        fs::set_permissions(folder.path(""), Permissions::from_mode(0o777)).unwrap();
        folder.native(&["cp", PAGEBLIND, "."]).end().success();
        Self(folder)
    }

    /// In a fresh folder of the same name each time, without privileges, and with queues and
    /// semaphores of its own.
    fn output(&self, runner: &[&str], first: u64, rounds: u64) -> String {
        let (work, numbers) = (self.0.path("work"), [first, rounds].map(|n| n.to_string()));
        fs::create_dir(&work).unwrap();
        fs::set_permissions(&work, Permissions::from_mode(0o777)).unwrap();
        let alone = ["unshare", "--map-current-user", "--ipc"];
        let program = ["../table", &numbers[0], &numbers[1]];
        let mut command = self.0.native(&[&alone, runner, &program].concat());
        // SAFETY: it takes no argument.
        if unsafe { libc::geteuid() } == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        let ended = skip(command.current_dir(&work), libc::SYS_sync, 0).end();
        fs::remove_dir_all(work).unwrap();
        let (text, status) = (ended.text(), ended.status);
        format!("{text}{status} {:?}\n", ended.steady_stderr())
    }

    /// Gives the native output, once the shielded one has matched it.
    fn compare(&self, defence: &str, first: u64, rounds: u64) -> String {
        let native = self.output(&[], first, rounds);
        assert!(
            native.ends_with("exit status: 0 []\n"),
            "{:?}",
            native.lines().rev().take(3).collect::<Vec<_>>()
        );
        let options = ["--defence", defence, "--cache-dir", "../cache", "--"];
        let runner = [
            &["../pageblind", "run", platform::option()],
            platform::accelerator(),
            &options[..],
        ]
        .concat();
        let shielded = self.output(&runner, first, rounds);
        let mut seed = "";
        for (index, (ours, theirs)) in shielded.lines().zip(native.lines()).enumerate() {
            seed = if theirs.starts_with("seed") {
                theirs
            } else {
                seed
            };
            assert_eq!(
                ours,
                theirs,
                "{defence}, {seed}, line {index} from seed {first}; {:?}",
                shielded.lines().last()
            );
        }
        native
    }
}

pub fn each_entry_agrees_with_linux() {
    let rounds = if platform::is_kernel() { 4 } else { 40 };
    let native = Table::new().compare("full", 0, rounds);
    let results = || native.lines().filter_map(|line| line.split_once(" = "));
    let made = BTreeSet::from_iter(results().map(|(name, _)| name));
    let names = BTreeSet::from_iter(calls::all().map(|call| match call.command {
        Some(command) => format!("{} {}", call.number, command.name),
        None => call.number.to_string(),
    }));
    assert_eq!(made, names.iter().map(String::as_str).collect());
    // The rest need a privilege, a device, or another kernel or file system.
    let succeeded = results().filter(|(_, result)| !result.starts_with('E'));
    let succeeded = BTreeSet::from_iter(succeeded.map(|(name, _)| name)).len();
    assert!(platform::is_kernel() || succeeded > made.len() * 9 / 10);
}

/// For `TABLE_SECONDS` from the seed `TABLE_SEED`, under each defence. One batch in eleven is on `kernel`.
#[test]
#[ignore = "it runs for as long as it is told"]
fn agrees_with_linux_for_long() {
    let number = |name, otherwise| env::var(name).map_or(otherwise, |text| text.parse().unwrap());
    let (first, time) = (
        number("TABLE_SEED", 1000),
        Duration::from_secs(number("TABLE_SECONDS", 10)),
    );
    let (table, started, mut seed, mut calls) = (Table::new(), Instant::now(), first, 0);
    let mut failed = Vec::new();
    for batch in (0..).take_while(|_| started.elapsed() < time) {
        let (on_kernel, defence) = (batch % 11 == 10, DEFENCES[batch % DEFENCES.len()]);
        let rounds = if on_kernel { 6 } else { 50 };
        // A thread keeps its platform.
        let compare = || {
            on_kernel.then(platform::use_kernel);
            table.compare(defence, seed, rounds)
        };
        match std::thread::scope(|scope| scope.spawn(compare).join()) {
            Ok(native) => calls += native.matches(" = ").count(),
            Err(_) => failed.push(seed),
        }
        seed += rounds;
    }
    println!(
        "{calls} calls agreed, from seed {first} to {seed}, in {:.0?}",
        started.elapsed()
    );
    assert_eq!(failed, [0; 0], "the batches from these seeds differ");
}
