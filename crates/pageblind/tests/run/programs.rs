//! Debian's own programs give what they give natively, however they are defended.

use std::{path::Path, process::Command};

use crate::support::{Ended, Folder, Launch, data, fixture_path, forbid, is_thorough, platform};

const CRAMPED: [&str; 3] = ["--quiet", "--resident", "1MiB"];
const EVICTING: [&str; 4] = ["--rerandomize", "evict", "--rerandomize-every", "100000"];
/// These start with so many pages that a cramped run takes up to a minute.
const LARGE: [&str; 5] = ["xz", "sqlite3", "openssl", "perl", "python3"];

/// `prepare` fills the folder, with inputs of about the size that it is given.
fn check(words: &[&str], prepare: impl Fn(&Folder, usize)) {
    let folder = Folder::new();
    prepare(&folder, 400_000);
    if platform::is_kernel() {
        return check_briefly(&folder, words, prepare);
    }
    assert!(
        !folder
            .compare_under_each_defence(words)
            .success()
            .is_empty()
    );

    prepare(&folder, 8_000);
    let native = folder.native(words).end();
    for defence in ["shuffle", "full"] {
        let shielded = |options: &[&str]| {
            folder.shielded(
                &[options, &["--defence", defence, "--stats", "stats"]].concat(),
                words,
            )
        };
        let uses_oram = is_thorough() || !LARGE.contains(&words[0]);
        for options in [&CRAMPED[..], &EVICTING].into_iter().filter(|_| uses_oram) {
            shielded(options)
                .end()
                .assert_like(&native, &format!("{defence} {options:?}"));
            assert!(folder.count("oram_reads") > 0, "{defence} {options:?}");
        }
        // Without userfaultfd, as in most containers, frames are mapped another way.
        forbid(&mut shielded(&[]), libc::SYS_userfaultfd)
            .end()
            .assert_like(&native, "without userfaultfd");
    }
}

/// An emulator translates all moved code again, so only the default defence gets the large inputs.
fn check_briefly(folder: &Folder, words: &[&str], prepare: impl Fn(&Folder, usize)) {
    assert!(!folder.compare(&[], words).success().is_empty());
    if is_thorough() || !LARGE.contains(&words[0]) {
        prepare(folder, 8_000);
        for defence in ["none", "shuffle"] {
            folder.compare(&["--defence", defence], words);
        }
    }
}

fn text(folder: &Folder, size: usize) {
    folder.write("stdin", data::text(size));
}

fn packed(packer: &str) -> impl Fn(&Folder, usize) {
    move |folder, size| {
        text(folder, size);
        folder.write("stdin", folder.native(&[packer]).end().stdout);
    }
}

pub fn gzip() {
    check(&["gzip", "-n"], text);
    check(&["gzip", "-d"], packed("gzip"));
}

pub fn bzip2() {
    check(&["bzip2"], text);
    check(&["bzip2", "-d"], packed("bzip2"));
}

pub fn xz() {
    check(&["xz"], text);
    check(&["xz", "-d"], packed("xz"));
}

pub fn sha256sum() {
    check(&["sha256sum"], text);
}

pub fn grep() {
    check(&["grep", "-nE", r"\b(e|t)[a-z]+n .*h"], text);
    // PCRE compiles the pattern to machine code.
    check(&["grep", "-cP", r"(\w)\1.*?e\b"], text);
}

pub fn sqlite3() {
    check(&["sqlite3", "test.db"], |folder, size| {
        _ = folder.write("stdin", data::sql(size / 20))
    });
}

pub fn djpeg() {
    check(&["djpeg", "picture.jpg"], |folder, size| {
        data::jpeg(&folder.path("picture.jpg"), size.isqrt())
    });
}

pub fn openssl_dgst() {
    check(&["openssl", "dgst", "-sha512"], text);
}

pub fn openssl_enc() {
    let key = "000102030405060708090a0b0c0d0e0f";
    check(
        &["openssl", "enc", "-aes-128-cbc", "-K", key, "-iv", key],
        text,
    );
}

pub fn perl() {
    let script = r#"use List::Util "max"; $n{$_}++ for map { split } <>; print "$_ $n{$_}\n" for sort keys %n; print max values %n"#;
    check(&["perl", "-e", script], text);
}

