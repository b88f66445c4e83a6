//! Each kind of leak is found at its line, and nothing else is.

use crate::support::{Folder, fixture, line_of, succeed};

const SECRETS: &str = "--random-secrets 6 --size 64";

fn line(mark: &str) -> u64 {
    line_of(&fixture("leaks.c"), &format!("/* {mark} */"))
}

#[test]
fn runs_realign_after_loops_library_calls_and_long_jumps() {
    let audited = Folder::with_leaks().audit(&format!("{SECRETS} -- ./leaks several"));
    let audited = audited.ends(1, "called from leaks print+");
    let expected = ["LOOKUP", "LOOP", "PRINT", "DEPTH"].map(line);
    assert_eq!(audited.lines(), expected, "{}", audited.text);
}

#[test]
fn a_table_within_a_page_needs_a_finer_granularity() {
    let folder = Folder::with_leaks();
    folder
        .audit(&format!("{SECRETS} -- ./leaks narrow"))
        .ends(0, "No leak found");
    for granularity in ["line", "byte"] {
        let words = format!("{SECRETS} --granularity {granularity} -- ./leaks narrow");
        let audited = folder.audit(&words).ends(1, "data  leaks narrow_lookup+");
        assert_eq!(audited.lines(), [line("NARROW")]);
    }
}

#[test]
fn a_scope_narrows_the_audit() {
    let folder = Folder::with_leaks();
    let within = |scope| folder.audit(&format!("{SECRETS} {scope} -- ./leaks several"));
    assert_eq!(
        within("--function lookup").ends(1, "").lines(),
        [line("LOOKUP")]
    );
    assert!(
        within("--module libc --function snprintf")
            .ends(1, "")
            .lines()
            == [line("PRINT")]
    );
    within("--function harmless").ends(0, "No leak found");
    within("--function narrow_lookup").ends(3, "narrow_lookup was never reached");
    within("--function harmless --function absent").ends(3, "no module has such a function");
    within("--function strcmp --module libc").ends(3, "chosen at load time");
    within("--module libabsent").ends(3, "no such module");
}

#[test]
fn system_calls_are_reported_apart_from_pages() {
    let audited = Folder::with_leaks().audit(&format!("{SECRETS} -- ./leaks call"));
    let audited = audited.ends(1, "told apart by: system calls.");
    assert_eq!(audited.json["first_differing_call"], "lseek");
}

#[test]
fn randomness_is_fixed_unless_it_is_the_secret() {
    let folder = Folder::with_leaks();
    folder
        .audit(&format!("{SECRETS} -- ./leaks nonce"))
        .ends(0, "No leak found");
    let audited = folder
        .audit("--vary-random -- ./leaks nonce")
        .ends(1, "8 secrets");
    assert_eq!(audited.lines(), [line("LOOKUP")]);
}

#[test]
fn blinding_is_cleared_by_comparing_distributions() {
    let folder = Folder::with_leaks();
    folder
        .audit(&format!("{SECRETS} -- ./leaks blinded"))
        .ends(1, "");
    let fresh = |kind| folder.audit(&format!("{SECRETS} --fresh-random -- ./leaks {kind}"));
    fresh("blinded").ends(0, "No leak found");
    assert_eq!(fresh("lookup").ends(1, "p = ").lines(), [line("LOOKUP")]);
}

#[test]
fn a_run_that_varies_is_inconclusive_and_one_that_forks_is_not() {
    let folder = Folder::with_leaks();
    let audit = |kind| folder.audit(&format!("{SECRETS} -- ./leaks {kind}"));
    audit("counter").ends(
        3,
        "not deterministic: two runs on one secret differ, at leaks lookup+",
    );
    audit("fork").ends(0, "2 processes");
}

#[test]
fn a_leak_in_a_thread_is_found() {
    let audited = Folder::with_leaks().audit(&format!("{SECRETS} -- ./leaks thread"));
    assert_eq!(audited.ends(1, "").lines(), [line("LOOKUP")]);
}

#[test]
fn a_client_drives_a_server() {
    let folder = Folder::new();
    folder.compile(&fixture("server.c"), "peer", &[]);
    let audit = |kind, client| {
        folder.audit_with(
            "--random-secrets 2 --size 1 --observer page-fault",
            |command| {
                command.args(["--client", client, "--", "./peer", kind]);
            },
        )
    };
    let expected = line_of(&fixture("server.c"), "SERVE");
    assert_eq!(
        audit("serve", "./peer send").ends(1, "").lines(),
        [expected]
    );
    let forking = audit("fork", "./peer send").ends(1, "2 processes");
    assert_eq!(forking.lines(), [expected]);
    audit("serve", "false").ends(2, "the client false failed");
}

#[test]
fn a_stripped_program_is_named_by_its_debug_file() {
    let folder = Folder::with_leaks();
    let objcopy = |words: [&str; 3]| succeed(folder.command("objcopy").args(words));
    objcopy(["--only-keep-debug", "leaks", "leaks.debug"]);
    objcopy(["--strip-all", "--add-gnu-debuglink=leaks.debug", "leaks"]);
    let audit = || folder.audit(&format!("{SECRETS} -- ./leaks lookup"));
    assert_eq!(audit().ends(1, "leaks lookup+").lines(), [line("LOOKUP")]);
    folder.write("leaks.debug", "not an ELF file");
    audit().ends(1, "data  leaks+0x");
}
