//! `init`, `measure` and `run --manifest`.

use std::{
    fs::{self, File},
    io::Write,
    net::{TcpListener, UdpSocket},
    process::Command,
};

use crate::support::{Ended, Folder, Launch, PAGEBLIND, platform, vm};

const LIBRARY: &str = "/usr/lib/x86_64-linux-gnu/libutil.so.1";
const MANIFEST: &str = "pageblind.toml";

impl Folder {
    #[track_caller]
    pub fn init(&self, options: &[&str], words: &[&str]) -> Ended {
        let command = [&[PAGEBLIND, "init", "--force"], options, &["--"], words].concat();
        let ended = self.native(&command).end();
        ended.success();
        ended
    }

    pub fn confined(&self, options: &[&str], words: &[&str]) -> Command {
        self.shielded(&[&["--manifest", MANIFEST], options].concat(), words)
    }

    pub fn manifest(&self) -> String {
        fs::read_to_string(self.path(MANIFEST)).unwrap()
    }

    #[track_caller]
    pub fn amend(&self, old: &str, new: &str) -> &Self {
        assert!(self.manifest().contains(old), "{old}: {}", self.manifest());
        self.write(MANIFEST, self.manifest().replacen(old, new, 1))
    }

    fn measure(&self) -> String {
        self.native(&[PAGEBLIND, "measure"]).end().success()
    }

    /// A manifest for `confined.c` that allows what `trial` does, and takes further attempts.
    fn confine(&self, options: &[&str], trial: &[&str]) {
        self.compile("confined.c", &["-ldl"]);
        self.init(options, &[&["./confined"], trial].concat());
        let manifest = self.manifest();
        let (start, end) = (manifest.find("arguments = "), manifest.find("# Where"));
        self.amend(&manifest[start.unwrap()..end.unwrap()], "")
            .amend("host_arguments = false", "host_arguments = true");
    }

    #[track_caller]
    fn attempt(&self, attempts: &[(&str, &str)]) {
        let words = Vec::from_iter(attempts.iter().map(|(attempt, _)| *attempt));
        let output = self.confined(&[], &words).end().success();
        assert_eq!(
            Vec::from_iter(words.into_iter().zip(output.lines())),
            attempts
        );
    }
}

#[test]
fn programs_run_under_the_manifests_of_their_trial_runs() {
    let folder = Folder::new();
    folder
        .write(
            "stdin",
            "create table if not exists t as select 6 * 7; select * from t;",
        )
        .write("words", "pear\napple\n")
        .write_executable(
            "script",
            "#!/bin/sh\nsort words | tr a-z A-Z > out; cat < out; echo ${0##*/}",
        );
    let python = "import hashlib, json; print(json.dumps(hashlib.md5(b'').hexdigest()))";
    let cases: [(&str, &[&str]); 3] = [
        ("full", &["sqlite3", "test.db"]),
        ("pin", &["./script"]),
        ("none", &["python3", "-c", python]),
    ];
    for (defence, words) in cases {
        let trial = folder.init(&["--defence", defence], words);
        let native = folder.native(words).end();
        assert_eq!(trial.text(), native.success());
        folder
            .confined(&[], &[])
            .end()
            .assert_like(&native, defence);
    }
    assert!(
        folder.manifest().contains("_hashlib"),
        "what dlopen loads is pinned"
    );
}