pub fn python3() {
    check(&["python3", "-S", "-"], |folder, size| {
        // Those imports take minutes in 1 MiB, so the small input does without them.
        let large = "import json, ssl, hashlib; print(json.dumps([ssl.OPENSSL_VERSION, hashlib.sha3_256(b'x').hexdigest()]))";
        let small = "import _hashlib; print(_hashlib.openssl_sha256(b'x').hexdigest())";
        folder.write("stdin", if size > 8_000 { large } else { small });
    });
}

pub fn static_busybox() {
    check(
        &[
            "busybox",
            "awk",
            "{ n[$1] += NF } END { for (word in n) print word, n[word] }",
        ],
        text,
    );
}

pub fn exceptions_across_a_library() {
    check(&["./catcher"], |folder, _| {
        folder
            .compile("thrower.cpp", &["-shared", "-fPIC"])
            .compile("catcher.cpp", &["./thrower"]);
    });
}

pub fn readers_of_return_addresses() {
    let folder = Folder::new();
    let flags = [
        "-fno-omit-frame-pointer",
        "-fexceptions",
        "-rdynamic",
        "-pthread",
    ];
    folder.compile("returns.c", &flags);
    for defence in ["none", "blur", "full"] {
        let ended = folder.compare(&["--defence", defence], &["./returns"]);
        let output = ended.success();
        for line in [
            "cancelled: outer",
            "lost: 0",
            "deoptimized: 4",
            "its code: 2",
        ] {
            assert!(output.contains(line), "{output}");
        }
        assert!(output.matches(" descend+").count() > 16, "{output}");
    }
}

pub fn a_rust_panic_unwinds() {
    let folder = Folder::new();
    let rustc = Path::new(env!("CARGO")).with_file_name("rustc");
    let paths = [rustc, fixture_path("panics.rs")];
    folder.build(
        "panics",
        &paths.each_ref().map(|path| path.to_str().unwrap()),
    );
    let ended = folder.compare(&[], &["./panics"]);
    assert!(ended.success().ends_with("dropped 3\ncaught Some(7)\n"));
}

/// The host would see one.
pub fn longjmp_needs_no_translation() {
    let folder = Folder::new();
    let words = ["perl", "-e", "eval { die } for 1..3; print 1"];
    folder.compare(&["--stats", "stats"], &words).success();
    assert_eq!(folder.count("translated_on_demand"), 0);
}

pub fn strict_gives_the_same_output() {
    let folder = Folder::new();
    text(&folder, 8_000);
    data::jpeg(&folder.path("picture.jpg"), 64);
    for words in [
        &["gzip", "-n"][..],
        &["djpeg", "picture.jpg"],
        &["sqlite3", ":memory:", "SELECT 6 * 7"],
    ] {
        folder
            .compare(
                &[
                    "--strict",
                    "--on-alarm",
                    "report",
                    "--hot",
                    "256",
                    "--quiet",
                    "--stats",
                    "stats",
                ],
                words,
            )
            .success();
        assert!(folder.count("oram_reads") > 0);
        // With a reading at every tick, the defence hears of them every 2,048 instructions.
        // On `kernel` the samples of the last 500,000 instructions may go uncounted.
        assert!(
            platform::is_kernel() || folder.count("samples") > folder.count("instructions") / 2_200
        );
    }
}

pub fn failures_pass_through() {
    let folder = Folder::new();
    let native = folder.compare_under_each_defence(&["grep", "word", "no-such-file"]);
    assert_eq!(native.status.code(), Some(2));
    assert!(native.stderr.contains("no-such-file"));
}

pub fn each_kind_of_executable() {
    for flags in [
        &["-pie"][..],
        &["-no-pie"],
        &["-static"],
        &["-static-pie"],
        &["-Wl,-z,noseparate-code,-z,max-page-size=0x200000", "-s"],
    ] {
        let folder = Folder::new();
        assert!(
            folder
                .compile("code.c", flags)
                .compare_under_each_defence(&["./code"])
                .success()
                .contains("done")
        );
    }
}

pub fn code_that_the_rewriter_missed_is_translated_and_counted() {
    let folder = Folder::new();
    folder
        .compile("code.c", &[])
        .compare(&["--stats", "stats"], &["./code"]);
    assert!(folder.count("translated_on_demand") > 0);
    folder.compare(&["--stats", "stats"], &["gzip", "-n"]);
    assert_eq!(folder.count("translated_on_demand"), 0);
}

