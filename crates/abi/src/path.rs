//! Paths as names: no link is followed, and `..` takes back the name before it.

use alloc::{collections::BTreeSet, format, string::String, vec::Vec};

/// The absolute form of `path`, without `.`, `..` or a needless slash. `base` is in that form.
pub fn resolve(base: &[u8], path: &[u8]) -> Vec<u8> {
    let base = if path.starts_with(b"/") { b"" } else { base };
    let mut kept = Vec::new();
    for name in names(base).chain(names(path)) {
        match name {
            b".." => drop(kept.pop()),
            _ => kept.push(name),
        }
    }
    [b"/", &kept.join(&b'/')[..]].concat()
}

/// The parts of `path` that lead somewhere.
pub fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
        .filter(|name| !matches!(*name, b"" | b"."))
}

/// What follows `folder` in `path`, if that is the folder or lies in it. Both are resolved.
pub fn within<'a>(folder: &[u8], path: &'a [u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(folder)? {
        rest if rest.is_empty() || folder == b"/" => Some(rest),
        rest => rest.strip_prefix(b"/"),
    }
}

/// A resolved path and each folder that holds it, innermost first, as far as they are UTF-8.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &str> {
    let slashes = (0..path.len()).rev().filter(|&at| path[at] == b'/');
    let ends = [path.len()].into_iter().chain(slashes.map(|at| at.max(1)));
    ends.filter_map(|end| str::from_utf8(&path[..end]).ok())
}

/// Whether `path` is one of `folders`, or lies in one.
pub fn covers(folders: &BTreeSet<String>, path: &[u8]) -> bool {
    ancestors(path).any(|folder| folders.contains(folder))
}

/// Whether one of `paths` is `folder`, or lies in it.
pub fn leads_to(paths: &BTreeSet<String>, folder: &str) -> bool {
    let start = inside(folder);
    let first = paths.range(start.clone()..).next();
    paths.contains(folder) || first.is_some_and(|path| path.starts_with(&start))
}

/// What the paths in `folder` start with. In order, they follow one another from there.
pub fn inside(folder: &str) -> String {
    format!("{}/", folder.trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolves_by_name() {
        for (base, path, resolved) in [
            ("/a", "b//./c/", "/a/b/c"),
            ("/a", "/b/../../../c", "/c"),
            ("/a/b", "../..", "/"),
            ("/", "...", "/..."),
        ] {
            let found = resolve(base.as_bytes(), path.as_bytes());
            assert_eq!(found, resolved.as_bytes());
        }
    }

    #[test]
    fn sets_are_searched_as_a_scan_would() {
        let all = ["/", "/a", "/a-b", "/a.b/c", "/a/b", "/a/b/c", "/ab", "/a0"];
        for chosen in 0..1 << all.len() {
            let is_chosen = |index: &usize| chosen >> index & 1 == 1;
            let set = (0..all.len())
                .filter(is_chosen)
                .map(|index| all[index].into());
            let set: BTreeSet<String> = set.collect();
            for path in all {
                let holds = |a: &str, b: &str| within(a.as_bytes(), b.as_bytes()).is_some();
                let covered = set.iter().any(|own| holds(own, path));
                assert_eq!(covers(&set, path.as_bytes()), covered);
                assert_eq!(leads_to(&set, path), set.iter().any(|own| holds(path, own)));
            }
        }
        assert!(covers(&["/a".into()].into(), b"/a/\xff/b"));
    }

    #[test]
    fn a_longer_name_is_not_within() {
        assert_eq!(within(b"/a", b"/ab"), None);
        assert_eq!(within(b"/a", b"/a"), Some(&b""[..]));
        assert_eq!(within(b"/a", b"/a/b"), Some(&b"b"[..]));
        assert_eq!(within(b"/", b"/a/b"), Some(&b"a/b"[..]));
    }
}