#[test]
fn the_manifest_alone_decides_how_the_program_starts() {
    let folder = Folder::new();
    let script = ["sh", "-c", "echo $0 $A $B $HOME; pwd"];
    let trial = folder.init(&["--env", "A=own"], &script).text();
    assert!(trial.starts_with("sh own\n/"), "{trial}");
    let path = folder.path(MANIFEST);
    let mut elsewhere = folder.shielded(&["--manifest", path.to_str().unwrap()], &[]);
    elsewhere.current_dir("/").env("A", "x").env("B", "y");
    assert_eq!(elsewhere.end().success(), trial);
    folder.amend("host_environment = []", "host_environment = ['B']");
    assert!(elsewhere.end().success().starts_with("sh own y\n"));

    let refused = |options, words, why| {
        folder
            .confined(options, words)
            .end()
            .assert_refused(125, why)
    };
    refused(&[], &["more"], "no more arguments");
    refused(&["--stats", "stats"], &[], "no stats");
    refused(&["--hot", "1"], &[], "cannot be used with");
    refused(&["--insecure-seed", "1"], &[], "cannot be used with");
    let again = folder.native(&[PAGEBLIND, "init", "--", "true"]).end();
    again.assert_refused(125, "--force");
    let entry = [
        PAGEBLIND, "init", "--force", "--entry", "getpidd", "--", "true",
    ];
    folder
        .native(&entry)
        .end()
        .assert_refused(125, "did you mean `getpid`");
    folder.amend("[host]", "[hots]");
    refused(&[], &[], "did you mean `host`");
}

#[test]
fn the_measurement_follows_the_meaning_and_not_the_spelling() {
    let folder = Folder::new();
    folder.init(&["--resident", "32M"], &["true"]);
    let first = folder.measure();
    assert_eq!(first.trim().len(), 64);
    folder.init(&["--resident", "32M", "--no-cache"], &["true"]);
    assert_eq!(folder.measure(), first);
    folder.amend("resident = 33554432", "resident = '32 MiB' # a remark");
    folder.write(
        MANIFEST,
        format!("\u{feff}{}", folder.manifest().replace('\n', "\r\n")),
    );
    assert_eq!(folder.measure(), first);
    folder.confined(&[], &[]).end().success();
    assert_ne!(
        folder.amend("listen = []", "listen = [80]").measure(),
        first
    );
}

#[test]
fn code_that_is_changed_or_not_listed_does_not_load() {
    let folder = Folder::new();
    let library = fs::read(LIBRARY).unwrap();
    fs::create_dir(folder.path("more")).unwrap();
    folder
        .write("listed.so", &library)
        .write_executable("more/other.so", &library);
    folder.confine(
        &["--input", "more/other.so"],
        &[
            "dlopen ./listed.so",
            "exec /usr/bin/true",
            "read more/other.so",
        ],
    );
    let always = [
        ("dlopen ./listed.so", "ok"),
        ("dlopen more/other.so", "ENOEXEC"),
        ("exec /usr/bin/true", "ok"),
        ("exec /usr/bin/false", "ENOENT"),
        ("exec more/other.so", "EACCES"),
        ("exec /proc/self/exe", "ok"),
        ("read more/other.so", "ok"),
        ("map-code", "EACCES"),
        ("map-memfd", "EACCES"),
    ];
    let generated = |result| ["jit", "protect-data", "protect-text"].map(|own| (own, result));
    folder.attempt(&[&always[..], &generated("EACCES")].concat());
    folder.amend("generated_code = false", "generated_code = true");
    folder.attempt(&[&always[..], &generated("ok")].concat());

    folder.write("listed.so", [&library[..], b"!"].concat());
    let changed = folder.confined(&[], &["dlopen ./listed.so"]).end();
    changed.assert_refused(126, "listed.so\" has changed");
    let program = fs::read(folder.path("confined")).unwrap();
    folder.write_executable("confined", [&program[..], b"!"].concat());
    folder
        .confined(&[], &[])
        .end()
        .assert_refused(126, "confined\" has changed");
}

#[test]
fn a_pinned_file_that_changes_after_its_check_is_not_seen_to() {
    for defence in ["none", "full"] {
        let folder = Folder::new();
        folder.write("settings", "first").write("gate", "!");
        let options = ["--defence", defence, "--input", "gate"];
        folder.confine(&options, &["read settings", "wait gate"]);
        fs::remove_file(folder.path("gate")).unwrap();
        folder.native(&["mkfifo", "gate"]).end().success();
        let words = [
            "read settings",
            "wait gate",
            "show",
            "show-mapped",
            "write settings",
        ];
        let mut running = folder.confined(&[], &words).start();
        running.wait_for_output("waiting");
        folder.write("settings", "other");
        File::create(folder.path("gate"))
            .unwrap()
            .write_all(b"!")
            .unwrap();
        let output = running.end().success();
        assert_eq!(output, "ok\nwaiting\nok\nfirst ok\nfirst ok\nEACCES\n");
    }
}

