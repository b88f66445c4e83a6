//! Container images. Whatever they hold, nothing may appear beside the cache or stay in it.

// The library's own tests use the rest of it.
#[allow(dead_code)]
#[path = "../../../crates/container/tests/unpack/layout.rs"]
mod layout;

use std::fs;

use container::Unpacking;
use layout::*;
use serde_json::{Value, json};

fn opens(layout: &Layout, name: &str) -> bool {
    let before = names(&layout.path(""));
    let is_open = layout.open_as(name, Unpacking::Afresh).is_ok();
    assert!(layout.stored().is_empty());
    fs::remove_dir_all(layout.path("cache")).unwrap();
    assert_eq!(names(&layout.path("")), before);
    is_open
}

/// Each block that claims to be a header gets its checksum, which a fuzzer would seldom find.
fn mended(input: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    for block in bytes.as_chunks_mut::<512>().0 {
        if block[257..].starts_with(b"ustar") {
            let mut header = tar::Header::from_byte_slice(block).clone();
            header.set_cksum();
            *block = *header.as_bytes();
        }
    }
    bytes
}

/// It is applied twice, so that it also meets its own files as a lower layer's.
pub fn layer(input: &[u8]) -> bool {
    opens(&Layout::of(&[mended(input), mended(input)]), "oci")
}

pub fn layers() -> Vec<Vec<u8>> {
    vec![tar(&[
        folder("a/"),
        symlink("b", "../../../a"),
        file("b/c", "text"),
        link("d", "a/c"),
        file("b/.wh..wh..opq", ""),
        file(".wh.e", ""),
        entry(tar::EntryType::XHeader, "", 0, b"10 path=f\n"),
        file("g", ""),
    ])]
}

pub fn archive(input: &[u8]) -> bool {
    let layout = Layout::empty();
    fs::write(layout.path("archive"), mended(input)).unwrap();
    opens(&layout, "archive")
}

pub fn archives() -> Vec<Vec<u8>> {
    let layer = file("etc/passwd", "app:x:7:8::/home:\n");
    let start = json!({"Env": ["A=b"], "User": "app:0", "Volumes": {"/data": {}}});
    let config = config(std::slice::from_ref(&layer), start).to_string();
    let list = json!([{"Config": "config", "RepoTags": Value::Null, "Layers": ["link"]}]);
    let docker = tar(&[
        entry(tar::EntryType::Regular, "layer", 0, &layer),
        symlink("link", "layer"),
        file("config", &config),
        file("manifest.json", &list.to_string()),
    ]);
    let level = ruzstd::encoding::CompressionLevel::Fastest;
    vec![
        ruzstd::encoding::compress_to_vec(&docker[..], level),
        docker,
    ]
}
