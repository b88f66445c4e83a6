//! What the first release stored still opens.

use std::fs;

use pageblind::{Preset, tenant};

use crate::support::{Folder, Launch, PAGEBLIND, fixture_path};

/// Of the manifest, under that release's runtime.
const MEASUREMENT: &str = "863402cae66b6cd1075d4e32ff5d37cf81bcde5dac8f786ac0bba38261fe9748";

fn stored(name: &str) -> String {
    fs::read_to_string(fixture_path("released").join(name)).unwrap()
}

fn with_program() -> Folder {
    let folder = Folder::new();
    folder.write_executable("tiny", fs::read(fixture_path("released/tiny")).unwrap());
    folder
}

#[test]
fn its_manifest_opens_runs_and_can_be_renewed() {
    let manifest = tenant::load_manifest(fixture_path("released/manifest.toml")).unwrap();
    assert_eq!(manifest.arguments, ["./tiny", "one", "two words"]);
    assert_eq!(manifest.environment["GREETING"], "a \"b\"");
    assert_eq!(manifest.settings.preset, Preset::Shuffle);
    assert!(manifest.private.memory.contains("/run/secrets"));

    let folder = with_program();
    let here = folder.path("tiny").parent().unwrap().display().to_string();
    folder.write(
        "pageblind.toml",
        stored("manifest.toml").replace("/tmp/released", &here),
    );
    assert_eq!(folder.confined(&[], &[]).end().success(), "hi\n");
    folder.init(&["--update"], &[]);
    let ended = folder.confined(&[], &[]).end();
    assert!(ended.success() == "hi\n" && ended.steady_stderr().is_empty());
}

#[test]
fn its_bundle_verifies() {
    let folder = Folder::new();
    let verify = |nonce: &str| {
        let mut command = folder.native(&[PAGEBLIND, "verify", "--insecure-dev-attestation"]);
        command.arg(fixture_path("released/bundle.json"));
        command.args(["--measurement", MEASUREMENT, "--nonce", nonce]);
        command.args(["--channel-key", &"11".repeat(32)]).end()
    };
    assert!(verify("c0ffee").success().starts_with("verified"));
    assert!(verify("c0ffef").text().starts_with("rejected: nonce\n"));
}

/// No command reads a trace. Users' own tools do, so today's must have the same form.
#[test]
fn its_trace_reads_as_todays_does() {
    fn read(trace: &str) -> (Vec<&str>, Vec<(&str, u64)>) {
        let (header, events): (Vec<_>, Vec<_>) =
            trace.lines().partition(|own| own.starts_with('#'));
        let events = events.into_iter().map(|line| {
            let [clock, kind, number] = Vec::from_iter(line.split(' ')).try_into().unwrap();
            clock.parse::<u64>().unwrap();
            let number = u64::from_str_radix(number, 16).unwrap();
            (kind, number)
        });
        let names = header.into_iter().filter_map(|line| line.split(':').next());
        let calls = events.filter(|(kind, _)| !matches!(*kind, "x" | "r" | "w"));
        (names.collect(), calls.collect())
    }
    let folder = with_program();
    let words = [PAGEBLIND, "trace", "-o", "trace", "--", "./tiny"];
    folder.native(&words).end().success();
    let (old, new) = (
        stored("trace.txt"),
        fs::read_to_string(folder.path("trace")).unwrap(),
    );
    let ((old_names, old_calls), (names, calls)) = (read(&old), read(&new));
    assert!(old_names.iter().all(|name| names.contains(name)), "{new}");
    assert!(calls == old_calls && calls.contains(&("reply", 3)), "{new}");
}