#[test]
fn the_cache_is_believed_only_where_it_is_pinned() {
    let folder = Folder::new();
    folder.init(&["--defence", "none"], &["true"]);
    folder.amend("stats = false", "stats = true");
    let rewritten = || {
        let ended = folder.confined(&["--stats", "stats"], &[]).end();
        ended.success();
        (folder.count("modules_rewritten"), ended.stderr)
    };
    assert_eq!(rewritten(), (0, String::new()));
    // Now the cache holds a sound entry, but not the one that the manifest pins.
    let manifest = folder.manifest();
    let pin = manifest
        .lines()
        .find(|line| line.contains("true\".rewritten"))
        .unwrap();
    folder.amend(pin.rsplit('"').nth(1).unwrap(), &"0".repeat(64));
    let (count, stderr) = rewritten();
    assert!(
        count == 1 && stderr.contains("rewrites it again"),
        "{count} {stderr}"
    );
}

#[test]
fn only_listed_paths_can_be_named() {
    let folder = Folder::new();
    ["in", "out"]
        .iter()
        .for_each(|name| fs::create_dir(folder.path(name)).unwrap());
    folder
        .write("in/file", "")
        .write("secret", "")
        .write("inside", "");
    std::os::unix::fs::symlink(".", folder.path("in/here")).unwrap();
    folder.confine(&[], &[]);
    let manifest = folder.manifest();
    let (start, end) = (manifest.find("\nread = "), manifest.find("\n# TCP"));
    let lists = "\nread = ['in', '/proc']\nwrite = ['out', '/dev']";
    folder.amend(&manifest[start.unwrap()..end.unwrap()], lists);
    let absolute = |verb, name| format!("{verb} {}", folder.path(name).display());
    folder.attempt(&[
        ("read in/file", "ok"),
        ("reopen", "EACCES"),
        ("fchmod", "EACCES"),
        ("write in/file", "EACCES"),
        ("read secret", "ENOENT"),
        ("stat secret", "ENOENT"),
        ("read inside", "ENOENT"),
        ("read in/../secret", "ENOENT"),
        ("read in/here/../secret", "ENOENT"),
        ("read out/.././/in/file", "ok"),
        ("stat .", "ok"),
        ("read .", "EACCES"),
        ("read in", "ok"),
        ("read-at file", "ok"),
        ("read-at ../secret", "ENOENT"),
        ("reopen /new", "EACCES"),
        ("read /proc/self/status", "ok"),
        ("read /proc/self/cwd/secret", "EACCES"),
        ("read /proc/self/mem", "EACCES"),
        (
            &format!("read /proc/self/root{}", folder.path("secret").display()),
            "EACCES",
        ),
        ("read /proc/self", "ok"),
        ("read-at cwd/secret", "EACCES"),
        ("write out/new", "ok"),
        ("reopen", "ok"),
        ("move in/file", "EACCES"),
        ("move out/new", "ok"),
        ("link in/file", "EACCES"),
        ("symlink ../secret", "EPERM"),
        ("symlink /dev", "EPERM"),
        (&absolute("symlink", "in/file"), "EPERM"),
        (&absolute("symlink", "out/moved"), "ok"),
        ("cd in", "ok"),
        ("read file", "ok"),
        ("write ../escaped", "EACCES"),
    ]);
    let shown = folder
        .confined(&["--show-refusals"], &["read secret"])
        .end();
    assert!(shown.stderr.contains("/secret\""), "{}", shown.stderr);
}

