//! `pageblind serve`, and its tenants.

mod channel;
mod delivery;
mod enclaves;
mod logs;
mod operating;
mod quotas;
mod restarts;
mod sealed;

use std::{fmt::Debug, thread, time::Duration};

use pageblind::tenant::{Client, End, Manifest, Result};

use crate::support::{Folder, monitor::manifest, page};

const ENTRY_POINTS: [&str; 10] = [
    "greet",
    "count",
    "reverse",
    "swap_secret",
    "ring",
    "fail",
    "overrun",
    "crash",
    "absent",
    "draw",
];

/// Of `fixtures/served.c`, with these arguments. It may write in the folder.
fn fixture(folder: &Folder, arguments: &[&str]) -> Manifest {
    folder.compile("served.c", &["-rdynamic"]);
    let mut manifest = manifest(
        folder,
        &["--private", "/run/secrets"],
        &["./served", "trial"],
    );
    manifest
        .arguments
        .splice(1.., arguments.iter().map(|&word| word.into()));
    manifest.entry_points.extend(ENTRY_POINTS.map(String::from));
    manifest.host.write.insert(manifest.directory.clone());
    manifest
}

/// Its end, its standard output and its standard error.
#[track_caller]
fn wait(client: &mut Client, enclave: u64) -> (End, String, String) {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let end = client.wait(enclave, &mut stdout, &mut stderr).unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into();
    (end, text(stdout), text(stderr))
}

#[track_caller]
fn assert_fails(result: Result<impl Debug>, words: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(words), "wanted {words:?} in {error:?}");
}

fn until(mut holds: impl FnMut() -> bool) {
    assert!((0..60_000).any(|_| holds() || (thread::sleep(Duration::from_millis(5)), false).1));
}

/// What [`follow`]'s sessions begin with. `serve` also attests, for the tenant `alice`.
pub const PRELUDE: &str = r#"
    export PAGEBLIND_TENANT=alice
    serve() {
        rm -f serve.out
        pageblind serve --platform $PLATFORM --insecure-dev-attestation "$@" &> serve.out & MONITOR=$!
        until grep -qs listening serve.out || ! kill -0 $!; do sleep 0.02; done
        pageblind tenant attest --insecure-dev-attestation > /dev/null
    }
    stop() { kill -$1 $MONITOR; wait $MONITOR; true; } 2> /dev/null
    init() { pageblind init -o app.toml --defence none "$@" &> /dev/null; }
    provision() { pageblind tenant provision app.toml "$@" > /dev/null; }
    ended() { until pageblind enclave list | grep -q "^$1 .*ended"; do sleep 0.02; done; }
    pageblind tenant new alice > /dev/null"#;

/// Runs a session that is written as the manual's are.
fn follow(folder: &Folder, platform: &str, session: &str) {
    let lines = Vec::from_iter(session.trim().lines().map(str::trim_start));
    let text = format!("```console\n{}\n```", lines.join("\n"));
    let prelude = (format!("PLATFORM={platform}{PRELUDE}"), Vec::new());
    folder.follow(&[vec![prelude], page::steps(&text)].concat());
}
