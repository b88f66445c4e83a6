//! The guest's first files: `pageblind`, its libraries, and the modules.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use cpio::{NewcBuilder, newc};

pub const INIT: &str = "/init";
/// They load in the order of their names.
pub const MODULES: &str = "/modules";
pub const LIBRARIES: &str = "/lib64";
const LOADER: &str = "ld-linux-x86-64.so.2";

pub fn pack(init: &Path, modules: &[PathBuf]) -> io::Result<Vec<u8>> {
    let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
    let mut files = vec![(INIT.to_owned(), init.to_owned())];
    for library in libraries()? {
        let name = if name(&library).starts_with("ld-") {
            LOADER.into()
        } else {
            soname(&name(&library))
        };
        files.push((format!("{LIBRARIES}/{name}"), library));
    }
    for (index, module) in modules.iter().enumerate() {
        files.push((
            format!("{MODULES}/{index:02}-{}", name(module)),
            module.clone(),
        ));
    }

    let mut archive = Vec::new();
    let mut add = |name: &str, kind: u32, bytes: &[u8]| {
        let entry = NewcBuilder::new(&name[1..]).mode(kind | 0o755);
        let mut writer = entry.write(&mut archive, bytes.len() as u32);
        writer.write_all(bytes)?;
        writer.finish().map(drop)
    };
    for folder in [MODULES, LIBRARIES] {
        add(folder, libc::S_IFDIR, &[])?;
    }
    for (name, path) in files {
        let bytes =
            fs::read(&path).map_err(|error| io::Error::other(format!("{path:?}: {error}")))?;
        add(&name, libc::S_IFREG, &bytes)?;
    }
    newc::trailer(archive)
}

/// Those that this process has loaded.
fn libraries() -> io::Result<BTreeSet<PathBuf>> {
    let maps = fs::read("/proc/self/maps")?;
    let maps = String::from_utf8_lossy(&maps);
    let paths = maps
        .lines()
        .filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let is_library = |path: &&Path| {
        path.file_name()
            .is_some_and(|name| name.to_string_lossy().contains(".so"))
    };
    Ok(paths.filter(is_library).map(Path::to_owned).collect())
}

/// The loader asks for `libgcc_s.so.1`, which some systems link to `libgcc_s-14-20240801.so.1`.
fn soname(file: &str) -> String {
    let (stem, version) = file.split_once(".so").unwrap_or((file, ""));
    format!("{}.so{version}", stem.split('-').next().unwrap_or(stem))
}
