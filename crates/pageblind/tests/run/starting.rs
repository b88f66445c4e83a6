//! How a program is found, and what it inherits.

use std::fs;

use crate::support::{Folder, Launch, PAGEBLIND, platform};

pub fn scripts_run_as_they_do_natively() {
    let folder = Folder::new();
    folder
        .write_executable("echoes", "#! \t/bin/echo  one  argument \nignored")
        .write_executable("nested", "#!./echoes");
    assert_eq!(
        folder.compare(&[], &["./nested", "last"]).success(),
        "one  argument ./echoes ./nested last\n"
    );
    folder.write_executable("by-env", "#!/usr/bin/env perl\nprint \"$0 @ARGV\"");
    assert_eq!(
        folder.compare(&[], &["./by-env", "a"]).success(),
        "./by-env a"
    );
    folder.write_executable("bare", "echo from the shell $1");
    assert_eq!(
        folder.shielded(&[], &["./bare", "b"]).end().success(),
        "from the shell b\n"
    );
}

pub fn path_lookup_passes_over_what_cannot_run() {
    let folder = Folder::new();
    fs::create_dir_all(folder.path("first/tool")).unwrap();
    fs::create_dir(folder.path("second")).unwrap();
    folder
        .write("second/tool", "not executable")
        .write_executable("tool", "#!/bin/sh\necho found");
    let with_path = |path: &str| folder.shielded(&[], &["tool"]).env("PATH", path).end();
    assert_eq!(
        with_path("/missing:first:second::/bin").success(),
        "found\n"
    );
    with_path("second:/missing:/usr/bin").assert_refused(126, "Permission denied");
}

/// `$0` is empty for the native run.
fn compare_in_shell(script: &str) -> String {
    let folder = Folder::new();
    let run = |prefix: &str| folder.native(&["sh", "-c", script, prefix]).end();
    let native = run("");
    let (platform, accelerator) = (platform::option(), platform::accelerator().concat());
    run(&format!("{PAGEBLIND} run {platform} {accelerator} --")).assert_like(&native, script);
    native.text()
}

pub fn arguments_and_environment_pass_untouched() {
    let shown = compare_in_shell(
        r#"env -i Z=1 A="$(printf '\377 \n=')" PAGEBLIND_LAUNCH=own $0 /usr/bin/env"#,
    );
    assert!(shown.starts_with("Z=1\nA="));
    assert_eq!(
        compare_in_shell(r#"$0 printf '[%s]' '' --quiet -- "a b""#),
        "[][--quiet][--][a b]"
    );
}

pub fn descriptors_and_signal_dispositions_pass_untouched() {
    assert_eq!(compare_in_shell("$0 cat <&-; echo $?"), "1\n");
    assert_eq!(
        compare_in_shell("echo seven | $0 cat /dev/fd/7 7<&0"),
        "seven\n"
    );
    compare_in_shell("($0 yes; echo $? >&2) | head -1");
    compare_in_shell("trap '' PIPE; ($0 yes; echo $? >&2) | head -1");
}

pub fn the_program_may_close_and_take_any_descriptor() {
    let script = "import os
os.closerange(3, 2**31 - 1)
for fd in range(3, 1020): os.dup2(0, fd)
os.closerange(3, 2**31 - 1)
import json
print(json.dumps(sum(bytearray(1 << 20))), os.open('/', os.O_RDONLY))";
    assert_eq!(
        Folder::new()
            .compare_under_each_defence(&["python3", "-c", script])
            .success(),
        "0 3\n"
    );
}

pub fn an_unknown_call_is_named_once() {
    let folder = Folder::new();
    let words = [
        "perl",
        "-e",
        "for (1..3) { syscall(425); syscall(101); print $! + 0; syscall(9999); ioctl(STDIN, 1, 0) }",
    ];
    let ended = folder.shielded(&[], &words).end();
    assert_eq!(ended.success(), "383838");
    assert!(
        matches!(ended.steady_stderr()[..], [a, b, c] if a.contains("ptrace") && b.contains("9999") && c.contains("ioctl 0x1 ")),
        "{}",
        ended.stderr
    );
    // No option silences the simulator.
    let notice = match platform::accelerator() {
        [] => "",
        _ => "pageblind: under QEMU, SEV-SNP is simulated and protects nothing\n",
    };
    assert_eq!(folder.shielded(&["--quiet"], &words).end().stderr, notice);
}

pub fn no_line_of_ours_goes_into_the_programs_own_file() {
    let folder = Folder::new();
    let script = "close STDERR; open my $file, '>', 'data'; print fileno $file; syscall(9999)";
    assert_eq!(
        folder
            .shielded(&[], &["perl", "-e", script])
            .end()
            .success(),
        "2"
    );
    assert_eq!(fs::read(folder.path("data")).unwrap(), b"");
}

pub fn stats_have_their_documented_fields() {
    let folder = Folder::new();
    folder.compare(
        &["--defence", "shuffle", "--stats", "stats"],
        &["sh", "-c", "cd /; exec seq 100000"],
    );
    for name in [
        "version",
        "instructions",
        "ticks",
        "rerandomizations",
        "page_ins",
        "system_calls",
    ] {
        assert!(folder.count(name) > 0, "{name}");
    }
    assert!(folder.count("alarms") <= folder.count("exits"));
}
