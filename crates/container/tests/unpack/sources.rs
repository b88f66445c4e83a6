//! The forms that a container comes in, its digests, and the cache.

use std::{fs, io::Write, thread};

use flate2::{Compression, write::GzEncoder};
use pageblind_container::Unpacking::{Afresh, Once};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};

use crate::layout::*;

fn layer(text: &str) -> Vec<u8> {
    tar(&[file("text", text)])
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_compression_gives_one_container() {
    let plain = layer("same");
    let (config, (head, tail)) = (config(&[layer("same")], Value::Null), plain.split_at(514));
    let zstd = |bytes: &[u8]| compress_to_vec(bytes, CompressionLevel::Fastest);
    let skipped = b"\x50\x2a\x4d\x18\x02\0\0\0ab".to_vec();
    let blobs = [
        plain.clone(),
        [gzip(head), gzip(tail)].concat(),
        [skipped.clone(), zstd(head), zstd(tail), skipped].concat(),
    ];
    for blob in blobs {
        let layout = Layout::with(&config, &[blob]);
        let container = layout.open();
        assert_eq!(read(&container, "text"), "same");
        let id = sha256(config.to_string().as_bytes());
        assert_eq!(format!("sha256:{}", container.id()), id);
    }
}

/// As Docker wrote them before version 25, with a link for a layer that it has twice.
#[test]
fn dockers_archive_opens_plain_or_compressed() {
    let layers = [layer("a"), layer("b"), layer("a")];
    let config = config(&layers, Value::Null).to_string();
    let name = format!("{}.json", &sha256(config.as_bytes())[7..]);
    let paths = ["1/layer.tar", "2/layer.tar", "3/layer.tar"];
    let list = json!([{"Config": name, "RepoTags": ["app:latest"], "Layers": paths}]);
    let archive = |config: &str, second: &[u8]| {
        tar(&[
            entry(tar::EntryType::Regular, paths[0], 0, &layers[0]),
            entry(tar::EntryType::Regular, paths[1], 0, second),
            symlink(paths[2], "../1/layer.tar"),
            file(&name, config),
            file("./manifest.json", &list.to_string()),
        ])
    };
    let (layout, whole) = (Layout::empty(), archive(&config, &layers[1]));
    let save = |bytes: &[u8]| fs::write(layout.path("app.tar"), bytes).unwrap();
    for bytes in [whole.clone(), gzip(&whole)] {
        save(&bytes);
        let container = layout.open_as("app.tar:app", Afresh).unwrap();
        assert_eq!(read(&container, "text"), "a");
    }
    let changed = config.replace("null", "{}");
    for (bytes, words) in [
        (archive(&config, &layer("c")), "layer 2: it does not match"),
        (
            archive(&config, &gzip(&layer("c"))),
            "layer 2: it does not match",
        ),
        (archive(&changed, &layers[1]), ".json: it does not match"),
        (whole[..1000].into(), "cut short"),
        (layer("exported"), "docker export"),
        (Vec::new(), "docker save"),
        (vec![b'x'; 600], "no tar archive"),
        (b"\xff\xfe1\0/\0".into(), "UTF-16"),
    ] {
        save(&bytes);
        layout.assert_refused("app.tar", words);
    }
    layout.assert_refused("redis:7", "pulls no images");
}

#[test]
fn a_change_of_any_blob_is_refused_before_and_after_the_first_start() {
    let (config, blob) = (config(&[layer("a")], Value::Null), gzip(&layer("a")));
    let layout = Layout::with(&config, &[blob]);
    for _ in ["cold", "warm"] {
        for name in names(&layout.path("oci/blobs/sha256")) {
            let path = layout.blob_path(&format!("sha256:{name}"));
            let bytes = fs::read(&path).unwrap();
            // Longer, since a file's times may miss a change this quick.
            fs::write(&path, [&bytes[..], b" "].concat()).unwrap();
            layout.assert_refused("oci", &format!("does not match its digest sha256:{name}"));
            fs::write(&path, bytes).unwrap();
        }
        layout.open_as("oci", Once).unwrap();
    }
    // All digests but the configuration's follow the change.
    layout.list(&[
        layout.add(&config, &[gzip(&layer("longer"))]),
        json!({"digest": "", "size": 0, "platform": {"os": "", "architecture": ""}}),
    ]);
    layout.assert_refused("oci", "layer 1: it does not match");
}

#[test]
fn a_name_and_the_platform_choose_among_several() {
    let layout = Layout::empty();
    let add = |text: &str| layout.add(&config(&[layer(text)], Value::Null), &[layer(text)]);
    let with = |mut descriptor: Value, key: &str, value: Value| {
        descriptor[key] = value;
        descriptor
    };
    let name = |own, name| {
        with(
            own,
            "annotations",
            json!({"org.opencontainers.image.ref.name": name}),
        )
    };
    let on = |own, cpu| with(own, "platform", json!({"os": "linux", "architecture": cpu}));
    let index = |all: &[Value]| layout.blob(json!({"manifests": all}).to_string());
    let huge = json!({"digest": sha256(b""), "size": 65_u64 << 30});
    let huge = layout.blob(json!({"config": huge, "layers": [huge]}).to_string());
    let foreign = with(config(&[], Value::Null), "architecture", "arm64".into());
    layout.list(&[
        name(add("one"), "library/app:1"),
        name(
            index(&[
                on(add("arm"), "arm64"),
                on(add("two"), "amd64"),
                on(add("v3"), "amd64"),
            ]),
            "2",
        ),
        name(index(&[on(add("arm"), "arm64")]), "arm"),
        name(layout.add(&foreign, &[]), "foreign"),
        name(
            json!({"digest": "sha256:../../index.json", "size": 1}),
            "path",
        ),
        name(huge, "huge"),
    ]);
    for (name, text) in [("oci:1", "one"), ("oci:app:1", "one"), ("oci:2", "two")] {
        assert_eq!(read(&layout.open_as(name, Afresh).unwrap(), "text"), text);
    }
    for (name, words) in [
        ("oci", "several images"),
        ("oci:3", "library/app:1"),
        ("oci:arm", "no image for linux/amd64"),
        ("oci:foreign", "linux/arm64"),
        ("oci:path", "no SHA-256 digest"),
        ("oci:huge", "at most 64 GiB"),
    ] {
        layout.assert_refused(name, words);
    }
}

#[test]
fn the_configuration_gives_the_command_and_the_environment() {
    let layers = [tar(&[file("etc/passwd", "app:x:7:8::/home/app:\n")])];
    let with = |start| Layout::with(&config(&layers, start), &layers);
    let layout = with(json!({
        "Entrypoint": ["start", "-x"], "Cmd": ["own"], "Env": ["A=b=c", "PATH=/opt"],
        "WorkingDir": "srv/", "User": "app", "Volumes": {"/data": {}},
    }));
    let container = layout.open();
    let command = |entry_point, given: &[&str]| {
        let given = Vec::from_iter(given.iter().map(|&word| String::from(word)));
        container.command(entry_point, given).join(" ")
    };
    assert_eq!(command(None, &[]), "start -x own");
    assert_eq!(command(None, &["given"]), "start -x given");
    assert_eq!(command(Some("other"), &[]), "other");
    assert_eq!(command(Some(""), &["given"]), "given");
    let environment = json!({"A": "b=c", "HOME": "/home/app", "PATH": "/opt"});
    assert_eq!(json!(container.environment), environment);
    assert_eq!(container.absolute("a"), "/srv/a");
    assert_eq!(Vec::from_iter(container.missing_volumes()), ["/data"]);

    for (start, words) in [
        (json!({"User": "other"}), "/etc/passwd lacks"),
        (json!({"User": "7:other"}), "/etc/group lacks"),
        (json!({"Env": ["=a"]}), "NAME=VALUE"),
    ] {
        assert!(
            with(start)
                .open_as("oci", Afresh)
                .err()
                .unwrap()
                .contains(words)
        );
    }
}

#[test]
fn first_starts_share_one_folder_and_remove_what_a_crash_left() {
    let layout = Layout::of(&[layer("a")]);
    let in_use = layout.open();
    let left = layout.path("cache/containers-1/draft-left/root");
    fs::create_dir_all(&left).unwrap();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(read(&layout.open_as("oci", Once).unwrap(), "text"), "a"));
        }
    });
    assert!(!left.exists() && read(&in_use, "text") == "a");
    drop(in_use);
    assert_eq!(layout.stored().len(), 1);
}

#[test]
fn the_cache_is_believed_unless_it_is_unpacked_afresh_or_gone() {
    let layout = Layout::of(&[layer("a")]);
    let text = |unpacking| read(&layout.open_as("oci", unpacking).unwrap(), "text");
    let kept = on_host(&layout.open_as("oci", Once).unwrap(), "text");
    fs::write(kept, "changed").unwrap();
    assert_eq!([text(Once), text(Afresh)], ["changed", "a"]);
    fs::remove_dir_all(layout.stored()[0].join("root")).unwrap();
    assert_eq!(text(Once), "a");

    let open_to_all = std::os::unix::fs::PermissionsExt::from_mode(0o777);
    fs::set_permissions(layout.path("cache/containers-1"), open_to_all).unwrap();
    layout.assert_refused("oci", "this user's alone");
}
