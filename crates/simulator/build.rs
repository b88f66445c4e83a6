fn main() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/src/image/layout.ld");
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
