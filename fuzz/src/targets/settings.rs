//! What owners write: manifests and options, and the form in which they reach the runtime.

use abi::{launch::Launch, path};
use attest::{
    input::from_hex,
    manifest::{Manifest, parse, to_toml, trial, units},
    sealing_key,
    snp::Tcb,
};
use audit::Client;

use super::shielded::undefended;

const MANIFEST: &str = r#"version = 1
program = "/program"
arguments = ["program", 'a "b"', """
c"""]
entry_points = ["f"]
environment = { HOME = "/", "é" = "\u0001" }
defence = { resident = "32 MiB" }
host = { list = ["/"], read = ["/a/../etc"], write = ["/out"], listen = [0], connect = ["443"] }
private = { memory = ["/a"], sealed = ["/sealed"] }
log = { calls = ["default", "kill"], size = "32M", when_full = "block" }
[files]
"/program" = "0000000000000000000000000000000000000000000000000000000000000000"
"#;

pub fn example() -> Manifest {
    parse(MANIFEST.as_bytes()).unwrap()
}

pub fn manifest(input: &[u8]) -> bool {
    let Ok(manifest) = parse(input).map_err(|invalid| invalid.to_string()) else {
        return false;
    };
    trust::measurement::measure(&manifest, &[0; 32]);
    assert_eq!(parse(to_toml(&manifest).as_bytes()), Ok(manifest));
    true
}

pub fn manifests() -> Vec<Vec<u8>> {
    let whole = to_toml(&example());
    let lines = whole.lines().filter(|line| !line.starts_with('#'));
    vec![
        MANIFEST.into(),
        lines.collect::<Vec<_>>().join("\r\n").into(),
    ]
}

/// Settings that pass as valid must make a defence.
pub fn launch(input: &[u8]) -> bool {
    let Ok(launch) = serde_json::from_slice::<Launch>(input) else {
        return false;
    };
    let valid = defence::validate(&launch.settings).is_ok();
    if valid {
        defence::Defence::new(&launch.settings, [0; 32]);
    }
    valid
}

pub fn launches() -> Vec<Vec<u8>> {
    let enforced = Launch::of_manifest(example());
    [undefended(), enforced]
        .map(|launch| serde_json::to_vec(&launch).unwrap())
        .into()
}

/// Options, paths, key files and the notes of a trial run.
pub fn option(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else {
        return false;
    };
    if let Ok(levels) = text.parse::<Tcb>() {
        assert_eq!(levels.to_string().parse(), Ok(levels));
    }
    _ = (
        from_hex(text),
        units::size(text),
        units::count(text),
        units::budget(text),
    );
    _ = (sealing_key::parse(input), trial::uses(input));
    let path = path::resolve(b"/base", input);
    assert_eq!(path::resolve(b"/other", &path), path);
    Client::parse(text).is_ok()
}

pub fn options() -> Vec<Vec<u8>> {
    [
        "snp=24,ucodeSPL=0xdb",
        "0xAB:cd",
        "1.5 GiB",
        "100_000:64",
        "curl 'a b'",
        "/a/./../b",
        r#"{"Read":[47]} {"Listen":80}"#,
        &"0f".repeat(32),
    ]
    .map(Vec::from)
    .into()
}
