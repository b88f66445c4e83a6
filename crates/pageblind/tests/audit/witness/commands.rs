//! `trace`, `audit` and `demo` with `--platform kernel`, and the `cache` observer on the model.

use abi::settings::Preset;
use audit::{
    model::{Observer, Sight},
    witness::Cue,
};

use super::{stage, target, watch, witness};
use crate::support::{Folder, repository, succeed};

#[test]
fn trace_has_the_walks_and_the_kernels_frames() {
    let folder = stage();
    folder.write("input", "p\x55");
    let words = "trace --platform kernel --stdin input -o trace -- ./witnessed";
    let said = succeed(&mut folder.pageblind(words));
    let trace = folder.read("trace");
    assert!(
        said.contains("accesses to") && trace.contains("# platform: kernel\n# defence: none\n")
    );
    for kind in [
        " x ",
        " r ",
        " w ",
        " table ",
        " kernel 1\n",
        " call 0\n",
        " reply 1\n",
    ] {
        assert!(trace.contains(kind), "{kind}");
    }
}

#[test]
fn audit_finds_the_secret_page_under_none() {
    let folder = stage();
    folder.write("a", b"p\x00");
    folder.write("b", b"p\x55");
    let words =
        "--platform kernel --secret a --secret b --observer page-fault --runs 14 -- ./witnessed";
    let audited = folder.audit(words).ends(1, "pages under none");
    assert_eq!(audited.json["platform"], "kernel");
    assert_eq!(audited.findings().len(), 1);
}

#[test]
#[ignore = "it boots 160 VMs"]
fn audit_finds_it_under_full_only_by_evicting() {
    let folder = stage();
    folder.write("a", b"p\x00\x00\x00\x00");
    folder.write("b", b"p\x55\x55\x55\x55");
    let observers = "--observer page-fault,accessed-bits,sibling,cache";
    let words = format!(
        "--platform kernel --defence full --secret a --secret b {observers} -- ./witnessed"
    );
    let audited = folder.audit(&words);
    println!("{}", audited.text);
    for observer in ["page-fault", "accessed-bits", "sibling", "cache"] {
        let leaks = &audited.cell("full", observer)["with_clock"]["leaks"];
        assert_eq!(*leaks, observer == "sibling");
    }
}

#[test]
#[ignore = "it takes minutes"]
fn demo_draws_the_picture() {
    let folder = Folder::new();
    let said = succeed(&mut folder.pageblind("demo --platform kernel -o out.png"));
    println!("{said}");
    assert!(said.matches(", in rows ").count() == 4 && said.contains("real kernel under QEMU"));
    assert!(
        std::fs::read(folder.path("out.png"))
            .unwrap()
            .starts_with(b"\x89PNG")
    );
}

#[test]
fn the_models_cache_observer_sees_lines_that_pages_hide() {
    let folder = stage();
    folder.write("a", b"l\x01");
    folder.write("b", b"l\x02");
    let words = "--secret a --secret b --observer sibling,cache --granularity line -- ./witnessed";
    let audited = folder.audit(words).ends(1, "pages under native");
    let leaks = ["sibling", "cache"]
        .map(|observer| audited.cell("native", observer)["pages"]["leaks"] == true);
    assert_eq!(leaks, [false, true]);
}

#[test]
fn what_the_witness_cannot_do_is_named() {
    let folder = stage();
    folder.write("a", "a");
    let picture = repository("crates/audit/tests/pictures/camera.jpg");
    std::fs::copy(picture, folder.path("in.jpg")).unwrap();
    let (audit, trace) = ("audit --random-secrets 2 --size 1", "trace -o trace");
    for (command, words, cause) in [
        (
            audit,
            "--observer cache -- true",
            "needs --granularity line",
        ),
        (
            audit,
            "--platform kernel --defence native -- true",
            "only rewritten programs",
        ),
        (
            audit,
            "--platform kernel --function f -- true",
            "no --function",
        ),
        (
            "audit",
            "--platform kernel --vary-random -- true",
            "no --vary-random",
        ),
        (
            trace,
            "--platform kernel --sensor timestamp -- true",
            "only the exact sensor",
        ),
        (
            trace,
            "--platform kernel --memory 1MiB -- true",
            "memory must be",
        ),
        (trace, "--platform kernel -- ./absent", "absent"),
        (
            trace,
            "--platform kernel --timeout 0.01 -- ./witnessed",
            "did not end within",
        ),
        (
            trace,
            "--insecure-no-colours -- true",
            "needs --platform kernel",
        ),
        (
            trace,
            "--platform kernel --accel monitor -- true",
            "needs --accel tcg",
        ),
        (
            "demo",
            "--platform kernel --accel kvm in.jpg",
            "needs --accel tcg",
        ),
    ] {
        let output = folder
            .pageblind(&format!("{command} {words}"))
            .output()
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        let is_named = said.contains(cause) && said.lines().count() == 1;
        assert!(
            output.status.code() == Some(2) && is_named,
            "{words}: {said}"
        );
    }
}

/// The run fails if any walk differs from QEMU's, as tables come and go.
#[test]
fn the_witness_starts_at_a_path_and_follows_forks() {
    let folder = stage();
    let mut target = target(&folder, "/bin/sh", b"");
    let (path, program) = (folder.path("input"), folder.path("witnessed"));
    let script = r#": <"$0"; echo w1 | "$1""#;
    let words = [
        "-c".into(),
        script.into(),
        path.clone().into(),
        program.into(),
    ];
    target.subject.command.extend(words);
    let mut witness = witness(Preset::None, Observer::AccessedBits);
    witness.cue = Cue::Path(path.into_os_string().into_encoded_bytes());
    let (seen, testimony) = watch(&target, &witness);
    assert_eq!(
        (seen[0].kind, seen[0].frame),
        (Sight::Call, libc::SYS_openat as u64)
    );
    assert!(testimony.totals.walks_checked > 1000);
}
