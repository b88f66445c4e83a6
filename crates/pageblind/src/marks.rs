//! The files in which runs keep the marks of sealed folders. The runtime reads and writes them.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use launcher::places;
use trust::sealing::{Key, mark};

/// Where the marks go that belong to a key file, unless that is a pipe or the like.
pub fn beside(key_file: &Path) -> Option<PathBuf> {
    let file = fs::canonicalize(key_file).ok()?;
    file.is_file().then(|| file.with_added_extension("marks"))
}

/// Finds or makes the file for a sealed folder, which the host has at `place`: in `home`, or else in
/// the user's state folder.
pub fn file(key: &Key, folder: &str, place: &Path, home: Option<&Path>) -> io::Result<PathBuf> {
    let spare = places::state_root().map(|root| root.join("marks"));
    let homes = Vec::from_iter(home.into_iter().chain(spare.as_deref()));
    // A store in a tmpfs goes with its mount, and then its mark is of no more use. That of a store
    // on a disk holds whatever is in its place.
    let lasting = hex::encode(mark::name(key, folder));
    let passing = places::tmpfs_of(place).map(|tmpfs| format!("{lasting}-{tmpfs:016x}"));
    let name = passing.as_ref().unwrap_or(&lasting);
    for own in [&lasting, name] {
        let mut files = homes.iter().map(|home| home.join(own));
        if let Some(file) = files.find(|file| file.exists()) {
            return Ok(file);
        }
    }
    let mut why = String::from("there is no place for it");
    for home in homes {
        match make(home, name) {
            Ok(file) => return Ok(file),
            Err(error) => why = format!("{}: {error}", home.display()),
        }
    }
    Err(io::Error::other(format!(
        "cannot keep the mark of {folder:?}: {why}; set $XDG_STATE_HOME to a folder that lasts"
    )))
}

/// At its full size, so that a disk that fills later has room for each mark.
fn make(home: &Path, name: &str) -> io::Result<PathBuf> {
    (DirBuilder::new().recursive(true).mode(0o700)).create(home)?;
    let path = home.join(name);
    let mut file = match (File::options().write(true).create_new(true).mode(0o600)).open(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(path),
        opened => opened?,
    };
    let filled = file.write_all(&[0; mark::FILE_SIZE]);
    filled.inspect_err(|_| _ = fs::remove_file(&path))?;
    for folder in home.ancestors().take(2) {
        _ = File::open(folder).and_then(|folder| folder.sync_all());
    }
    Ok(path)
}
