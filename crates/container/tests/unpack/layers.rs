//! What layers make, and what they cannot.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
};

use pageblind_container::Unpacking;
use tar::EntryType;

use crate::layout::*;

#[test]
fn modes_times_and_links_are_kept() {
    let long = format!("deep/{}", "n".repeat(200));
    let layout = Layout::of(&[
        tar(&[
            folder("./"),
            entry(EntryType::Directory, "./usr/lib/", 0o555, &[]),
            entry(EntryType::Regular, "/usr/lib/tool", 0o6751, b"tool"),
            symlink("lib", "usr/lib"),
            entry(EntryType::Directory, "shared", 0o1777, &[]),
            entry(EntryType::Fifo, "pipe", 0o620, &[]),
            entry(EntryType::Char, "device", 0o666, &[]),
            entry(EntryType::XGlobalHeader, "remark", 0, b"13 comment=a\n"),
            file(&long, "long"),
        ]),
        tar(&[file("lib/added", "added"), link("same", "./lib/tool")]),
    ]);
    let container = layout.open();
    let status = |name| on_host(&container, name).metadata().unwrap();
    let modes = ["lib", "lib/tool", "shared", "pipe", "deep", "tmp"];
    let modes = modes.map(|name| status(name).mode() & 0o7777);
    assert_eq!(modes, [0o755, 0o751, 0o1777, 0o620, 0o755, 0o1777]);
    assert_eq!(
        ["lib", "same"].map(|own| status(own).mtime() as u64),
        [TIME; 2]
    );
    assert_eq!(status("same").ino(), status("usr/lib/tool").ino());
    assert!(status("pipe").file_type().is_fifo());
    assert_eq!(read(&container, "usr/lib/added"), "added");
    assert_eq!(read(&container, &long), "long");
    assert!(read(&container, "etc/hosts").contains("localhost"));
    let all = "deep dev etc lib pipe proc same shared sys tmp usr";
    assert_eq!(names(&on_host(&container, "/")).join(" "), all);
}

#[test]
fn whiteouts_hide_only_what_lower_layers_have() {
    let lower = [
        "a/gone",
        "a/kept",
        "a/tree/x",
        "a/again",
        "b/old",
        "b/sub/old",
        "c/file",
    ];
    let mut lower = Vec::from(lower.map(|name| file(name, "lower")));
    lower.extend([
        link("twin", "a/kept"),
        file("c/folder/x", ""),
        symlink("a/link", "kept"),
    ]);
    let upper = [
        file("a/.wh.gone", ""),
        file("a/.wh.tree", ""),
        file("a/.wh.link", ""),
        file("a/.wh.never", ""),
        file("a/again", "upper"),
        file("a/.wh.again", ""),
        file("b/sub/early", ""),
        file("b/.wh..wh..opq", ""),
        file("b/late", ""),
        folder("c/file"),
        file("c/folder", "upper"),
        file("twin", "upper"),
    ];
    let layout = Layout::of(&[tar(&lower), tar(&upper)]);
    let container = layout.open();
    let lists = ["a", "b", "b/sub", "c/file"].map(|own| names(&on_host(&container, own)).join(" "));
    assert_eq!(lists, ["again kept", "late sub", "early", ""]);
    let texts = ["a/kept", "a/again", "c/folder", "twin"].map(|own| read(&container, own));
    assert_eq!(texts, ["lower", "upper", "upper", "upper"]);
}

/// Each pair of a link and an entry that goes through it, in one layer and in two.
#[test]
fn no_entry_reaches_outside() {
    let outside = tempfile::tempdir().unwrap();
    let (place, victim) = (outside.path(), outside.path().join("hosts"));
    fs::write(&victim, "").unwrap();
    let state = || {
        let all = [place, &victim].map(|own| own.metadata().unwrap());
        all.map(|own| {
            (
                own.mode(),
                own.len(),
                own.nlink(),
                own.ctime(),
                own.ctime_nsec(),
            )
        })
    };
    let (before, mut opened) = (state(), 0);
    let climb = |path: &std::path::Path| format!("{}{}", "../".repeat(40), path.display());
    let targets = [place, &victim].map(|own| [own.display().to_string(), climb(own)]);
    for (target, name) in targets
        .iter()
        .flatten()
        .flat_map(|own| [(own, "etc"), (own, "proc")])
    {
        let within = |last: &str| format!("{name}/{last}");
        let entries = [
            vec![],
            file(name, "new"),
            file(&within("hosts"), "new"),
            file(&within("sub/new"), "new"),
            entry(EntryType::Directory, &within("."), 0o777, &[]),
            entry(EntryType::Fifo, name, 0o777, &[]),
            file(&within(".wh.hosts"), ""),
            file(&within(".wh..wh..opq"), ""),
            file(&format!(".wh.{name}"), ""),
            [link("hard", name), file("hard", "new")].concat(),
            link("hard", &within("hosts")),
            link("hard", target),
            file(target, "new"),
        ];
        for entry in entries {
            let both = [symlink(name, target), entry];
            for layers in [vec![tar(&both)], both.chunks(1).map(tar).collect()] {
                let layout = Layout::of(&layers);
                let container = layout.open_as("oci", Unpacking::Afresh);
                assert_eq!(state(), before, "{target}");
                opened += usize::from(container.is_ok());
            }
        }
    }
    // The other 60 have `..` in a name, link to nothing, or make /etc a file.
    assert_eq!(opened, 148);
}

#[test]
fn what_mounts_go_on_leads_nowhere_else() {
    let layout = Layout::of(&[tar(&[symlink("proc", "/"), file("dev/null", "")])]);
    let container = layout.open();
    for name in ["proc", "dev", "sys"] {
        assert!(names(&on_host(&container, name)).is_empty());
    }
}

#[test]
fn bad_layers_are_refused_with_their_cause() {
    let ring = [symlink("a", "b"), symlink("b", "a"), file("a/c", "")];
    let sparse = entry(EntryType::XHeader, "", 0, b"22 GNU.sparse.major=1\n");
    let cases = [
        (tar(&[file("../\x1b[2J", "")]), "cannot have `..`"),
        (tar(&[link("a", "../a")]), "cannot have `..`"),
        (tar(&[link("a", "b")]), "its target \"b\""),
        (tar(&[file("a/.wh..", "")]), "names no file"),
        (tar(&[file(".wh...", "")]), "names no file"),
        (tar(&[symlink(".", "/")]), "root must be a folder"),
        (tar(&[file("a", ""), file("a/b", "")]), "not a directory"),
        (tar(&ring), "more than 255"),
        (tar(&[folder(&"d/".repeat(300))]), "more than 255"),
        (tar(&[sparse, file("a", "")]), "sparse"),
        (header(EntryType::Regular, "a", "", 0, 600), "cut short"),
        (
            header(EntryType::Regular, "a", "", 0, 65 << 30),
            "at most 64 GiB",
        ),
        (
            header(EntryType::GNULongName, "", "", 0, 8 << 30),
            "more than 1 MiB",
        ),
        (
            header(EntryType::XHeader, "", "", 0, 8 << 30),
            "more than 1 MiB",
        ),
        (vec![0; 2 << 20], "goes on after its end"),
        (vec![0x1b; 600], "layer 1"),
        (b"\xfd7zXZ\0\0".into(), "neither gzip nor zstd"),
    ];
    for (layer, words) in cases {
        Layout::of(&[layer]).assert_refused("oci", words);
    }
    Layout::of(&vec![tar(&[]); 257]).assert_refused("oci", "at most 256 layers");
}
