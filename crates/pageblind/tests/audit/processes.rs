//! Programs that start slowly, have children, hang or vary.

use crate::support::{Audited, Folder, fixture, line_of};

fn line(mark: &str) -> u64 {
    line_of(&fixture("processes.c"), &format!("/* {mark} */"))
}

fn built() -> Folder {
    let folder = Folder::new();
    folder.compile(&fixture("processes.c"), "processes", &[]);
    for name in ["a", "b", "c"] {
        folder.write(name, name);
    }
    folder
}

fn audit(folder: &Folder, options: &str, kind: &str) -> Audited {
    folder.audit(&format!(
        "--secret a --secret b {options} -- ./processes {kind} {{}}"
    ))
}

#[test]
fn a_sketch_of_a_long_start_gives_the_verdicts_of_the_whole() {
    let folder = built();
    for kind in ["late", "late-warm"] {
        let audited = audit(&folder, "--defence native,none", kind).ends(1, "");
        assert_eq!(audited.lines(), [line("LOOKUP")]);
        assert!(audited.json["instructions"][0].as_u64() > Some(12_000_000));
        let short = audit(&folder, "--defence native,none", "now");
        for defence in ["native", "none"] {
            for observer in ["page-fault", "single-step", "accessed-bits", "sibling"] {
                assert_eq!(
                    audited.cell(defence, observer),
                    short.cell(defence, observer)
                );
            }
        }
    }
}

#[test]
fn two_million_chains_of_calls_at_the_start_leave_room_for_stacks() {
    let folder = built();
    for options in ["--observer page-fault", "--taint"] {
        let audited = audit(&folder, options, "deep").ends(1, "");
        assert_eq!(audited.findings()[0]["stack"][1]["symbol"], "main");
    }
}

#[test]
fn the_start_ends_where_the_secrets_size_is_learnt() {
    let folder = built();
    folder.write("b", "aa");
    let audited = audit(&folder, "--observer page-fault", "late-size").ends(1, "");
    assert_eq!(audited.lines(), [line("LOOKUP")]);
}

#[test]
fn an_early_difference_settles_a_long_run() {
    let audited = audit(&built(), "--observer page-fault", "long").ends(1, "pages under native");
    assert!(audited.json["instructions"][0].as_u64() > Some(32_000_000));
    assert_eq!(audited.cell("native", "page-fault")["pages"]["bits"], 1.0);
}

#[test]
fn turns_that_end_elsewhere_hide_nothing() {
    let audited = audit(&built(), "--observer page-fault", "threads").ends(1, "");
    assert_eq!(audited.lines(), ["LOOKUP", "SPIN"].map(line));
    assert!(audited.findings().iter().all(|own| own["times"] == 1));
}

#[test]
fn a_leak_in_any_descendant_is_found() {
    let folder = built();
    for (kind, processes) in [("spawn", 2), ("orphan", 2), ("grandchild", 4)] {
        let audited = audit(&folder, "--observer page-fault", kind).ends(1, "pages under native.");
        assert_eq!(audited.lines(), [line("LOOKUP")], "{kind}");
        assert_eq!(audited.json["processes"], processes);
        assert!(audited.json["doubt"].is_null(), "{}", audited.text);
    }
    let scoped = audit(&folder, "--function lookup", "spawn").ends(1, "");
    assert_eq!(scoped.lines(), [line("LOOKUP")]);
    audit(&folder, "--function first_byte", "grandchild").ends(0, "4 processes");
}

#[test]
fn taint_is_followed_into_children_and_never_lost_between_them() {
    let folder = built();
    for kind in ["spawn", "orphan", "inherited"] {
        let audited = audit(&folder, "--taint", kind).ends(1, "decides: addresses.");
        assert_eq!(audited.lines(), [line("LOOKUP")], "{kind}");
        assert_eq!(audited.json["processes"], 2);
    }
    audit(&folder, "--taint", "printed").ends(0, "2 processes");
    audit(&folder, "--taint", "grandchild").ends(3, "written to a pipe or a file");
    audit(&folder, "--taint", "lent").ends(3, "shared memory");
}

#[test]
fn a_shell_script_is_audited_with_its_commands() {
    let folder = built();
    folder.write(
        "script",
        "./processes nothing\n./processes now \"$1\"\nexit 0\n",
    );
    let audited = folder.audit("--secret a --secret b --observer page-fault -- sh script {}");
    assert!(
        audited
            .ends(1, "3 processes")
            .lines()
            .contains(&line("LOOKUP"))
    );
}

#[test]
fn a_child_that_never_ends_leaves_the_audit_open() {
    audit(&built(), "--observer page-fault", "sleeper").ends(3, "still slept");
}

#[test]
fn a_time_out_keeps_what_was_found() {
    let audited = audit(&built(), "--secret c --timeout 10", "stuck");
    let audited = audited.ends(2, "with c: ./processes did not end within 10s");
    assert_eq!(audited.lines(), [line("LOOKUP")]);
    assert_eq!(audited.json["conclusion"], "inconclusive");
}

#[test]
fn a_run_that_varies_is_traced_to_the_file_and_its_reader() {
    let folder = built();
    folder.write("state", "0");
    audit(&folder, "", "varies")
        .ends(3, "two runs on one secret differ, at processes lookup+")
        .ends(3, "/state under processes first_byte+")
        .ends(3, &format!("processes.c:{})", line("READ")));
}
