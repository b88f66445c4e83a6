//! A finding says who called, and in which object.

use serde_json::{Value, json};

use crate::support::{Folder, fixture, line_of, succeed};

const SECRETS: &str = "--secret a --secret b --observer page-fault";

fn line(mark: &str) -> u64 {
    line_of(&fixture("tables.c"), &format!("/* {mark} */"))
}

fn tables() -> Folder {
    let folder = Folder::new();
    folder.compile(&fixture("tables.c"), "tables", &[]);
    folder.write("a", [1]);
    folder.write("b", [101]);
    folder
}

#[test]
fn every_report_has_the_stack_with_its_inlined_frames() {
    let folder = tables();
    let words = format!("{SECRETS} --sarif sarif --html html -- ./tables");
    let audited = folder.audit(&words).ends(1, "1. called from tables embed+");
    let is_own = |frame: &&Value| frame["module"].as_str().unwrap().ends_with("/tables");
    let own = audited.findings()[0]["stack"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_own);
    let own = Vec::from_iter(own.map(|own| json!([own["symbol"], own["line"], own["inlined"]])));
    let expected = [
        json!(["fetch", line("FETCH"), true]),
        json!(["embed", line("EMBED"), false]),
        json!(["main", line("MAIN"), false]),
    ];
    assert_eq!(own[..3], expected);

    let sarif: Value = serde_json::from_str(&folder.read("sarif")).unwrap();
    let frames = sarif["runs"][0]["results"][0]["stacks"][0]["frames"]
        .as_array()
        .unwrap();
    let start =
        |frame: &Value| frame["location"]["physicalLocation"]["region"]["startLine"].clone();
    let lines = Vec::from_iter(frames.iter().map(start));
    assert!(
        lines
            .windows(3)
            .any(|own| own == ["FETCH", "EMBED", "MAIN"].map(line))
    );
    let page = folder.read("html");
    assert!(page.contains("<pre>memcpy(out, row, length); /* FETCH */</pre>"));
    assert!(page.contains("class='parting'") && page.contains("The traces part at instruction"));
}

#[test]
fn a_table_is_named_wherever_it_lies() {
    let folder = tables();
    folder.write("weights", vec![0; (4 << 20) + 8192]);
    let object = |kind: &str, saying: &str| {
        let audited = folder.audit(&format!("{SECRETS} -- ./tables {kind}"));
        let audited = audited
            .ends(1, saying)
            .ends(1, "4.0 MiB: reached 2 pages, across 1.6 MiB");
        audited.findings()[0]["object"].clone()
    };
    assert_eq!(object("static", "in rows of tables")["size"], 4 << 20);
    assert_eq!(
        object("file", "/weights from offset 0x2000")["kind"],
        "file"
    );
    let allocated = object("allocated", "in memory mapped for tables main+");
    assert_eq!(allocated["made_by"]["line"], line("ALLOCATE"));
}

#[test]
fn a_lookup_comes_before_its_busier_echoes() {
    let audited = tables()
        .audit(&format!("{SECRETS} -- ./tables echo"))
        .ends(1, "");
    let [first, second, ..] = audited.findings() else {
        panic!("{}", audited.text)
    };
    assert_eq!(first["own_callers"][0]["line"], line("FETCH"));
    assert_eq!(
        [&first["lookups"], &second["lookups"], &second["times"]],
        [1, 0, 1000]
    );
}

#[test]
fn findings_in_templates_are_short_and_lead_to_the_users_line() {
    let (folder, source) = (Folder::new(), fixture("names.cpp"));
    succeed(
        folder
            .command("g++")
            .args(["-O0", "-g", "-o", "names"])
            .arg(&source),
    );
    let audited = folder.audit("--random-secrets 4 --size 2 --observer page-fault -- ./names");
    let audited = audited.ends(1, "std::_Rb_tree<>::");
    assert!(
        audited.text.lines().all(|line| line.len() < 200),
        "{}",
        audited.text
    );
    for finding in audited.findings() {
        let own = finding["own_callers"].get(0).unwrap_or(&finding["place"]);
        assert_eq!(own["line"], line_of(&source, "// FIND"));
    }
}

#[test]
fn a_clear_verdict_tells_of_finer_granularities() {
    let folder = Folder::with_leaks();
    let audit = |kind| folder.audit(&format!("--random-secrets 4 --size 1 -- ./leaks {kind}"));
    audit("narrow").ends(
        0,
        "Addresses differ by line: --granularity line shows where.",
    );
    audit("harmless").ends(0, "Addresses agree to the byte.");
}
