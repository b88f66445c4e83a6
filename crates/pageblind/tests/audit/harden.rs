//! `pageblind harden`, and runs with its plans.

use std::{fs, process::Output, thread, time::Duration};

use serde_json::Value;

use crate::support::{Audited, Folder, fixture, repository, succeed};

/// Among them are indices whose accesses cross a word, a line and a page.
const OTHERS: [u16; 12] = [
    0, 1, 7, 63, 4089, 4095, 4096, 0x3456, 0x7ffd, 0x8000, 0xcfff, 0xffff,
];
const BOTH: &str = "--observer single-step,sibling";

fn secret(folder: &Folder, name: &str, ids: impl IntoIterator<Item = u16>) {
    folder.write(
        name,
        Vec::from_iter(ids.into_iter().flat_map(u16::to_le_bytes)),
    );
}

/// With secrets `a` and `b` to plan from, and `c` and `d` to try the plan on.
fn stage() -> Folder {
    let folder = Folder::new();
    folder.compile(&fixture("planned.c"), "tables", &[]);
    secret(&folder, "a", [0x1234, 0x9002, 0x4444]);
    secret(&folder, "b", [0xe001, 0x2345, 0xb0b1]);
    secret(&folder, "c", OTHERS);
    secret(&folder, "d", OTHERS.into_iter().rev());
    let bytes = (0..0x10008_u32).map(|at| (at.wrapping_mul(at) >> 7) as u8);
    folder.write("table.bin", Vec::from_iter(bytes));
    folder
}

fn ended(output: Output) -> Audited {
    Audited {
        status: output.status.code().unwrap(),
        text: String::from_utf8_lossy(&output.stdout).into(),
        error: String::from_utf8_lossy(&output.stderr).into(),
        json: Value::Null,
    }
}

fn command(folder: &Folder, words: &str) -> Audited {
    ended(folder.pageblind(words).output().unwrap())
}

fn harden(folder: &Folder, mode: &str) -> Audited {
    command(
        folder,
        &format!("harden --secret a --secret b -o plan -- ./tables {mode} {{}}"),
    )
}

/// Compares a run with the native one, and gives what pageblind said.
#[track_caller]
fn runs_the_same(folder: &Folder, options: &str, program: &str) -> String {
    let mut words = program.split(' ');
    let native = folder
        .command(words.next().unwrap())
        .args(words)
        .output()
        .unwrap();
    let words = format!("run --harden plan {options} -- {program}");
    let hardened = folder.pageblind(&words).output().unwrap();
    let said = String::from_utf8_lossy(&hardened.stderr).into_owned();
    assert!(
        native.status.success() && hardened.status.success(),
        "{words}: {said}"
    );
    assert!(
        native.stdout == hardened.stdout,
        "{words}: the output differs"
    );
    said
}

fn counted(folder: &Folder, name: &str) -> u64 {
    let stats: Value = serde_json::from_str(&folder.read("stats")).unwrap();
    stats[name].as_u64().unwrap()
}

/// A plan from two secrets closes the leak for two others, and changes no result.
#[track_caller]
fn closes(mode: &str, saying: &str) -> Folder {
    let folder = stage();
    let hardened = harden(&folder, mode).ends(0, saying);
    assert!(
        hardened.text.contains("no difference at this site"),
        "{}",
        hardened.text
    );
    let others = format!("{BOTH} --secret c --secret d -- ./tables {mode} {{}}");
    folder
        .audit(&format!("--defence none {others}"))
        .ends(1, "pages under none");
    folder
        .audit(&format!("--harden plan {others}"))
        .ends(0, "No leak found in 2 inputs");
    let said = runs_the_same(&folder, "--defence none", &format!("./tables {mode} c"));
    assert_eq!(said, "");
    folder
}

#[test]
fn a_row_is_copied_by_a_sweep_under_every_defence() {
    let folder = closes("rows", "copies by a sweep from a mapping of 452.0 KiB");
    for defence in ["pin", "blur", "shuffle", "full"] {
        let options = format!("--defence {defence} --on-alarm report");
        runs_the_same(&folder, &options, "./tables rows c");
    }
    // It hides pages, and claims no more.
    let words = "--harden plan --granularity line --secret a --secret b -- ./tables rows {}";
    folder.audit(words).ends(1, "called from tables get");
}

