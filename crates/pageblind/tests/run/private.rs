//! Private files: in memory, and sealed.

use std::{fs, os::unix::process::ExitStatusExt, process::Command, thread::sleep, time::Duration};

use crate::support::{Folder, Launch, PAGEBLIND, fixture_path, platform};

const MEMORY: &[&str] = &["--private", "vault"];
const SEALED: &[&str] = &["--sealed", "vault", "--key-file", "key"];
const STORE: &str = "vault/sealed";

fn with_key() -> Folder {
    let folder = Folder::new();
    folder.write("key", [0xa5; 32]);
    folder
}

fn sealed(folder: &Folder, script: &str) -> Command {
    folder.shielded(SEALED, &["sh", "-c", script])
}

/// Runs `words` on a plain `vault`, on one in memory, and on a sealed one.
#[track_caller]
fn compare(defences: [&str; 2], words: &[&str]) {
    let plain = Folder::new();
    fs::create_dir(plain.path("vault")).unwrap();
    let native = plain.native(words).end();
    native.success();
    for (options, defence) in [MEMORY, SEALED].into_iter().zip(defences) {
        let (folder, options) = (with_key(), [options, &["--defence", defence]].concat());
        let ended = folder.shielded(&options, words).end();
        let (own, expected) = (ended.text(), native.text());
        let first = own.lines().zip(expected.lines()).find(|(a, b)| a != b);
        ended.assert_like(&native, &format!("{options:?} {first:?}"));
        assert_eq!(folder.path("vault").exists(), options.contains(&"--sealed"));
    }
}

#[test]
fn shells_and_their_children_share_private_files() {
    let script = "
        echo one > vault/a; echo two >> vault/a; cat vault/a; cat < vault/a
        { echo first; cat vault/a; echo last; } > vault/b; { read line; cat; } < vault/b
        seq 20000 > outside; cp outside vault/c; cp vault/c back; cmp outside back
        mkdir -p vault/d/e; cd vault/d; cp -p ../a e/; mv ../b .; ls -R ..; cat ../../vault/a
        for i in 1 2 3; do (seq 500 >> together) & done; wait; sort -n together | uniq -c | tail -1
        exec 3<> gone; rm gone; echo kept >&3; cat /dev/fd/3
        cat missing 2> errors; cat errors; cd ../..; rm -r vault/d; ls vault";
    compare(["full", "none"], &["sh", "-c", script]);
}

#[test]
fn sqlite_works_with_either_journal() {
    let script = "for mode in delete wal; do
        sqlite3 vault/$mode.db \"pragma journal_mode = $mode;
            create table t as select value, printf('%200d', value) from generate_series(1, 3000);
            begin; delete from t where value % 2; rollback; update t set value = value + 1\"
        sqlite3 vault/$mode.db 'pragma mmap_size = 1000000; select sum(value) from t;
            vacuum; pragma integrity_check'
    done
    for i in 1 2 3; do
        sqlite3 -cmd '.timeout 600000' vault/delete.db 'update t set value = value + 1' &
    done; wait
    sqlite3 vault/delete.db 'select sum(value) from t'; ls vault";
    compare(["none", "full"], &["sh", "-c", script]);
}

#[test]
fn python_finds_what_it_would_natively() {
    let script = fixture_path("files.py");
    compare(
        ["none", "pin"],
        &["python3", script.to_str().unwrap(), "vault"],
    );
}

#[test]
fn what_is_not_supported_is_refused() {
    let script = "
import mmap, os, socket
def show(action):
    try: action()
    except OSError as error: print(os.strerror(error.errno), flush=True)
fd = os.open('vault/a', os.O_RDWR | os.O_CREAT, 0o777)
os.write(fd, b'#!/bin/sh')
show(lambda: os.symlink('a', 'vault/b'))
show(lambda: os.mkfifo('vault/b'))
show(lambda: os.rename('vault/a', 'outside'))
show(lambda: os.execv('vault/a', ['a']))
show(lambda: socket.send_fds(socket.socketpair()[0], [b'x'], [fd]))
show(lambda: socket.socket(socket.AF_UNIX).bind('vault/b'))
shared = mmap.mmap(fd, 0)
if os.fork() == 0:
    show(lambda: os.pread(fd, 1, 0))
    show(lambda: mmap.mmap(fd, 0))
    shared[0]
print(os.WTERMSIG(os.wait()[1]))";
    let options = [MEMORY, &["--defence", "none"]].concat();
    let ended = Folder::new()
        .shielded(&options, &["python3", "-c", script])
        .end();
    let expected = [
        "Operation not permitted",
        "Operation not permitted",
        "Invalid cross-device link",
        "Permission denied",
        "Operation not supported",
        "Operation not supported",
        "Device or resource busy",
        "Device or resource busy",
        "11",
    ];
    assert_eq!(Vec::from_iter(ended.success().lines()), expected);
}

