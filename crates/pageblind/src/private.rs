//! The private folders of a run, checked before it starts.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use abi::manifest::Private;

/// The one file that the host stores for a sealed folder, and what a new file system has.
const EXPECTED: [&str; 2] = [Private::STORE, "lost+found"];

/// `places` are where the host has the sealed folders.
pub fn check(private: &Private, places: &[PathBuf], has_key: bool) -> io::Result<()> {
    private.validate().map_err(invalid)?;
    match (private.sealed.first(), has_key) {
        (Some(folder), false) => Err(invalid(format!(
            "the sealed folder {folder:?} needs a key; see --key-file"
        ))),
        (None, true) => Err(invalid("there is a key, but no sealed folder")),
        _ => places
            .iter()
            .try_for_each(|folder| holds_no_plain_file(folder)),
    }
}

/// Its owner may think such a file sealed, and the program would not see it.
fn holds_no_plain_file(folder: &Path) -> io::Result<()> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = entries.map(|entry| entry.file_name());
    match names.find(|name| EXPECTED.iter().all(|own| name != own)) {
        None => Ok(()),
        Some(name) if name == Private::TENANTS => Err(invalid(format!(
            "{folder:?} holds the stores of a monitor's tenants; to use one, move it from {name:?} \
             to a folder of the same last name, as the file {:?}",
            Private::STORE
        ))),
        Some(name) => Err(invalid(format!(
            "{folder:?} holds {name:?}, which is not sealed; start empty, and copy files in with `run`"
        ))),
    }
}

fn invalid(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why.to_string())
}