#[test]
fn detours_are_not_translated_on_demand() {
    let folder = stage();
    harden(&folder, "rows").ends(0, "sweep");
    let [bare, cold, warm] = ["", "--harden plan", "--harden plan"].map(|plan| {
        let words = format!("run --defence none --stats stats {plan} -- ./tables rows c");
        assert_eq!(command(&folder, &words).status, 0);
        counted(&folder, "translated_on_demand")
    });
    assert!(cold <= bare && warm <= bare, "{bare}, {cold}, {warm}");
}

/// The plan of `lengths`, for which a sweep is cheaper, with the ORAM and one more object.
fn stage_oram() -> Folder {
    let folder = stage();
    harden(&folder, "lengths").ends(0, "copies by a sweep from");
    let plan = folder.read("plan").replace("\"call\"", "\"oram\"");
    let file = "objects = [{ kind = \"file\", name = \"scratch\" }, ";
    folder.write("plan", plan.replace("objects = [", file));
    folder
}

#[test]
fn rows_are_read_through_the_oram() {
    let folder = stage_oram();
    let words = format!("--harden plan {BOTH} --secret c --secret d -- ./tables lengths {{}}");
    folder
        .audit(&words)
        .ends(0, "Not examined: the ORAM's own accesses");
    for options in [
        "--defence none",
        "--defence shuffle --on-alarm report",
        "--platform kernel --accel tcg --defence none",
    ] {
        runs_the_same(
            &folder,
            &format!("{options} --stats stats"),
            "./tables lengths c",
        );
        // Each row is padded to three pieces.
        assert_eq!(counted(&folder, "plan_oram_reads"), 3 * OTHERS.len() as u64);
    }
    folder.write("plan", folder.read("plan").replace("second", "first"));
    command(&folder, "run --harden plan -- ./tables lengths c")
        .ends(125, "serves no pointer that is written");
}

#[test]
fn the_oram_never_serves_what_has_changed() {
    let folder = stage_oram();
    folder.write("plan", folder.read("plan").replace("pad = 4000", "pad = 0"));
    for defence in ["none", "full"] {
        let options = format!("--defence {defence} --on-alarm report --stats stats");
        runs_the_same(&folder, &options, "./tables changed c");
        // Before each of eight changes, after the one that maps anew, and after the child's.
        assert_eq!(
            counted(&folder, "plan_oram_reads"),
            10 * OTHERS.len() as u64
        );
        assert_eq!(counted(&folder, "outside_plan"), 0);
    }
}

#[test]
fn the_oram_is_chosen_for_many_rows_of_a_large_object() {
    let folder = stage();
    let words = "harden --max-cost 100G --secret a --secret b -o plan -- ./tables large {}";
    command(&folder, words).ends(0, "copies by a sweep from a mapping of 64.0 MiB");
    secret(&folder, "a", (0..4096).map(|id| 16 * id));
    secret(&folder, "b", (0..4096).map(|id| 7 * id));
    command(&folder, words).ends(0, "reads a mapping of 64.0 MiB through the ORAM");
}

#[test]
fn all_loads_from_an_entry_are_planned_and_no_echo_is() {
    let folder = stage();
    harden(&folder, "entries").ends(1, "Lookups among them: 1 and 0.");
    let plan = folder.read("plan");
    let has = |function: &str| plan.contains(&format!("# tables {function}+"));
    assert!(has("load") && has("load_value") && !has("add"), "{plan}");
}

#[test]
fn a_length_is_padded() {
    let folder = closes("lengths", "copies by a sweep from");
    assert!(folder.read("plan").contains("pad = 4000"));
}

#[test]
fn a_table_that_is_written_is_swept() {
    let folder = closes("written", "copies by a sweep to");
    assert!(folder.read("plan").contains("kind = \"data\""));
    runs_the_same(&folder, "--defence none", "./tables threads c");
    runs_the_same(
        &folder,
        "--defence full --on-alarm report",
        "./tables written c",
    );
}

#[test]
fn a_comparison_is_swept() {
    closes("compared", "compares by a sweep of");
}