#[test]
fn only_listed_ports_can_be_used() {
    let folder = Folder::new();
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let on =
        |verb, index: usize| format!("{verb} {}", listeners[index].local_addr().unwrap().port());
    folder.confine(&[], &[&on("connect", 0), &on("bind", 1)]);
    folder.attempt(&[
        (&on("connect", 0), "ok"),
        (&on("connect", 1), "EACCES"),
        (&on("send", 1), "EACCES"),
        (&on("send-many", 1), "EACCES"),
        (&on("bind", 1), "EADDRINUSE"),
        (&on("bind", 0), "EACCES"),
        ("bind 0", "EACCES"),
        ("listen", "EACCES"),
        ("raw", "EPROTONOSUPPORT"),
        // Linux would say EOPNOTSUPP.
        ("pair", "EAFNOSUPPORT"),
    ]);
}

#[test]
fn no_other_call_gets_round_the_rules() {
    let folder = Folder::new();
    folder.write("pinned", "as it was").write("secret", "");
    folder.confine(&["--private", "/no/such"], &["read pinned"]);
    folder.attempt(&[
        ("read pinned", "ok"),
        ("show-later", "as it was ok"),
        ("write-later other", "EBADF"),
        ("write /no/such/file", "ok"),
        // Linux has only a stand-in for the file.
        ("write-later private", "ok"),
        ("vmsplice", "EBADF"),
        ("read /no/such/file", "ok"),
        ("show", "private ok"),
        ("show-later", "private ok"),
        ("attribute secret", "EACCES"),
        ("handle secret", "EOPNOTSUPP"),
        ("tree secret", "EPERM"),
        ("unshare", "EPERM"),
        ("clone-user", "EPERM"),
        ("clone-folder", "EPERM"),
        ("landlock", "EOPNOTSUPP"),
        ("segment own", "ok"),
        ("segment x", "EACCES"),
        ("segment foreign", "EACCES"),
        ("semaphores own", "ok"),
        ("semaphores foreign", "EACCES"),
        ("filter", "ok"),
        ("read pinned", "EXDEV"),
    ]);
}

#[test]
#[cfg_attr(not(landlock_scopes), ignore = "needs Landlock")]
fn landlock_takes_more_away() {
    let folder = Folder::new();
    folder.confine(&[], &["write file", "landlock"]);
    folder.attempt(&[
        ("write file", "ok"),
        ("landlock", "ok"),
        ("write file", "EACCES"),
    ]);
}

#[test]
fn on_the_kernel_the_host_never_sees_what_was_refused() {
    let (folder, listener) = (Folder::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    folder.confine(&[], &[]);
    let attempt = format!("send-and-wait {}", listener.local_addr().unwrap().port());
    let (_running, vm) = vm::start(&folder, "", &["--manifest", MANIFEST], &[&attempt]);
    // The line is so long that later calls leave its end alone.
    assert!(vm.shows(b"waiting"));
    assert!(!vm.shows(&[b'Z'; 64]));
}

#[test]
fn a_manifest_can_have_private_folders() {
    let folder = Folder::new();
    folder.write("key", [0xa5; 32]);
    let script = "echo x > /no/such/a; cat /no/such/a >> vault/b; cat vault/b";
    folder.init(
        &["--private", "/no/such", "--sealed", "vault"],
        &["sh", "-c", script],
    );
    folder
        .confined(&[], &[])
        .end()
        .assert_refused(125, "needs a key");
    for expected in ["x\n", "x\nx\n"] {
        assert_eq!(
            folder.confined(&["--key-file", "key"], &[]).end().success(),
            expected
        );
    }
}

#[test]
fn on_kernel() {
    platform::use_kernel();
    a_manifest_can_have_private_folders();
    no_other_call_gets_round_the_rules();
}

#[test]
fn more_on_kernel() {
    platform::use_kernel();
    code_that_is_changed_or_not_listed_does_not_load();
    a_pinned_file_that_changes_after_its_check_is_not_seen_to();
    only_listed_paths_can_be_named();
    only_listed_ports_can_be_used();
}
