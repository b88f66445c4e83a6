//! The build script of each freestanding image.

use std::{env, path::PathBuf};

fn main() {
    // Asked at each run, since a target folder may be copied to another tree.
    let own = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    // Those that run on Linux share a layout.
    let layouts = [own.clone(), own.join("../linux")].map(|own| own.join("src/image/layout.ld"));
    let layout = layouts.iter().find(|layout| layout.exists());
    let layout = &layout.expect("there is a layout").display().to_string();
    for argument in [
        "-nostartfiles",
        "-nostdlib",
        "-static",
        "-no-pie",
        "-T",
        layout,
    ] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rerun-if-changed={layout}");
}