#[test]
fn a_mapped_file_is_swept_as_far_as_it_goes() {
    let folder = closes("file", "sweeps the file table.bin");
    runs_the_same(
        &folder,
        "--defence full --on-alarm report",
        "./tables file c",
    );
}

#[test]
fn a_heap_is_swept_while_it_grows() {
    closes("heap", "sweeps the heap");
}

#[test]
fn each_form_of_instruction_does_the_same_on_a_copy() {
    let folder = closes("forms", "and 6 more, of which 0 still differ");
    runs_the_same(
        &folder,
        "--defence blur --on-alarm report",
        "./tables forms d",
    );
}

#[test]
fn both_ways_of_a_branch_run() {
    closes("ways", "runs both ways");
}

#[test]
fn square_and_multiply_is_closed() {
    let folder = Folder::new();
    folder.compile(
        &repository("examples/square-and-multiply/leaky.c"),
        "leaky",
        &[],
    );
    let secrets = "--size 32 --random-secrets 4 -- ./leaky {}";
    command(&folder, &format!("harden -o plan {secrets}")).ends(0, "leaky.c:8");
    let others = folder.audit(&format!("--harden plan --seed 1 {secrets}"));
    others.ends(0, "No leak found in 4 inputs");
    folder.write("key", "an exponent of thirty-two bytes!");
    runs_the_same(&folder, "--on-alarm report", "./leaky key");
}

#[test]
fn a_branch_on_one_page_is_hidden_from_faults_and_not_from_steps() {
    let folder = stage();
    let others = "--secret c --secret d -- ./tables pages {}";
    let leaks =
        |audited: &Audited, observer| audited.cell("none", observer)["pages"]["leaks"] == true;
    assert!(leaks(
        &folder.audit(&format!("--defence none {others}")),
        "page-fault"
    ));
    harden(&folder, "pages").ends(
        1,
        "functions that start a page, and whose branches stay: 48",
    );
    let after = folder.audit(&format!("--harden plan {others}"));
    assert!(
        !leaks(&after, "page-fault") && leaks(&after, "single-step"),
        "{}",
        after.text
    );
}

#[test]
fn an_access_outside_is_right_counted_and_found() {
    let folder = stage();
    harden(&folder, "written").ends(0, "sweeps");
    let said = runs_the_same(
        &folder,
        "--defence none --stats stats",
        "./tables elsewhere c",
    );
    assert!(
        said.ends_with("outside the plan's objects, and not hidden: 24\n"),
        "{said}"
    );
    assert_eq!(counted(&folder, "outside_plan"), 24);
    let words = format!("--harden plan {BOTH} --secret a --secret b -- ./tables elsewhere {{}}");
    folder.audit(&words).ends(1, "called from tables add");

    // A move onto itself is swept only if it is one piece.
    folder.write("plan", folder.read("plan").replace("pad = 2000", "pad = 0"));
    for defence in ["none", "full"] {
        let options = format!("--defence {defence} --on-alarm report");
        let said = runs_the_same(&folder, &options, "./tables holes c");
        assert!(said.contains("not hidden: 6\n"), "{said}");
    }
}

#[test]
fn a_site_is_not_called_closed_while_it_differs() {
    let folder = stage();
    // The destination's pages follow the length, which no padding of the source hides.
    harden(&folder, "spilled").ends(1, "STILL DIFFERS");
}

#[test]
fn what_costs_too_much_is_left_out_and_named() {
    let folder = stage();
    let words = "harden --max-cost 1k --secret a --secret b -o plan -- ./tables rows {}";
    let said = command(&folder, words).ends(1, "Left out, since --max-cost is 1000");
    assert!(
        said.text.starts_with("The plan has no site"),
        "{}",
        said.text
    );
}

