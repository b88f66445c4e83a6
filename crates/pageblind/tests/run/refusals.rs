//! Bad input gets one line and the status that `env` would give.

use std::fs;

use crate::support::{Folder, Launch, PAGEBLIND, forbid};

#[track_caller]
fn refused(contents: impl AsRef<[u8]>, status: i32, words: &str) {
    Folder::new()
        .write_executable("program", contents)
        .shielded(&[], &["./program"])
        .end()
        .assert_refused(status, words);
}

fn patched(offset: usize, bytes: &[u8]) -> Vec<u8> {
    let mut program = fs::read("/usr/bin/true").unwrap();
    program[offset..][..bytes.len()].copy_from_slice(bytes);
    program
}

#[test]
fn a_missing_program() {
    let folder = Folder::new();
    folder
        .shielded(&[], &["no-such-program"])
        .end()
        .assert_refused(127, "\"no-such-program\": not found in PATH");
    folder
        .shielded(&[], &["./two\nlines\x1b[31m"])
        .end()
        .assert_refused(127, "No such file");
    folder
        .shielded(&["--quiet"], &[""])
        .end()
        .assert_refused(127, "No such file");
    refused("#!/no/such/shell\n", 127, "interpreter \"/no/such/shell\"");
    refused("#!/bin/sh\r\n", 127, r#"interpreter "/bin/sh\r""#);
}

#[test]
fn a_file_that_is_no_program() {
    let folder = Folder::new();
    folder
        .write("plain", "echo no\n")
        .native(&["mkfifo", "-m", "755", "pipe"])
        .end()
        .success();
    folder
        .shielded(&[], &["./plain"])
        .end()
        .assert_refused(126, "Permission denied");
    folder
        .shielded(&[], &["/usr"])
        .end()
        .assert_refused(126, "directory");
    folder
        .shielded(&[], &["./pipe"])
        .end()
        .assert_refused(126, "not a regular file");
    refused(b"MZ\0\0", 126, "neither an ELF program nor a script");
    refused("#!\n", 126, "names no interpreter");
    refused("#!./program\n", 126, "too many scripts");
}

#[test]
fn a_truncated_or_foreign_elf() {
    let program = fs::read("/usr/bin/true").unwrap();
    for length in [4, 40, 63, 100, 2000, 20_000] {
        refused(&program[..length], 126, "truncated");
    }
    refused(patched(4, &[1]), 126, "32-bit");
    refused(patched(18, &[183]), 126, "ARM");
    refused(patched(18, &[243]), 126, "another kind of CPU");
    refused(patched(16, &[1]), 126, "not a program");
}

#[test]
fn no_damage_to_the_headers_makes_pageblind_fail() {
    let folder = Folder::new();
    for offset in (16..800).step_by(7) {
        let ended = folder
            .write_executable("program", patched(offset, &[0xff; 2]))
            .shielded(&["--defence", "none"], &["./program"])
            .end();
        assert_ne!(
            ended.status.code(),
            Some(125),
            "at {offset}: {}",
            ended.stderr
        );
    }
}

#[test]
fn a_bad_option() {
    let folder = Folder::new();
    for (options, words) in [
        (&["--defence", "shufle"][..], "'shuffle'"),
        (&["--residnet", "1M"], "--resident"),
        (&["--resident", "lots"], "expected a size"),
        (&["--resident", "4k"], "resident"),
        (&["--rerandomize-every", "0"], "rerandomize-every"),
        (&["--alarm-rate", "NaN"], "alarm-rate"),
        (&["--window", "4000000000"], "window"),
        (&["--exit-budget", "100k"], "two numbers"),
        (&["--strict", "--defence", "blur"], "strict needs"),
        (&["--stats", "no/such/folder"], "cannot write"),
        (&["--cache-dir", "/dev/null/cache"], "cannot keep a cache"),
    ] {
        folder
            .shielded(options, &["true"])
            .end()
            .assert_refused(125, words);
    }
    folder
        .shielded(&[], &[])
        .end()
        .assert_refused(125, "PROGRAM");
}

#[test]
fn a_host_without_a_needed_feature() {
    let folder = Folder::new();
    forbid(
        &mut folder.shielded(&["--no-cache"], &["true"]),
        libc::SYS_memfd_create,
    )
    .end()
    .assert_refused(125, "memfd");
    forbid(&mut folder.shielded(&[], &["true"]), libc::SYS_madvise)
        .end()
        .assert_refused(125, "Linux 5.18");
    let old_cpu = ["qemu-x86_64", "-cpu", "Nehalem", PAGEBLIND, "run", "true"];
    folder.native(&old_cpu).end().assert_refused(125, "AVX2");
}