#[test]
fn the_host_sees_no_name_and_no_contents() {
    let folder = with_key();
    // The words are put together inside, since the host does see arguments.
    let script = "w=ZEB; cd vault; echo ${w}RA > ${w}RA; echo ${w}RA/../../* > listing
        (read word < ${w}RA; echo $word > copy; exec cat copy > again); read word < again; echo ${#word}";
    let strace = ["strace", "-f", "-s", "100000", "-o", "calls", PAGEBLIND];
    for options in [MEMORY, SEALED] {
        let words = [
            &strace[..],
            &["run", "--defence", "none"],
            options,
            &["sh", "-c", script],
        ];
        assert_eq!(folder.native(&words.concat()).end().success(), "5\n");
        let calls = fs::read_to_string(folder.path("calls")).unwrap();
        assert!(calls.contains("pageblind sealed") && !calls.contains("ZEBRA"));
    }
}

#[test]
fn a_host_that_fails_a_redirection_is_not_sent_the_output() {
    let script = "exec > vault/out; true > /dev/null; echo secret";
    let strace = [
        "strace",
        "-o",
        "calls",
        "-e",
        "inject=dup2:error=EIO:when=3",
    ];
    let words = [
        &strace[..],
        &[PAGEBLIND, "run"],
        MEMORY,
        &["sh", "-c", script],
    ];
    let ended = Folder::new().native(&words.concat()).end();
    ended.assert_refused(122, "an error that the call cannot give");
}

#[test]
fn a_sealed_folder_opens_only_whole_and_with_its_key() {
    let folder = with_key();
    sealed(&folder, "echo kept > vault/a; sync vault/a")
        .end()
        .success();
    let (store, read) = (fs::read(folder.path(STORE)).unwrap(), || {
        sealed(&folder, "cat vault/a").end()
    });
    folder.write("key", format!("{}\r\n", "A5".repeat(32)));
    assert_eq!(read().success(), "kept\n");

    let mut changed = store.clone();
    *changed.last_mut().unwrap() ^= 1;
    for damaged in [&changed[..], &store[..store.len() - 256]] {
        folder.write(STORE, damaged);
        read().assert_refused(125, "changed or cut off");
    }
    folder.write(STORE, store).write("key", [0xa6; 32]);
    read().assert_refused(125, "the key is wrong");
    folder.write("key", "a password of thirty-two letters");
    read().assert_refused(125, "32 random bytes");
    folder.write("key", [0xa5; 32]).write("vault/plain", "");
    read().assert_refused(125, "not sealed");
}

#[test]
fn a_link_on_the_host_does_not_lead_plain_text_into_a_sealed_folder() {
    let folder = with_key();
    std::os::unix::fs::symlink("vault", folder.path("link")).unwrap();
    let script = "echo a > link/a; cd link; echo b > b; echo * /proc/self/fd/9??";
    let ended = sealed(&folder, script).end();
    assert_eq!(ended.success(), "b /proc/self/fd/9??\n");
    assert!(
        ended.stderr.contains("use its own path"),
        "{}",
        ended.stderr
    );
    assert_eq!(fs::read_dir(folder.path("vault")).unwrap().count(), 1);
}

#[test]
fn a_sealed_folder_serves_one_run_at_a_time() {
    let folder = with_key();
    let mut first = sealed(&folder, "echo open; exec sleep 1000").start();
    first.wait_for_output("open");
    sealed(&folder, ":")
        .end()
        .assert_refused(125, "another run is using it");
}

#[test]
fn a_kill_at_200_random_points_loses_nothing_synced() {
    let folder = with_key();
    folder.compile("ledger.c", &[]);
    let options = [SEALED, &["--defence", "none"]].concat();
    let (mut synced, mut chance) = (0, 1_u64);
    let mut follow = |output: String| {
        for (word, step) in output.lines().filter_map(|line| line.split_once(' ')) {
            let step: u64 = step.parse().unwrap();
            assert!(
                step == synced + 1 || step == synced && word == "found",
                "{synced} {output}"
            );
            synced = step;
        }
        synced
    };
    for round in 0..200 {
        let mut running = folder.shielded(&options, &["./ledger", "vault"]).start();
        // The others die while they start, or replay the journal.
        if round % 8 != 7 {
            running.wait_for_output("found");
        }
        chance = chance.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        sleep(Duration::from_micros((chance >> 33) % 10_000));
        running.signal(libc::SIGKILL);
        let ended = running.end();
        assert_eq!(
            ended.status.signal(),
            Some(libc::SIGKILL),
            "{}",
            ended.stderr
        );
        follow(ended.text());
    }
    // A kill within a shortening leaves a hole before the records, until the next. So many steps
    // bring one about.
    let mut running = folder.shielded(&options, &["./ledger", "vault"]).start();
    running.wait_until("a shortening", |running| {
        String::from_utf8_lossy(&running.stdout())
            .matches("synced")
            .count()
            > 12
    });
    running.signal(libc::SIGKILL);
    follow(running.end().text());
    let steps = follow(
        folder
            .shielded(&options, &["./ledger", "vault", "only"])
            .end()
            .success(),
    );
    let size = fs::metadata(folder.path(STORE)).unwrap().len();
    println!("{steps} steps of 512 KiB, and a store of {size} bytes");
    assert!(
        steps > 20 && size < 8 << 20,
        "the journal was never shortened"
    );
}

#[test]
fn a_store_of_version_1_opens_whole_and_takes_changes() {
    let folder = with_key();
    fs::create_dir(folder.path("vault")).unwrap();
    fs::copy(fixture_path("version-1/vault/sealed"), folder.path(STORE)).unwrap();
    let script = "cd vault; seq 2000 | cmp - c; stat -c '%n %h' b d/a; stat -c %a c; cat d/a; ls
        echo three >> b; head -c 2M /dev/zero > large; rm large";
    let expected = "b 2\nd/a 2\n640\none\ntwo\nb\nc\nd\n";
    assert_eq!(sealed(&folder, script).end().success(), expected);
    let again = sealed(&folder, script).end().success();
    assert_eq!(again, expected.replace("two", "two\nthree"));
}

#[test]
fn a_store_of_version_2_opens_under_a_mark_of_version_1() {
    let folder = with_key();
    let path = folder.path(".").canonicalize().unwrap().join("vault");
    let name = trust::sealing::mark::name(&[0xa5; 32], path.to_str().unwrap());
    fs::create_dir(folder.path("key.marks")).unwrap();
    let mark = folder.path("key.marks").join(hex::encode(name));
    fs::copy(fixture_path("version-1/mark"), mark).unwrap();
    let read = || sealed(&folder, "(seq 2000; echo more) | cmp - vault/d/a; ls vault").end();
    read().assert_refused(125, "rolled back, deleted or replaced");
    fs::copy(fixture_path("version-2/vault/sealed"), folder.path(STORE)).unwrap();
    assert_eq!(read().success(), "d\n");
}

#[test]
fn a_rollback_or_a_deletion_is_refused_until_the_owner_accepts_it() {
    let folder = with_key();
    let append = |options: &[&str], script: &str| {
        let script = format!("{script} echo -n x >> vault/a; exec cat vault/a");
        let options = [SEALED, &["--defence", "none"], options].concat();
        folder.shielded(&options, &["sh", "-c", &script]).end()
    };
    let store = || fs::read(folder.path(STORE)).unwrap();
    let refuse = || append(&[], "").assert_refused(125, "rolled back, deleted or replaced");
    assert_eq!(append(&[], "").success(), "x");
    let first = store();
    assert_eq!(append(&[], "").success(), "xx");
    let second = store();
    folder.write(STORE, &first);
    refuse();
    folder.write(STORE, &second);
    let shortening = "head -c 2M /dev/zero > vault/b; rm vault/b;";
    assert_eq!(append(&[], shortening).success(), "xxx");
    folder.write(STORE, &second);
    refuse();
    fs::remove_dir_all(folder.path("vault")).unwrap();
    refuse();
    folder.write(STORE, &first);
    assert_eq!(append(&["--accept-rollback"], "").success(), "xx");
    assert_eq!(append(&[], "").success(), "xxx");

    // The key's other folders, and other keys, have marks of their own.
    let options = ["--sealed", "other/vault", "--key-file", "key"];
    fs::create_dir(folder.path("other")).unwrap();
    folder.shielded(&options, &["true"]).end().success();
    fs::remove_dir_all(folder.path("vault")).unwrap();
    folder.write("key", [0xa6; 32]);
    assert_eq!(append(&[], "").success(), "x");
    assert_eq!(fs::read_dir(folder.path("key.marks")).unwrap().count(), 3);
}

/// Runs `script` with a disk of 8 MiB at `disk`. In it, `run` has `disk/v` sealed.
fn on_small_disk(script: &str) -> String {
    let script = format!(
        "run() {{ {PAGEBLIND} run {} -q --defence none --sealed disk/v --key-file key -- \"$@\"; }}
        used() {{ df --output=used disk | tail -n 1; }}
        {script}",
        platform::option()
    );
    let setup = "mkdir disk; mount -t tmpfs -o size=8m none disk";
    (with_key()
        .in_namespace(setup, &["bash", "-ec", &script])
        .end())
    .success()
}

#[test]
fn deleting_works_on_a_full_disk_and_gives_the_room_back() {
    // What is kept takes most of the disk, so there is no room for a second copy.
    let script = "
        head -c 5M /dev/urandom > keep
        run cp keep disk/v/keep
        run sh -c 'head -c 9M /dev/zero > disk/v/big' 2> /dev/null || echo full
        run sh -c 'for i in $(seq 999); do echo hi > disk/v/x || break; done' 2> /dev/null
        cat /dev/zero > disk/rest 2> /dev/null || true
        run rm disk/v/big
        rm disk/rest; test $(used) -lt 6000
        for i in 1 2 3; do run dd if=keep of=disk/v/keep bs=1M conv=notrunc status=none; done
        run python3 -c 'import os
os.mkdir(\"disk/v/d\")
try:
    for i in range(99999): open(f\"disk/v/d/{i}\", \"xb\", 0).write(bytes(700))
except OSError: print(i > 500)'
        cat /dev/zero > disk/rest 2> /dev/null || true
        run rm -r disk/v/d
        run cmp keep disk/v/keep
        run rm disk/v/keep
        rm disk/rest; test $(used) -lt 200
        umount disk; mount -t tmpfs none disk; run ls disk/v";
    assert_eq!(on_small_disk(script), "full\nTrue\n");
}

#[test]
fn a_kill_while_room_is_made_in_place_loses_nothing() {
    let script = format!(
        "head -c 5M /dev/urandom > keep
        run sh -c 'mkdir disk/v/d; cp keep disk/v/d/a; mv disk/v/d/a disk/v/keep; echo x > disk/v/d/b'
        for when in 3 4 5 6 7 8 10 12 15 20; do for call in fallocate fdatasync; do
            run sh -c 'head -c 1500K /dev/zero > disk/v/big'
            strace -o calls -e inject=$call:signal=KILL:when=$when {PAGEBLIND} run -q \
                --defence none --sealed disk/v --key-file key -- rm disk/v/big || echo killed
            run sh -c 'cmp keep disk/v/keep && cat disk/v/d/* && rm -f disk/v/big'
        done; done 2> /dev/null"
    );
    assert_eq!(on_small_disk(&script), "killed\nx\n".repeat(20));
}

#[test]
fn on_kernel() {
    platform::use_kernel();
    what_is_not_supported_is_refused();
    python_finds_what_it_would_natively();
    shells_and_their_children_share_private_files();
    sqlite_works_with_either_journal();
    a_rollback_or_a_deletion_is_refused_until_the_owner_accepts_it();
    deleting_works_on_a_full_disk_and_gives_the_room_back();
}
