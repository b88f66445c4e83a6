//! The runtime as a file in the cache, which spares each start a copy of it.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use crate::{
    cache,
    images::{RUNTIME, past_file_size_limit},
    machine,
};

/// The file in this build's `folder`, if it is whole. Otherwise it is made for the next start.
pub fn runtime(folder: &Path) -> Option<File> {
    let path = folder.join("runtime");
    let found = open(&path).ok().flatten();
    if found.is_none() && create(&path).is_err() {
        _ = fs::remove_file(path);
    }
    found
}

/// As with an entry, a shortcut spares the comparison while the file's times last in this boot.
fn open(path: &Path) -> io::Result<Option<File>> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let status = file.metadata()?;
    if !status.is_file() || !cache::is_trusted(&status) || status.len() != RUNTIME.len() as u64 {
        return Ok(None);
    }
    let times = (status.ino(), status.ctime(), status.ctime_nsec());
    let state = machine::boot_id().map(|boot| format!("{times:?} {boot}"));
    let shortcut = path.with_file_name("runtime-shortcut");
    if state.is_some() && fs::read_to_string(&shortcut).ok() == state {
        return Ok(Some(file));
    }
    if !is_whole(&file)? {
        return Ok(None);
    }
    if let Some(state) = state {
        _ = past_file_size_limit(state.len() as u64, || fs::write(shortcut, &state));
    }
    Ok(Some(file))
}

fn is_whole(mut file: &File) -> io::Result<bool> {
    let mut buffer = [0; 64 << 10];
    for part in RUNTIME.chunks(buffer.len()) {
        let read = &mut buffer[..part.len()];
        file.read_exact(read)?;
        if read != part {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Never in place, since another start may have found the old one whole.
fn create(path: &Path) -> io::Result<()> {
    _ = fs::remove_file(path);
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o500)
        .open(path)?;
    past_file_size_limit(RUNTIME.len() as u64, || file.write_all(RUNTIME))?;
    // A program may change its user, and then start another.
    file.set_permissions(Permissions::from_mode(0o555))
}
