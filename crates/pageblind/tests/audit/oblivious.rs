//! The auditor, turned on the release build of our own ORAM, permutation and pager.

use std::{path::Path, process::Command, sync::LazyLock};

use crate::support::{Audited, Folder, repository, succeed};

const BY_CHANCE: &str = "--fresh-random --random-secrets 8 --size 1";

static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    // `scripts/test` has built it there already.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(repository(""))
        .args("build --locked --release --workspace --example audited".split(' '));
    succeed(cargo.arg("--target-dir").arg(target));
    format!("{}/release/examples/audited", target.display())
});

fn audit(options: &str, arguments: &str) -> Audited {
    let words = format!("{options} --granularity byte --function request --observer page-fault --");
    Folder::new().audit_with(&words, |command| {
        command.arg(&*PROGRAM).args(arguments.split(' '));
    })
}

#[test]
fn nothing_depends_on_the_page_that_is_asked_for() {
    for part in ["oram", "mirror", "pager", "evicting-pager"] {
        let audited = audit(BY_CHANCE, part).ends(0, "No leak found");
        assert!(audited.json["instructions"][0].as_u64() > Some(1000));
    }
}

#[test]
fn the_permutation_depends_neither_on_its_pages_nor_on_the_order_that_it_draws() {
    audit("--random-secrets 8 --size 1", "permutation").ends(0, "No leak found");
    audit("--vary-random --secret /proc/version", "permutation").ends(0, "No leak found");
}

#[test]
fn a_planted_leak_is_found_amid_the_randomness() {
    let folder = Folder::new();
    let [even, odd] = ["even", "odd"].map(|name| folder.path(name).display().to_string());
    folder.write("even", [2]);
    folder.write("odd", [7]);
    for (planted, cause) in [("oram branch", "code"), ("pager index", "data")] {
        let audited = audit(
            &format!("--fresh-random --secret {even} --secret {odd}"),
            planted,
        );
        let audited = audited.ends(1, &format!("1. {cause}  audited audited::request+"));
        assert_eq!(audited.findings().len(), 1, "{}", audited.text);
    }
}
