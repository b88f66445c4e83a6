//! Imports run one way, in the order in which `lib.rs` declares its modules.

use std::{
    fs,
    path::{Path, PathBuf},
};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

fn text_of(module: &str) -> String {
    fn read(path: PathBuf) -> String {
        match fs::read_dir(&path) {
            Ok(entries) => entries.map(|entry| read(entry.unwrap().path())).collect(),
            Err(_) => fs::read_to_string(path.with_extension("rs")).unwrap(),
        }
    }
    read(Path::new(SOURCES).join(module))
}

/// The first name of each path after `crate::`.
fn imports(text: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for tree in text.split("crate::").skip(1) {
        let (mut depth, mut starts) = (0, true);
        for part in tree.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_') {
            let (name, end) = part.split_at(part.floor_char_boundary(part.len() - 1));
            if !name.is_empty() && std::mem::take(&mut starts) {
                names.push(name);
            }
            depth += i32::from(end == "{") - i32::from(end == "}");
            starts |= end == "," && depth == 1;
            if depth == 0 {
                break;
            }
        }
    }
    names
}

#[test]
fn a_module_imports_only_those_before_it() {
    let root = text_of("lib");
    let modules = Vec::from_iter(
        root.lines()
            .filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')),
    );
    assert!(imports(&text_of("syscall")).contains(&"serve"));
    for (place, module) in modules.iter().enumerate() {
        for name in imports(&text_of(module)) {
            assert!(modules[..=place].contains(&name), "{module} imports {name}");
        }
    }
}
