fn main() {
    // Asked at each run, since a target folder may be copied to another tree.
    let own = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    let script = &format!("{own}/../linux/src/image/layout.ld");
    for argument in [
        "-nostartfiles",
        "-nostdlib",
        "-static",
        "-no-pie",
        "-T",
        script,
    ] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rerun-if-changed={script}");
}
