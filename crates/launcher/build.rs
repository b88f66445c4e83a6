//! Builds the freestanding images and QEMU's plugin, which the launcher embeds.
//!
//! Their hashes are part of every measurement, so they must not depend on where they are built.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

const TARGET: &str = "x86_64-unknown-linux-gnu";
const SOURCES: &[&str] = &[
    "Cargo.toml",
    "Cargo.lock",
    "scripts/link-image.rs",
    "crates/abi",
    "crates/oblivious",
    "crates/rewrite",
    "crates/detour",
    "crates/defence",
    "crates/platform",
    "crates/linux",
    "crates/space",
    "crates/shield",
    "crates/trust",
    "crates/process",
    "crates/proxy",
    "crates/ring0",
    "crates/integrity",
    "crates/kernel",
    "crates/observe",
    "crates/witness",
    "crates/snp",
    "crates/simulator",
];

fn main() {
    let root = variable("CARGO_MANIFEST_DIR").join("../..");
    let root = root.canonicalize().expect("the workspace is there");
    let out = variable("OUT_DIR");
    // Beside the profiles' own folders, so that checks, tests and releases share one build.
    let target_dir = out
        .ancestors()
        .nth(4)
        .expect("OUT_DIR is deep in the target folder")
        .join("images");

    build(
        &root,
        &target_dir,
        &["process", "proxy", "kernel", "witness"],
    );
    // Apart, or the features that it asks of shared crates would change the trusted images.
    build(&root, &target_dir, &["simulator"]);

    let built = target_dir.join(TARGET).join("image");
    let [runtime, ..] = ["runtime", "proxy", "kernel", "simulator"].map(|name| {
        let image = fs::read(built.join(format!("pageblind-{name}"))).expect("cargo built it");
        fs::write(out.join(name), &image).expect("OUT_DIR is writable");
        image
    });
    fs::copy(built.join("libpageblind_witness.so"), out.join("witness")).expect("cargo built it");
    println!(
        "cargo::rustc-env=RUNTIME_ID={}",
        &blake3::hash(&runtime).to_hex()[..16]
    );
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
    }
}

fn build(root: &Path, target_dir: &Path, images: &[&str]) {
    let mut cargo = Command::new(variable("CARGO"));
    cargo.current_dir(root);
    cargo.args(["build", "--locked", "--profile=image", "--features=image"]);
    cargo.args(
        images
            .iter()
            .map(|name| format!("--package=pageblind-{name}")),
    );
    cargo
        .args(["--target", TARGET, "--target-dir"])
        .arg(target_dir);
    // The outer build's flags, profiles and lints are for a hosted program.
    cargo
        .env("CARGO_ENCODED_RUSTFLAGS", remapping(root, target_dir))
        .env("CARGO_INCREMENTAL", "0")
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"CARGO_PROFILE_") {
            cargo.env_remove(name);
        }
    }
    assert!(
        cargo.status().expect("cargo runs").success(),
        "the images did not build"
    );
}

fn variable(name: &str) -> PathBuf {
    env::var_os(name).expect("cargo sets it").into()
}

/// Flags that give fixed names to this machine's folders, which panic messages would hold.
fn remapping(root: &Path, target_dir: &Path) -> String {
    let mut names = vec![
        (root.to_owned(), "/pageblind".to_owned()),
        (target_dir.to_owned(), "/target".to_owned()),
        standard_library(),
    ];
    // Each mirror of the registry has a folder of its own.
    let registries = fs::read_dir(variable("CARGO_HOME").join("registry/src"));
    let registries = registries.into_iter().flatten().flatten();
    names.extend(registries.map(|registry| (registry.path(), "/crates".to_owned())));
    // The last match wins, and one folder may hold another.
    names.sort();
    let flag =
        |(from, to): &(PathBuf, String)| format!("--remap-path-prefix={}={to}", from.display());
    Vec::from_iter(names.iter().map(flag)).join("\x1f")
}

/// Where the `rust-src` component lies, and what the compiler calls that folder without it.
fn standard_library() -> (PathBuf, String) {
    let ask = |question: &str| {
        let answer = Command::new(variable("RUSTC")).arg(question).output();
        String::from_utf8_lossy(&answer.expect("rustc runs").stdout).into_owned()
    };
    let version = ask("-vV");
    let commit = (version.lines()).find_map(|line| line.strip_prefix("commit-hash: "));
    (
        Path::new(ask("--print=sysroot").trim_end()).join("lib/rustlib/src/rust"),
        format!("/rustc/{}", commit.unwrap_or_default()),
    )
}
