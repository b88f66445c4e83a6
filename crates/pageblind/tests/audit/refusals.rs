//! Bad input gets one line that names the cause, and status 2.

use std::fs;

use crate::support::Folder;

#[test]
fn each_mistake_is_named() {
    let folder = Folder::with_leaks();
    folder.write("a", "a");
    folder.write("copy", "a");
    folder.write("b", "b");
    fs::create_dir(folder.path("empty")).unwrap();
    let secrets = [
        ("", "at least two secrets, and got 0"),
        ("--secret a", "at least two secrets, and got 1"),
        ("--secret a --secret copy", "all 2 secrets are identical"),
        (
            "--secret a --secret absent",
            "cannot read the secret absent: No such file",
        ),
        ("--secret empty", "empty holds no files"),
        ("--secret a --secret /dev/zero", "more than 256 MiB"),
        ("--random-secrets 4", "--size"),
        (
            "--vary-random --secret a --secret b",
            "at most one --secret",
        ),
    ];
    let rest = [
        ("-- ./leaks fail", "with a: ./leaks failed (exit status: 7)"),
        ("-- ./leaks crash", "SIGABRT"),
        ("--timeout 0.2 -- ./leaks spin", "did not end within 200ms"),
        ("--timeout 0.2 -- cat fifo", "did not end within 200ms"),
        ("-- ./absent", "absent"),
        ("--any-status -- ./absent", "absent"),
        ("--defence magic -- ./leaks", "native, none, pin"),
        ("--defence shuffle --window 0 -- ./leaks", "window must be"),
        ("--tlb 3x8 -- ./leaks", "SETSxWAYS"),
        ("--runs 1 -- ./leaks", "from 2 to 64"),
        ("--baseline absent -- ./leaks", "--update-baseline makes it"),
        ("--baseline a -- ./leaks", "cannot read the baseline a"),
        ("--html absent/page -- ./leaks", "cannot write absent/page"),
    ];
    crate::support::succeed(folder.command("mkfifo").arg("fifo"));
    let secrets = secrets.map(|(words, cause)| (format!("{words} -- ./leaks"), cause));
    let rest = rest.map(|(words, cause)| (format!("--secret a --secret b {words}"), cause));
    for (words, cause) in secrets.into_iter().chain(rest) {
        let audited = folder.audit(&words).ends(2, cause);
        assert_eq!(audited.error.lines().count(), 1, "{}", audited.error);
        assert!(audited.json.is_null());
    }
    folder
        .audit("--secret a --secret b --any-status -- ./leaks fail")
        .ends(0, "No leak found");
}

#[test]
fn a_folder_gives_its_files() {
    let folder = Folder::with_leaks();
    fs::create_dir_all(folder.path("keys/nested")).unwrap();
    for (name, contents) in [("b", "2"), ("a", "1"), ("c", "1"), (".hidden", "3")] {
        folder.write(&format!("keys/{name}"), contents);
    }
    let audited = folder
        .audit("--secret keys -- ./leaks lookup")
        .ends(1, "left out: 1");
    assert_eq!(
        audited.json["secrets"],
        serde_json::json!(["keys/a", "keys/b"])
    );
}

#[test]
fn trace_fails_with_the_same_status() {
    for words in [
        "trace -- true",
        "trace -o trace -- false",
        "trace -o /dev/full -- true",
    ] {
        let output = Folder::new().pageblind(words).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{words}");
    }
}
