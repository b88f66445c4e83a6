//! Baselines, SARIF and HTML.

use std::fs;

use serde_json::Value;

use crate::support::{Audited, Folder, fixture, line_of, repository, succeed};

const HOSTILE: &str = "<img src=x onerror=alert(1)>'\"&amp;[a](b)\x1b[31m\n.c";
const SECRETS: [&str; 2] = ["first-secret-bytes", "second-secret-byte"];

/// Audits a program whose file, source and secrets all have hostile names.
fn audit_hostile(folder: &Folder) -> Audited {
    folder.write(
        &HOSTILE.replace('\n', ""),
        fs::read(fixture("leaks.c")).unwrap(),
    );
    let program = format!("./{HOSTILE}.out");
    folder.compile(&folder.path(&HOSTILE.replace('\n', "")), &program, &[]);
    let audited = folder.audit_with(
        "--sarif sarif --html page.html --defence native,pin",
        |command| {
            for (index, secret) in SECRETS.iter().enumerate() {
                folder.write(&format!("{index}{HOSTILE}"), secret);
                command.args(["--secret", &format!("{index}{HOSTILE}")]);
            }
            command.args(["--", &program, "several"]);
        },
    );
    audited.ends(1, "<img src=x")
}

#[test]
fn sarif_is_valid_and_no_report_holds_a_secret() {
    let folder = Folder::new();
    let audited = audit_hostile(&folder);
    assert!(!audited.text.contains('\x1b'));
    assert_eq!(audited.json["version"], 1);
    for report in [
        folder.read("sarif"),
        folder.read("page.html"),
        folder.read("report.json"),
    ] {
        assert!(!(report + &audited.text).contains("secret-byte"));
    }

    let validate = "import json, jsonschema, sys\n\
        log, schema = (json.load(open(name)) for name in sys.argv[1:])\n\
        jsonschema.validate(log, schema, format_checker=jsonschema.FormatChecker())";
    let mut python = folder.command("python3");
    succeed(
        python
            .args(["-c", validate, "sarif"])
            .arg(fixture("sarif/schema.json")),
    );
    let sarif: Value = serde_json::from_str(&folder.read("sarif")).unwrap();
    let results = sarif["runs"][0]["results"].as_array().unwrap();
    assert_eq!(results.len(), audited.findings().len());
    let line = line_of(&fixture("leaks.c"), "/* LOOKUP */");
    let places = results
        .iter()
        .map(|result| &result["locations"][0]["physicalLocation"]);
    let lookup = places
        .into_iter()
        .find(|place| place["region"]["startLine"] == line);
    assert!(
        lookup.unwrap()["artifactLocation"]["uri"]
            .as_str()
            .unwrap()
            .starts_with("%3Cimg%20")
    );
}

#[test]
fn a_browser_shows_plots_and_keeps_names_as_text() {
    let folder = Folder::new();
    audit_hostile(&folder);
    let mut browser = folder.command("chromium");
    browser.args(["--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]);
    // The page needs no network, so the browser gets none.
    browser.args([
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    let document = succeed(browser.arg(folder.path("page.html")));
    assert!(document.contains("&lt;img src=x onerror=alert(1)&gt;'\"&amp;amp;"));
    assert!(!document.contains("<img") && !document.contains("<script"));
    assert_eq!(document.matches("<svg").count(), 2 * 6 * 2);
    assert!(document.contains("<path class=\"dots\" d=\"M"));
}

#[test]
fn a_baseline_survives_a_rebuild_and_still_catches_a_new_leak() {
    let folder = Folder::with_leaks();
    let audit = |options: &str| {
        let words = "--random-secrets 4 --size 64 --observer page-fault --baseline known";
        folder.audit(&format!("{words} {options} -- ./leaks several"))
    };
    audit("--update-baseline").ends(0, "Wrote the baseline");
    let known = folder.read("known");

    let source = fs::read_to_string(fixture("leaks.c")).unwrap();
    folder.write(
        "moved.c",
        format!("\n\nint added(int a) {{ return a * a; }}\n{source}"),
    );
    folder.compile(&folder.path("moved.c"), "leaks", &["-O1"]);
    folder.write("known", format!("\u{feff}{}", known.replace('\n', "\r\n")));
    audit("").ends(0, "No new leak found in 4 inputs");

    folder.compile(&fixture("leaks.c"), "leaks", &["-DANOTHER"]);
    let line = line_of(&fixture("leaks.c"), "/* ANOTHER */");
    audit("")
        .ends(1, "1 not in the baseline")
        .ends(1, &format!("leaks.c:{line})"));

    folder.write("known", known.replace("\"version\": 1", "\"version\": 2"));
    audit("").ends(2, "it has version 2");
}

/// The first secret does not take the branch that the others take.
fn behind(flags: &[&str]) -> Folder {
    let folder = Folder::new();
    folder.compile(&fixture("behind.c"), "behind", flags);
    fs::create_dir(folder.path("keys")).unwrap();
    let keys = [[0, 0, 1], [1, 0, 2], [1, 1, 3], [1, 1, 4], [1, 0, 5]];
    for (index, key) in keys.iter().enumerate() {
        folder.write(&format!("keys/{index}"), key);
    }
    folder
}

fn new_lines(audited: &Audited) -> Vec<u64> {
    let new = audited
        .findings()
        .iter()
        .filter(|own| own["known"] == false);
    new.map(|own| own["place"]["line"].as_u64().unwrap())
        .collect()
}

fn assert_finds_new_leaks_behind(options: &str, marks: &[&str]) {
    let folder = behind(&[]);
    let audit = |more: &str| {
        let words = "--secret keys --observer page-fault --function sign --baseline known";
        folder.audit(&format!("{words} {options} {more} -- ./behind"))
    };
    audit("--update-baseline").ends(0, "Wrote the baseline");
    for mark in marks {
        folder.compile(&fixture("behind.c"), "behind", &[&format!("-D{mark}")]);
        let line = line_of(&fixture("behind.c"), &format!("/* {mark} */"));
        assert_eq!(
            new_lines(&audit("").ends(1, "1 not in the baseline")),
            [line]
        );
    }
}

#[test]
fn a_baseline_catches_a_new_leak_behind_a_known_branch() {
    assert_finds_new_leaks_behind("", &["OUTER", "INNER", "LATE"]);
}

#[test]
fn a_baseline_catches_it_by_distributions_too() {
    assert_finds_new_leaks_behind("--fresh-random", &["OUTER"]);
}

#[test]
fn a_released_baseline_keeps_its_meaning() {
    let stored = repository("crates/pageblind/tests/fixtures/released/baseline.json");
    let audit = |flags, secrets: &str| {
        let folder = behind(flags);
        folder.write("known", fs::read(&stored).unwrap());
        folder.audit(&format!(
            "{secrets} --observer page-fault --baseline known -- ./behind"
        ))
    };
    let alike = "--secret keys/0 --secret keys/1 --secret keys/4";
    audit(&[], alike).ends(0, "No new leak found");
    // What that release missed lies above a known leak of its kind, in the same function.
    let line = |mark| line_of(&fixture("behind.c"), mark);
    let lookup = audit(&["-DOUTER"], alike).ends(1, "");
    assert_eq!(new_lines(&lookup), [line("/* OUTER */")]);
    let branch = audit(&[], "--secret keys").ends(1, "");
    assert_eq!(new_lines(&branch), [line("if (key[1])")]);
}
