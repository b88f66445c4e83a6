//! One secret is enough to find all that depends on it.

use crate::support::{Audited, Folder, fixture, line_of, repository};

fn line(mark: &str) -> u64 {
    line_of(&fixture("flows.c"), &format!("/* {mark} */"))
}

fn flows() -> Folder {
    let folder = Folder::new();
    folder.compile(&fixture("flows.c"), "flows", &[]);
    folder.write("key", "not the tag, no.");
    folder
}

fn follow(folder: &Folder, options: &str, kind: &str) -> Audited {
    folder.audit(&format!(
        "--taint --secret key {options} -- ./flows {kind} {{}}"
    ))
}

#[test]
fn an_early_exit_and_a_division_show_in_one_input() {
    let folder = flows();
    let audited = follow(&folder, "", "tag").ends(1, "decides: branches; instructions' times.");
    assert_eq!(audited.lines(), ["CHECK", "DIVIDE"].map(line));
    let scoped = follow(&folder, "--function check", "tag").ends(1, "");
    assert_eq!(scoped.lines(), [line("CHECK")]);
    folder
        .audit("--random-secrets 4 --size 16 -- ./flows tag {}")
        .ends(
            0,
            "Not examined: code and values that only other secrets reach",
        );
}

#[test]
fn the_secret_is_followed_wherever_it_goes() {
    let folder = flows();
    let ways = "mapped pipe string vector generated x87 thread signal vector-signal";
    for kind in ways.split(' ') {
        let audited = follow(&folder, "", kind).ends(1, "in table of flows, 256 bytes");
        assert_eq!(audited.lines(), [line("LOOKUP")], "{kind}");
        let unknown = audited.json["taint"]["unknown"].as_object().unwrap();
        assert_eq!(unknown.contains_key("fild"), kind == "x87");
    }
    let newline = follow(&folder, "", "line").ends(1, "");
    assert_eq!(newline.lines(), [line("LINE")]);
    let call = follow(&folder, "", "seek").ends(1, "decides: system calls.");
    assert_eq!(call.lines(), [line("SEEK")]);
}

#[test]
fn what_lies_beside_it_stays_clear() {
    let folder = flows();
    for kind in ["beside", "handler", "overwritten", "stream"] {
        follow(&folder, "", kind).ends(0, "No leak found in 1 input.");
    }
}

#[test]
fn where_it_is_lost_the_audit_is_inconclusive() {
    let folder = flows();
    follow(&folder, "", "unread").ends(3, "read nothing of key");
    follow(&folder, "", "shared").ends(3, "shared memory");
    follow(&folder, "--function absent", "beside").ends(3, "no module has such a function");
}

#[test]
fn a_result_can_be_declared_public() {
    let folder = flows();
    let audited = follow(&folder, "", "verdict").ends(1, "");
    assert_eq!(audited.lines(), [line("VERDICT")]);
    for public in ["is_equal".into(), format!("flows.c:{}", line("VERDICT"))] {
        follow(&folder, &format!("--public {public}"), "verdict")
            .ends(0, &format!("what --public gives away ({public})"));
    }
    let inside = follow(&folder, "--public check", "tag").ends(1, "");
    assert_eq!(inside.lines(), ["CHECK", "DIVIDE"].map(line));
    follow(&folder, "--public lookup", "verdict").ends(1, "--public lookup had no effect");
    follow(&folder, "--public flows.c:x", "tag").ends(2, "FILE:LINE");
    follow(&folder, "--defence full", "tag").ends(2, "cannot be used with");
}

#[test]
fn only_the_leaky_exponentiation_has_a_finding() {
    let (folder, words) = (
        Folder::new(),
        "--taint --random-secrets 1 --size 32 -- ./power",
    );
    let source = |name| repository("examples/square-and-multiply").join(name);
    folder.compile(&source("leaky.c"), "power", &[]);
    let branch = line_of(&source("leaky.c"), "if (exponent");
    assert_eq!(folder.audit(words).ends(1, "").lines(), [branch]);
    folder.compile(&source("constant_time.c"), "power", &[]);
    folder.audit(words).ends(0, "No leak found");
}

#[test]
fn of_debians_ciphers_only_aes_by_tables_leaks() {
    let folder = Folder::new();
    folder.compile(&fixture("ciphers.c"), "ciphers", &["-lcrypto", "-lsodium"]);
    let words = |name| format!("--taint --random-secrets 1 --size 32 -- ./ciphers {name}");
    for name in [
        "aes-256-ecb",
        "aes-128-ctr",
        "aes-256-gcm",
        "chacha20",
        "x25519",
    ] {
        let audited = folder.audit(&words(name)).ends(0, "No leak found");
        assert!(audited.json["taint"]["instructions"].as_u64() > Some(500));
    }
    // Bits 57 and 41 of the capability vector are AES-NI and SSSE3.
    let tables = folder.audit_with(&words("aes-256-ecb"), |command| {
        command.env("OPENSSL_ia32cap", "~0x200020000000000");
    });
    tables
        .ends(1, "decides: addresses.")
        .ends(1, "data  libcrypto");
}
