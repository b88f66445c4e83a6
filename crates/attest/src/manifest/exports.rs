//! The functions that a manifest's files export.

use std::{collections::BTreeSet, fs};

use object::{Object, ObjectSymbol, SymbolKind, read::elf::ElfFile64};

use super::{Invalid, Manifest, fields::suggestion};

/// Checks that the manifest's files export each of its entry points.
pub fn check_entry_points(manifest: &Manifest) -> Result<(), Invalid> {
    let mut exported = BTreeSet::new();
    for path in manifest
        .files
        .keys()
        .filter(|_| !manifest.entry_points.is_empty())
    {
        let bytes = fs::read(path).unwrap_or_default();
        if let Ok(elf) = <ElfFile64>::parse(&bytes[..]) {
            let functions = elf.dynamic_symbols();
            let functions =
                functions.filter(|own| own.kind() == SymbolKind::Text && !own.is_undefined());
            exported.extend(functions.filter_map(|own| own.name().ok().map(String::from)));
        }
    }
    match manifest.entry_points.difference(&exported).next() {
        None => Ok(()),
        Some(name) => Err(Invalid::new(format_args!(
            "no file exports a function `{name}` (a program needs -rdynamic for that){}",
            suggestion(name, exported.iter().map(String::as_str))
        ))),
    }
}
