//! A crash is the same as natively, but leaves no core file.

use std::os::unix::process::ExitStatusExt;

use crate::support::{DEFENCES, Folder, Launch, PAGEBLIND, platform};

pub fn each_crash_has_its_native_signal_and_no_core() {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV, SIGTRAP};
    let folder = Folder::new();
    folder.compile("crash.c", &[]);
    let segfaults = [
        "null",
        "constant",
        "text",
        "call-null",
        "call-data",
        "call-wild",
        "privileged",
        "overflow",
    ];
    let others = [
        ("divide", SIGFPE),
        ("illegal", SIGILL),
        ("breakpoint", SIGTRAP),
        ("abort", SIGABRT),
        ("quit", SIGQUIT),
        ("past-end", SIGBUS),
    ];
    for (how, signal) in segfaults
        .map(|how| (how, SIGSEGV))
        .into_iter()
        .chain(others)
    {
        let native = folder
            .native(&["sh", "-c", "ulimit -c 0; exec ./crash $0", how])
            .end();
        assert_eq!(native.status.signal(), Some(signal), "{how}");
        for defence in if platform::is_kernel() {
            &["none", "full"]
        } else {
            &DEFENCES[..]
        } {
            let script = "ulimit -c $(ulimit -H -c); exec \"$0\" run $3 --defence $1 -- ./crash $2";
            let shielded = folder
                .native(&[
                    "sh",
                    "-c",
                    script,
                    PAGEBLIND,
                    defence,
                    how,
                    &[platform::option(), &platform::accelerator().concat()].join(" "),
                ])
                .end();
            shielded.assert_like(&native, &format!("{how} under {defence}"));
            assert!(!shielded.status.core_dumped(), "{how} under {defence}");
        }
    }
}

pub fn a_crash_still_writes_stats() {
    let folder = Folder::new();
    folder
        .compile("crash.c", &[])
        .shielded(&["--stats", "stats"], &["./crash", "null"])
        .end();
    assert!(folder.count("instructions") > 0);
}
