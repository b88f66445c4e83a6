//! The rewrite cache.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    thread::sleep,
    time::Duration,
};

use crate::support::{Folder, Launch, PAGEBLIND};

const OPTIONS: [&str; 4] = ["--cache-dir", "cache", "--stats", "stats"];
const WORDS: [&str; 3] = ["sqlite3", ":memory:", "SELECT 6 * 7"];

fn entries(folder: &Folder) -> Vec<PathBuf> {
    let inside = |path: PathBuf| {
        fs::read_dir(path)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    let mut entries: Vec<_> = inside(folder.path("cache")).flat_map(inside).collect();
    let others = ["/tlb", "/trimmed", "/lock", "/runtime", "-shortcut"];
    entries.retain(|entry| !(others.iter()).any(|end| entry.to_str().unwrap().ends_with(end)));
    entries.sort();
    entries
}

/// How many modules were rewritten, and how many came from the cache.
fn run(folder: &Folder) -> (u64, u64) {
    assert_eq!(folder.shielded(&OPTIONS, &WORDS).end().success(), "42\n");
    (
        folder.count("modules_rewritten"),
        folder.count("modules_cached"),
    )
}

#[test]
fn damaged_entries_are_made_again_to_the_byte() {
    let folder = Folder::new();
    let (modules, cached) = run(&folder);
    assert!(modules >= 6 && cached == 0);
    assert_eq!(run(&folder), (0, modules));

    let entries = entries(&folder);
    let whole: Vec<_> = entries
        .iter()
        .map(|entry| fs::read(entry).unwrap())
        .collect();
    let mut flipped = whole[0].clone();
    flipped[whole[0].len() / 2] ^= 1;
    fs::write(&entries[0], flipped).unwrap();
    fs::write(&entries[1], &whole[1][..whole[1].len() - 1]).unwrap();
    fs::write(&entries[2], "").unwrap();
    fs::write(&entries[3], &whole[0]).unwrap();
    fs::set_permissions(&entries[4], Permissions::from_mode(0o666)).unwrap();
    fs::remove_file(&entries[5]).unwrap();
    folder.native(&["mkfifo"]).arg(&entries[5]).end().success();

    assert_eq!(run(&folder), (6, modules - 6));
    assert!(
        entries
            .iter()
            .zip(whole)
            .all(|(entry, whole)| fs::read(entry).unwrap() == whole)
    );
}

#[test]
fn concurrent_and_killed_runs_leave_it_sound() {
    let folder = Folder::new();
    for milliseconds in [10, 30, 60, 100, 150, 250] {
        let running = folder.shielded(&OPTIONS[..2], &WORDS).start();
        sleep(Duration::from_millis(milliseconds));
        drop(running);
    }
    run(&folder);
    fs::remove_dir_all(folder.path("cache")).unwrap();
    let names = ["a", "b", "c", "d", "e", "f"];
    let start = |name| {
        folder
            .shielded(&[&OPTIONS[..3], &[name]].concat(), &WORDS)
            .start()
    };
    for running in names.map(start) {
        assert_eq!(running.end().success(), "42\n");
    }
    let rewritten = names.map(|name| {
        fs::rename(folder.path(name), folder.path("stats")).unwrap();
        folder.count("modules_rewritten")
    });
    let modules = entries(&folder).len() as u64;
    assert_eq!(rewritten.iter().sum::<u64>(), modules, "{rewritten:?}");
    assert_eq!(run(&folder), (0, modules));
}

#[test]
#[ignore = "slow"]
fn a_run_that_keeps_its_turn_only_delays_the_others() {
    let script = format!(
        "import fcntl, glob, subprocess
run = ['{PAGEBLIND}', 'run', '--cache-dir=cache', '--']
subprocess.run(run + ['true'])
lock = open(glob.glob('cache/*/lock')[0], 'w')
fcntl.lockf(lock, fcntl.LOCK_EX)
subprocess.run(['sh', '-c', 'cp /bin/echo . && echo >> echo'])
subprocess.run(run + ['./echo', 'hello'])"
    );
    let shown = Folder::new().native(&["python3", "-c", &script]).end();
    assert_eq!(shown.success(), "hello\n");
}

#[test]
fn entries_do_not_depend_on_the_number_of_cores() {
    let [one, all] = [&["--cores", "1"][..], &[]].map(|cores| {
        let folder = Folder::new();
        let options = [&OPTIONS, cores].concat();
        folder.shielded(&options, &["true"]).end().success();
        Vec::from_iter(
            entries(&folder)
                .iter()
                .map(|entry| fs::read(entry).unwrap()),
        )
    });
    assert!(one.len() == 3 && one == all);
}

/// The file that Linux runs for a shielded shell, which has started another.
fn image(folder: &Folder, wrapper: &str) -> String {
    let script = format!(
        "{wrapper} mkfifo in out
         {PAGEBLIND} run --cache-dir cache -- sh -c 'exec sh -c \"echo; read line\"' < in > out &
         exec 3> in; read line < out; readlink /proc/$!/exe; echo >&3; wait $!; rm in out"
    );
    let words = ["unshare", "--mount", "sh", "-ec", &script];
    let skipped = if wrapper.is_empty() { 2 } else { 0 };
    folder.native(&words[skipped..]).end().success()
}

#[test]
fn the_runtime_is_kept_too_and_never_run_damaged() {
    let folder = Folder::new();
    assert!(image(&folder, "").starts_with("/memfd:"));
    let kept = image(&folder, "");
    let kept = kept.trim_end();
    assert!(kept.ends_with("/runtime") && fs::read(kept).unwrap() == launcher::RUNTIME);

    let damage = "chmod u+w $0; touch -r $0 times; printf x | dd of=$0 bs=1 seek=9000 conv=notrunc
                  chmod u-w $0; touch -r times $0";
    folder.native(&["sh", "-ec", damage, kept]).end().success();
    assert!(image(&folder, "").starts_with("/memfd:"));
    assert_eq!(image(&folder, "").trim_end(), kept);
    assert!(fs::read(kept).unwrap() == launcher::RUNTIME);
}

#[test]
fn a_manifest_takes_no_runtime_from_it() {
    let folder = Folder::new();
    folder.init(&["--defence", "none"], &["true"]);
    folder.confined(&OPTIONS[..2], &[]).end().success();
    let kept = entries(&folder)[0].with_file_name("runtime");
    assert!(!kept.exists());
    folder.shielded(&OPTIONS[..2], &["true"]).end().success();
    assert!(kept.exists());
}

#[test]
#[cfg_attr(not(root), ignore = "needs root, to mount the cache")]
fn a_cache_that_cannot_execute_serves_all_the_same() {
    let folder = Folder::new();
    image(&folder, "");
    let mount = "mount --bind cache cache; mount -o remount,bind,noexec cache;";
    assert!(image(&folder, mount).starts_with("/memfd:"));
}

#[test]
fn a_changed_program_is_rewritten() {
    let folder = Folder::new();
    for program in ["true", "false"] {
        folder
            .native(&["cp", "-p", &format!("/usr/bin/{program}"), "program"])
            .end()
            .success();
        folder.compare(&OPTIONS, &["./program"]);
        assert!(folder.count("modules_rewritten") > 0);
    }
}

/// A store to a page that is dirty already leaves the file's times as they are, however old. So does
/// any store to a file in memory.
#[test]
fn so_is_one_that_changes_behind_its_times() {
    let script = format!(
        "import mmap, os, subprocess, time
files = [os.open('library', os.O_RDWR), os.memfd_create('library')]
os.write(files[1], open('library', 'rb').read())
memories = [mmap.mmap(file, 0) for file in files]
at = memories[0].find(b'\\xbf\\x2a\\0\\0\\0') + 1
for status, pause, runs in [(40, 0, 3), (41, 0, 2), (42, 3.1, 3), (43, 0, 1)]:
    for memory in memories: memory[at] = status
    time.sleep(pause)
    print({{subprocess.run(['{PAGEBLIND}', 'run', '--cache-dir=cache', '--', 'env',
        f'LD_PRELOAD=/proc/self/fd/{{file}}', 'true'], pass_fds=files).returncode
        for file in files * runs}}, end=' ')"
    );
    let folder = Folder::new();
    let source = "void _exit(int); __attribute__((constructor)) void first(void) { _exit(42); }";
    folder.write("library.c", source);
    let build = ["gcc", "-shared", "-fPIC", "-o", "library", "library.c"];
    folder.native(&build).end().success();
    let statuses = folder.native(&["python3", "-c", &script]).end().success();
    assert_eq!(statuses, "{40} {41} {42} {43} ");
}

#[test]
fn a_later_start_reads_no_code_where_times_can_be_believed() {
    let folder = Folder::new();
    let bytes_read = || {
        let words = [
            &["strace", "-o", "calls", "-e", "pread64", PAGEBLIND, "run"],
            &OPTIONS[..2],
            &["--", "true"],
        ];
        folder.native(&words.concat()).end().success();
        let calls = fs::read_to_string(folder.path("calls")).unwrap();
        let counts = calls
            .lines()
            .flat_map(|line| line.rsplit("= ").next()?.parse::<u64>().ok());
        counts.sum::<u64>()
    };
    let [_, _, read] = [(); 3].map(|()| bytes_read());
    let libc = "/lib/x86_64-linux-gnu/libc.so.6";
    let system = folder.native(&["stat", "-fc", "%T", libc]).end().success();
    let most = match system.trim_end() {
        "ext2/ext3" | "xfs" | "btrfs" => 16 << 10,
        _ => fs::metadata(libc).unwrap().len(),
    };
    assert!(read > 0 && read < most, "{read}");
}

#[test]
fn it_works_without_one() {
    let folder = Folder::new();
    let mut homeless = folder.shielded(&[], &["echo", "hello"]);
    assert_eq!(
        homeless
            .env_remove("HOME")
            .env_remove("XDG_CACHE_HOME")
            .end()
            .success(),
        "hello\n"
    );
    assert_eq!(homeless.env("HOME", "/dev/null").end().success(), "hello\n");
    folder.compare(&["--no-cache", "--stats", "stats"], &["echo", "hello"]);
    assert_eq!(folder.count("modules_cached"), 0);
    let cramped = "ulimit -f 8000; exec \"$0\" run --defence none --cache-dir cache -- echo hello";
    assert_eq!(
        folder
            .native(&["sh", "-c", cramped, PAGEBLIND])
            .end()
            .success(),
        "hello\n"
    );
}

#[test]
fn a_folder_that_others_can_write_is_refused() {
    let folder = Folder::new();
    run(&folder);
    fs::set_permissions(
        entries(&folder)[0].parent().unwrap(),
        Permissions::from_mode(0o777),
    )
    .unwrap();
    folder
        .shielded(&OPTIONS, &WORDS)
        .end()
        .assert_refused(125, "another user");
}

#[test]
fn only_a_terminal_shows_progress() {
    let folder = Folder::new();
    let on_terminal = |options: &str| {
        let command =
            format!("{PAGEBLIND} run --defence none --no-cache {options} -- openssl version");
        folder
            .native(&["script", "-qec", &command, "/dev/null"])
            .end()
            .success()
    };
    assert!(on_terminal("").contains("rewriting libcrypto"));
    assert!(!on_terminal("--quiet").contains("rewriting"));
    folder.compare(
        &["--defence", "none", "--no-cache"],
        &["openssl", "version"],
    );
}

#[test]
fn beyond_its_limit_the_entries_that_were_read_longest_ago_go() {
    let folder = Folder::new();
    let (modules, _) = run(&folder);
    let real = entries(&folder);
    let [_, newer] = [("older", 1), ("newer", 2)].map(|(name, seconds)| {
        let path = real[0].with_file_name(name);
        let file = fs::File::create(&path).unwrap();
        let time = std::time::UNIX_EPOCH + Duration::from_secs(seconds);
        file.set_len(3 << 30).unwrap();
        let times = fs::FileTimes::new().set_accessed(time).set_modified(time);
        file.set_times(times).unwrap();
        path
    });
    assert_eq!(run(&folder), (0, modules));
    assert_eq!(entries(&folder), [real, vec![newer]].concat());
}

#[test]
#[cfg_attr(not(root), ignore = "needs root, to mount a small disk")]
fn a_full_disk_gets_one_hint_a_run_and_no_cut_entry() {
    let folder = Folder::new();
    let run = format!("{PAGEBLIND} run --cache-dir small -- sh -c '/bin/echo 1; /bin/echo 2'");
    let script = format!(
        "mkdir small; mount -t tmpfs -o size=1M,mode=700 none small; {run}; {run}
         {PAGEBLIND} run --cache-dir roomy -- sh -c /bin/echo > /dev/null
         cd small; for entry in */*-[0-9]*; do cmp $entry ../roomy/$entry; done"
    );
    let ended = folder
        .native(&["unshare", "--mount", "sh", "-ec", &script])
        .end();
    assert_eq!(ended.success(), "1\n2\n1\n2\n");
    let lines = ended.steady_stderr();
    assert!(
        lines.len() == 2 && lines.iter().all(|line| line.contains("disk is full")),
        "{lines:?}"
    );
}
