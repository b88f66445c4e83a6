//! Debian's own binaries.

use serde_json::Value;

use crate::support::{Audited, Folder, fixture, succeed};

fn finds(audited: &Audited, module: &str, cause: &str) -> bool {
    audited.findings().iter().any(|finding: &Value| {
        finding["cause"] == cause
            && finding["place"]["module"]
                .as_str()
                .unwrap()
                .contains(module)
    })
}

#[test]
fn hunspell_shows_which_word_it_looks_up() {
    let folder = Folder::new();
    let letters = || 'a'..='z';
    let words =
        letters().flat_map(|a| letters().flat_map(move |b| letters().map(move |c| [a, b, c])));
    let words: String = words.map(|[a, b, c]| format!("{a}{b}{c}\n")).collect();
    folder.write("words.dic", format!("17576\n{words}"));
    folder.write("words.aff", "");
    folder.write("a", "cat\n");
    folder.write("b", "owl\n");
    let words = "--secret a --secret b --function Hunspell::spell -- hunspell -d ./words -l";
    let audited = folder.audit(words).ends(1, "libhunspell");
    assert!(finds(&audited, "libhunspell", "data"), "{}", audited.text);
    assert_eq!(audited.cell("native", "page-fault")["pages"]["leaks"], true);
}

#[test]
fn djpeg_shows_which_picture_it_decodes() {
    let folder = Folder::new();
    for (name, detailed) in [("left", 0..32), ("right", 32..64)] {
        let pixel = |at: usize| {
            if detailed.contains(&(at % 64)) {
                (at * at / 7) as u8
            } else {
                99
            }
        };
        let header = b"P5 64 64 255\n".iter().copied();
        folder.write(
            "picture",
            header.chain((0..64 * 64).map(pixel)).collect::<Vec<_>>(),
        );
        succeed(folder.command("cjpeg").args(["-outfile", name, "picture"]));
    }
    let audited = folder
        .audit("--secret left --secret right -- djpeg {}")
        .ends(1, "libjpeg");
    assert!(finds(&audited, "libjpeg", "code"), "{}", audited.text);
    assert_eq!(audited.cell("native", "page-fault")["pages"]["leaks"], true);
}

#[test]
fn libcrypto_leaks_through_its_tables_but_not_through_aes_ni() {
    let folder = Folder::new();
    folder.compile(&fixture("aes.c"), "aes", &["-lcrypto"]);
    let words = "--granularity line --observer page-fault --random-secrets 3 --size 16 -- ./aes";
    // Bits 57 and 41 of the capability vector are AES-NI and SSSE3.
    let tables = folder.audit_with(words, |command| {
        command.env("OPENSSL_ia32cap", "~0x200020000000000");
    });
    let tables = tables.ends(1, "addresses by line");
    assert!(finds(&tables, "libcrypto", "data"), "{}", tables.text);
    assert!(tables.findings().len() <= 4, "{}", tables.text);
    if is_x86_feature_detected!("aes") {
        folder.audit(words).ends(0, "No leak found in 3 inputs");
    }
}