/// Each fault gets the report that it gets natively, and a correct run none.
fn check_sanitizer(sanitizer: &str, faults: &[(&str, &str)]) {
    let folder = Folder::new();
    folder.compile("sanitized.c", &[sanitizer, "-pthread"]);
    let summary = |ended: &Ended| {
        let line = ended
            .stderr
            .lines()
            .find(|line| line.starts_with("SUMMARY"));
        // The place that follows has an address.
        line.map(|line| line.split(" (").next().unwrap().to_owned())
    };
    for &(fault, report) in faults {
        let run = |mut command: Command| {
            // Reading debugging symbols, and waiting for threads, would take most of the time.
            let options = "symbolize=0 atexit_sleep_ms=0";
            command.envs(["ASAN_OPTIONS", "TSAN_OPTIONS"].map(|name| (name, options)));
            let ended = command.end();
            (ended.status, summary(&ended), ended.stdout)
        };
        let words = ["./sanitized", fault];
        // Linux may scatter mappings further than the sanitizer allows for.
        let native = run(folder.native(&[&["setarch", "-R"], &words[..]].concat()));
        assert_eq!(native.0.success(), report.is_empty());
        assert!(native.1.as_deref().unwrap_or_default().contains(report));
        let others = ["none", "blur", "shuffle"].into_iter();
        let others =
            others.filter(|&defence| is_thorough() || defence == "none" && fault.is_empty());
        for defence in others.chain(["full"]) {
            let shielded = run(folder.shielded(&["--defence", defence], &words));
            assert_eq!(shielded, native, "{defence} {fault}");
        }
    }
}

pub fn address_sanitizer() {
    let faults = [
        ("", ""),
        ("overflow", "heap-buffer-overflow"),
        ("leak", "123 byte(s) leaked in 1 "),
    ];
    check_sanitizer("-fsanitize=address", &faults);
}

pub fn thread_sanitizer() {
    check_sanitizer("-fsanitize=thread", &[("", ""), ("race", "data race")]);
}

pub fn data_beside_generated_code_costs_no_translation_for_each_write() {
    let folder = Folder::new();
    folder.compile("code.c", &["-DROUNDS=2000"]);
    for defence in ["none", "full"] {
        folder.compare(&["--defence", defence, "--stats", "stats"], &["./code"]);
        assert!(folder.count("translated_on_demand") < 500, "{defence}");
    }
}

pub fn a_new_library_leaves_generated_code_translated() {
    let source = r#"#include <dlfcn.h>
        #include <string.h>
        #include <sys/mman.h>
        int main(int count, char **names) {
            char *page = mmap((void *)0x200000001000, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            int sum = 0;
            memcpy(page, "\xb8\1\0\0\0\xc3", 6);
            for (int index = 0; index < count; index++)
                sum += (!index || dlopen(names[index], RTLD_NOW)) * ((int (*)(void))page)();
            return sum != count;
        }"#;
    let folder = Folder::new();
    folder.write("loads.c", source);
    folder
        .native(&["gcc", "-o", "loads", "loads.c"])
        .end()
        .success();
    let words = ["./loads", "libz.so.1", "libbz2.so.1.0", "liblzma.so.5"];
    folder.compare(&["--stats", "stats"], &words).success();
    assert_eq!(folder.count("translated_on_demand"), 1);
}

pub fn a_new_library_costs_only_the_code_that_shares_its_entries() {
    let folder = Folder::new();
    folder.compile("flips.c", &[]);
    let shown = folder.compare(&["--stats", "stats"], &["./flips", "file"]);
    assert_eq!(shown.success(), "1 2\n1 2\n");
    assert_eq!(folder.count("translated_on_demand"), 3);
}

/// Pages that keep moving meanwhile must keep what was written to them.
pub fn only_generated_code_that_changed_is_translated_again() {
    let folder = Folder::new();
    folder.compile("flips.c", &[]);
    for option in [
        "--defence=none",
        "--defence=full",
        "--rerandomize-every=20k",
    ] {
        let shown = folder.compare(&[option, "--stats", "stats"], &["./flips"]);
        assert!(shown.success().ends_with("\n-4\n7\n1\n1\n2\n1\n3\n"));
        // 100 rounds change one of 16 functions each.
        assert!(folder.count("translated_on_demand") < 150, "{option}");
    }
}

pub fn the_usual_clocks_need_no_stop() {
    let folder = Folder::new();
    folder.compile("clocks.c", &[]);
    for defence in ["none", "blur", "full"] {
        let native = folder.compare(&["--defence", defence, "--stats", "stats"], &["./clocks"]);
        assert!(!native.success().contains("failed"));
        assert!(platform::is_kernel() || folder.count("system_calls") < 400);
    }
}
