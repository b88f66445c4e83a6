//! Each command of a page's `console`, `sh` and indented blocks is run as it stands there, or is
//! excused here. A page's commands share one shell.

use std::fs;

use super::{checkout, in_repository, pages, read};
use crate::{
    serving,
    support::{
        DEFENCES, Folder,
        page::{self, Step},
    },
};

/// A test for each page, with its folder and a script that runs there first.
macro_rules! follow {
    ($($(#[$need:meta])* $test:ident: $page:literal, $folder:expr, $prelude:expr;)*) => {
        const FOLLOWED: &[&str] = &[$($page),*];
        $(
            #[test]
            $(#[$need])*
            fn $test() {
                follow($page, &$folder, $prelude);
            }
        )*
    };
}

follow! {
    // `.ci/run` has cargo itself run the first.
    readme: "README.md", checkout(), r#"cargo() { shift 3; pageblind "$@"; }"#;
    auditing: "docs/auditing.md", checkout(), &[SIGN, SERVER].join("\n");
    defences: "docs/defences.md", checkout(), "";
    deploying: "docs/deploying.md", checkout(), "";
    getting_started: "docs/getting-started.md", checkout(), "";
    hardening: "docs/hardening.md", checkout(), "";
    images: "docs/images.md", with_redis(), "mkdir data; mv image.tar redis.tar; unset XDG_CACHE_HOME";
    kernel: "docs/kernel.md", checkout(), "";
    log: "docs/log.md", checkout(), &[serving::PRELUDE, ENDED_ENCLAVE].join("\n");
    manifest: "docs/manifest.md", checkout(), "";
    private_files: "docs/private-files.md", checkout(), "echo word | tee words > notes.txt";
    serving: "docs/serving.md", checkout(), "";
    simulator: "docs/simulator.md", checkout(), "";
    #[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
    vmpl: "docs/vmpl.md", checkout(), WARM_CACHE;
    witness: "docs/witness.md", checkout(), SIGN;
}

const ANY_PAGE: &str = "";

/// A page, how commands there begin, and why no test runs them.
#[rustfmt::skip]
const EXCUSED: &[(&str, &str, &str)] = &[
    (ANY_PAGE, "cargo bench", "a benchmark"),
    (ANY_PAGE, "cargo run --release -p pageblind-audit --example", "a measurement of minutes"),
    (ANY_PAGE, "pageblind demo", "it takes minutes; `tests/demo.rs` has a smaller picture"),
    (ANY_PAGE, "scripts/test", "`.ci/run` runs it"),
    (ANY_PAGE, "scripts/unpack-kernels", "`scripts/test` runs it"),
    ("docs/attestation.md", "pageblind attest", "it needs the hardware; `attestation.rs` has a mock"),
    ("docs/attestation.md", "pageblind verify", "it needs a real chip's answer to our nonce"),
    ("docs/auditing.md", "/usr/bin/time", "it downloads a model, and takes minutes"),
    ("docs/getting-started.md", "cargo install", "a whole build, which `scripts/check-install` makes"),
    ("docs/getting-started.md", "sudo apt-get install", "the same, and it changes the machine"),
    ("docs/running.md", "pageblind run [OPTIONS]", "a synopsis"),
    ("docs/simulator.md", "pageblind simulate --", "it needs a Linux in /boot; `simulator.rs` names one"),
    ("docs/testing.md", "scripts/fuzz", "it takes hours"),
    ("docs/witness.md", "cargo test", "it runs the slow tests"),
    ("docs/witness.md", "pageblind audit", "it boots hundreds of VMs; the tests of `audit` boot fewer"),
];

const SIGN: &str = "gcc -O2 -g -Dsquare=verify examples/square-and-multiply/leaky.c -o sign
    head -c 32 README.md > key";
const SERVER: &str = r#"gcc -O2 crates/pageblind/tests/fixtures/audit/server.c -o server
    printf '#!/bin/sh\nexec ./server send < "$1"' > client; chmod +x client
    echo a > a; echo b > b; cp a.jpg picture.jpg"#;
const ENDED_ENCLAVE: &str =
    "PLATFORM=process; init -- true; serve; provision; pageblind enclave create app.toml; ended 1";
/// A simulated Linux cannot write the cache, and would take long to rewrite.
const WARM_CACHE: &str = "pageblind run -- sqlite3 --version";

fn with_redis() -> Folder {
    let folder = Folder::new();
    folder.make_container("redis-server", "");
    folder
}

fn is_excused_by((own, start, _): &(&str, &str, &str), page: &str, command: &str) -> bool {
    [ANY_PAGE, page].contains(own) && command.starts_with(start)
}

fn is_excused(page: &str, command: &str) -> bool {
    EXCUSED.iter().any(|own| is_excused_by(own, page, command))
}

fn follow(page: &str, folder: &Folder, prelude: &str) {
    let text = read(page);
    let mut steps = page::steps(&text);
    steps.retain(|(command, _)| !is_excused(page, command));
    assert!(!steps.is_empty());
    steps.insert(0, (format!("# {page}\n:\n{prelude}"), vec!["..."]));
    folder.follow(&steps);
}

#[test]
fn the_walk_through_of_serving_holds_on_the_kernel_too() {
    let text = read("docs/serving.md");
    let mut steps = page::steps(&text);
    assert!(steps[0].0.starts_with("PLATFORM=process"));
    steps[0].0 = "PLATFORM=kernel".into();
    Folder::new().follow(&steps);
}

#[test]
fn each_is_run_or_else_excused_and_well_formed() {
    let mut excused = Vec::new();
    for page in pages() {
        for (command, _) in page::steps(&read(&page)) {
            match is_excused(&page, &command) {
                true => excused.push((page.clone(), command)),
                false => assert!(FOLLOWED.contains(&&*page), "nothing runs {page}: {command}"),
            }
        }
    }
    for excuse in EXCUSED {
        let needs_it = |(page, command): &(String, String)| is_excused_by(excuse, page, command);
        assert!(excused.iter().any(needs_it), "{excuse:?} is not needed");
    }
    let without_marks = |command: &str| command.replace("[OPTIONS]", "").replace(['[', ']'], "");
    let commands = Vec::from_iter(excused.iter().map(|(_, command)| without_marks(command)));
    commands.iter().for_each(|own| assert_sources_exist(own));
    assert_options_parse(commands.iter().map(String::as_str));
}

/// Those of each command that calls pageblind, which `--help` then keeps from running.
pub fn assert_options_parse<'a>(commands: impl Iterator<Item = &'a str>) {
    let prelude = r#"
        pageblind() {
            local word options=()
            for word; do [ "$word" != -- ] || break; options+=("$word"); done
            command pageblind "${options[@]}" --help > /dev/null && echo $KEY
        }
        KEY=$(printf %064d); LOADER=$KEY KERNEL=$KEY NONCE=$KEY
        LAUNCH=$(printf %096d); PARAVISOR=$LAUNCH MRTD=$LAUNCH BOOT=$LAUNCH"#;
    let calls = commands.map(|own| own.trim_start_matches("/usr/bin/time -v "));
    let calls = calls.filter(|own| own.starts_with("pageblind "));
    let step = |command: &str| -> Step { (command.into(), vec!["..."]) };
    let steps = Vec::from_iter([prelude].into_iter().chain(calls).map(step));
    assert!(steps.len() > 1);
    Folder::new().follow(&steps);
}

/// The scripts and cargo's targets that a command names, and the rows that it asks of a benchmark.
fn assert_sources_exist(command: &str) {
    let words = Vec::from_iter(command.split([' ', '(', ')']));
    for (place, &word) in words.iter().enumerate() {
        if word.starts_with("scripts/") || word.starts_with("crates/") {
            assert!(in_repository(word).exists(), "{command}");
        }
        let kind = match word {
            "--bench" => "benches",
            "--example" => "examples",
            "--test" => "tests",
            _ => continue,
        };
        let name = words[place + 1];
        let forms = [".rs", "/main.rs"].map(|end| format!("{kind}/{name}{end}"));
        let crates = fs::read_dir(in_repository("crates")).unwrap().flatten();
        let mut files = crates.flat_map(|own| forms.clone().map(|form| own.path().join(form)));
        let source = read(files.find(|file| file.exists()).expect(command));
        let is_row = |word: &&&str| kind != "tests" && word.starts_with(char::is_lowercase);
        for row in words[place + 2..].iter().filter(is_row) {
            let is_known = DEFENCES.contains(row) || source.contains(&format!("{row:?}"));
            assert!(is_known, "{row} in {command}");
        }
    }
}
