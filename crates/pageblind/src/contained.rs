//! What a run in a container needs of the host.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use abi::{launch::Launch, manifest::Manifest};
use container::Container;

pub fn check(manifest: &Manifest, container: Option<&Container>) -> io::Result<()> {
    let name = |id: Option<_>| id.map_or("no image".into(), |id| format!("the image sha256:{id}"));
    match (manifest.container, container.map(Container::id)) {
        (pinned, given) if pinned == given => Ok(()),
        (pinned, given) => Err(io::Error::other(format!(
            "the manifest is for {}, and --image gives {}",
            name(pinned),
            name(given)
        ))),
    }
}

/// Where the host has a sealed folder.
pub fn sealed_folder(folder: &str, container: Option<&Container>) -> io::Result<PathBuf> {
    let Some(container) = container else {
        return Ok(folder.into());
    };
    container.kept_at(folder.as_ref()).ok_or_else(|| {
        io::Error::other(format!(
            "the sealed folder {folder:?} would go with the container; put it in a writable --volume"
        ))
    })
}

/// Mounts the runtime's own files, and gives them the names that they have inside.
pub fn lend_files(launch: &mut Launch, container: &mut Container) {
    let mut lend = |host: &Path, name: &Path| container.lend(host, name, true);
    if let Some(folder) = &mut launch.cache_dir {
        *folder = bytes(lend(path(folder), "cache".as_ref()));
    }
    for (number, file) in launch.marks.iter_mut().enumerate() {
        *file = bytes(lend(path(file), format!("mark-{number}").as_ref()));
    }
    if let Some(file) = &mut launch.stats_file
        && let Some((folder, name)) = path(file).parent().zip(path(file).file_name())
        && !names_descriptor(path(file))
    {
        let stats = Path::new("stats");
        *file = bytes(match launch.stats_every {
            // Each report is a new file, and each child has one.
            Some(_) => lend(folder, stats).join(name),
            None => lend(path(file), &stats.join(name)),
        });
    }
}

fn names_descriptor(path: &Path) -> bool {
    let names = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
    names.iter().any(|name| path.starts_with(name))
}

fn path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

fn bytes(path: PathBuf) -> Vec<u8> {
    path.into_os_string().into_vec()
}