#[test]
fn a_plan_for_another_build_is_refused() {
    let folder = stage();
    harden(&folder, "rows").ends(0, "sweep");
    fs::copy(folder.path("tables"), folder.path("copy")).unwrap();
    runs_the_same(&folder, "--defence none", "./copy rows c");

    // Only the hash of a file that has rested is kept in the cache.
    thread::sleep(Duration::from_secs(3));
    runs_the_same(&folder, "--defence none", "./tables rows c");
    let mut bytes = fs::read(folder.path("tables")).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    folder.write("tables", &bytes);
    folder.write("copy", &bytes);
    command(&folder, "run --harden plan -- ./tables rows c").ends(126, "for another build of");
    command(&folder, "run --harden plan -- ./copy rows c").ends(126, "is not for \"copy\"");
    let words = "--harden plan --secret a --secret b -- ./tables rows {}";
    folder.audit(words).ends(2, "for another build of");
    folder
        .audit(&format!("--defence native {words}"))
        .ends(2, "takes no --harden");
}

#[test]
fn a_plan_follows_a_script_into_its_children() {
    let folder = stage();
    folder.write("script", "exec ./tables rows \"$1\"\n");
    let words = "harden --secret a --secret b -o plan -- sh script {}";
    command(&folder, words).ends(0, "no difference at this site");
    folder.write("script", "./tables rows \"$1\"; true\n");
    assert_eq!(runs_the_same(&folder, "--defence none", "sh script c"), "");
    folder.write("script", "true\n");
    let said = runs_the_same(&folder, "--defence none", "sh script c");
    assert!(said.contains("tables was never loaded"), "{said}");
}

#[test]
fn a_manifest_holds_its_plan_and_measures_it() {
    let folder = stage();
    harden(&folder, "written").ends(0, "sweeps");
    let init = |options: &str| {
        let program = "--defence none --input c -- ./tables elsewhere c";
        command(&folder, &format!("init --force {options} {program}")).status
    };
    let measure = || succeed(&mut folder.pageblind("measure pageblind.toml"));
    let run = || command(&folder, "run --manifest pageblind.toml");
    assert_eq!(init("--harden plan"), 0);
    let (whole, measured) = (folder.read("pageblind.toml"), measure());
    assert_eq!(
        run().error,
        "pageblind: accesses outside the plan's objects, and not hidden: 24\n"
    );
    command(&folder, "init --update").ends(0, "wrote");
    assert_eq!(measure(), measured);

    folder.write("pageblind.toml", whole.replace("pad = 2000", "pad = 2001"));
    assert_ne!(measure(), measured);
    folder.write("pageblind.toml", &whole);
    folder.compile(&fixture("planned.c"), "tables", &["-O1"]);
    command(&folder, "init --update").ends(125, "the plan is for a build of tables");
    assert_eq!(init(""), 0);
    assert!(run().error.is_empty() && !folder.read("pageblind.toml").contains("harden"));
}

#[test]
fn a_plan_of_version_1_still_closes_its_leak() {
    let folder = stage();
    let stored = repository("crates/pageblind/tests/fixtures/version-1");
    fs::copy(stored.join("lookup"), folder.path("lookup")).unwrap();
    fs::copy(stored.join("plan.toml"), folder.path("plan")).unwrap();
    let words = format!("{BOTH} --secret a --secret b -- ./lookup");
    folder
        .audit(&format!("--defence none {words}"))
        .ends(1, "LEAK");
    folder
        .audit(&format!("--harden plan {words}"))
        .ends(0, "No leak found");

    let plan = folder.read("plan");
    for (old, new, why) in [
        (
            "version = 1",
            "version = 2\nmore = 1",
            "line 2: `version`: this pageblind reads plans",
        ),
        ("\"sweep\"", "\"swept\"", "did you mean `sweep`?"),
        ("objects", "object", "did you mean `objects`?"),
        (
            "module = \"lookup\"",
            "module = \"other\"",
            "which is not listed",
        ),
    ] {
        folder.write("plan", plan.replace(old, new));
        command(&folder, "run --harden plan -- ./lookup").ends(125, why);
    }
    folder.write(
        "plan",
        plan.replace("\naddress = 0x", "\naddress = 0x400000 # "),
    );
    command(&folder, "run --harden plan -- ./lookup").ends(126, "cannot be applied to lookup");
}

#[test]
fn the_kernel_sweeps_too() {
    let folder = stage();
    harden(&folder, "written").ends(0, "sweeps");
    let options = "--platform kernel --accel tcg --defence none";
    let said = runs_the_same(&folder, options, "./tables holes c");
    assert!(said.contains("not hidden: 12\n"), "{said}");
}
