//! The README and the manual: their commands, their other listings and their links.

mod commands;
mod links;
mod listings;

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::support::{Folder, data};

fn in_repository(name: impl AsRef<Path>) -> PathBuf {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).join(name)
}

fn read(name: impl AsRef<Path>) -> String {
    fs::read_to_string(in_repository(name)).unwrap()
}

fn pages() -> Vec<String> {
    let files = fs::read_dir(in_repository("docs")).unwrap().flatten();
    let names = files.map(|file| format!("docs/{}", file.file_name().display()));
    let manual = names.filter(|name| name.ends_with(".md"));
    manual.chain(["README.md".into()]).collect()
}

/// With the files that the pages speak of.
fn checkout() -> Folder {
    let folder = Folder::new();
    for name in ["README.md", "crates", "examples", "target"] {
        symlink(in_repository(name), folder.path(name)).unwrap();
    }
    folder.write("script.sql", data::sql(100));
    data::jpeg(&folder.path("a.jpg"), 8);
    data::jpeg(&folder.path("b.jpg"), 16);
    folder
}
