//! The folder of the rewrite cache. The runtime reads and writes the entries.

use std::{
    cmp::Reverse,
    env,
    fs::{self, DirBuilder, File, Metadata, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{self, Path, PathBuf},
    time::{Duration, SystemTime},
};

use abi::launch::FULL_MARK;

/// Each build of the runtime has a folder of its own, since another may rewrite differently.
const PREFIX: &str = "core-";
const RUNTIME_ID: &str = env!("RUNTIME_ID");
/// Another build's folder goes when nothing was added to it for this long.
const KEPT: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// Of one build's entries and shortcuts, which are named by hashes. Other small files stay.
const MOST_BYTES: u64 = 4 << 30;
const SMALL: u64 = 4096;
const HASH_DIGITS: usize = 64;
/// A file with the time that its folder had when that was last trimmed.
const TRIMMED: &str = "trimmed";

/// The user's cache folder, by the XDG rules.
pub fn default_root() -> Option<PathBuf> {
    let absolute = |name: &str| {
        env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    Some(
        absolute("XDG_CACHE_HOME")
            .or_else(|| Some(absolute("HOME")?.join(".cache")))?
            .join("pageblind"),
    )
}

/// Makes this build's folder under `root`.
pub fn prepare(root: &Path) -> io::Result<PathBuf> {
    let folder = path::absolute(root)?.join(format!("{PREFIX}{RUNTIME_ID}"));
    if !folder.is_dir() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        remove_old_builds(root);
    }
    let status = fs::metadata(&folder)?;
    if !is_trusted(&status) {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "another user could change the code in it",
        ));
    }
    _ = trim(&folder, status.modified()?);
    Ok(folder)
}

/// Whether only this user and root can change the file.
pub(crate) fn is_trusted(status: &Metadata) -> bool {
    // SAFETY: it has no effects.
    let user = unsafe { libc::geteuid() };
    [user, 0].contains(&status.uid()) && status.mode() & 0o022 == 0
}

/// Removes the entries that were read longest ago, until the rest fit the limit.
fn trim(folder: &Path, changed: SystemTime) -> io::Result<()> {
    let stamp = folder.join(TRIMMED);
    if fs::metadata(&stamp)
        .and_then(|stamp| stamp.modified())
        .is_ok_and(|seen| seen == changed)
    {
        return Ok(());
    }
    _ = fs::remove_file(folder.join(FULL_MARK));
    let stamp = File::create(stamp)?;
    stamp.set_modified(fs::metadata(folder)?.modified()?)?;
    let entries = fs::read_dir(folder)?.flatten();
    let mut entries =
        Vec::from_iter(entries.flat_map(|entry| Some((entry.metadata().ok()?, entry.path()))));
    entries.sort_by_key(|(status, _)| Reverse(status.atime().max(status.mtime())));
    let mut total = 0_u64;
    for (status, path) in entries {
        total = total.saturating_add(status.len().max(SMALL));
        let is_hashed = path
            .file_name()
            .is_some_and(|name| name.len() > HASH_DIGITS);
        if total > MOST_BYTES && (is_hashed || status.len() > SMALL) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// Lets every user read this build's entries under `root`. A run believes only root's and its own.
pub fn share(root: &Path) -> io::Result<()> {
    let folder = prepare(root)?;
    let add = |path: &Path, rights: u32| {
        let mode = fs::metadata(path)?.mode();
        fs::set_permissions(path, Permissions::from_mode(mode | rights))
    };
    add(root, 0o011)?;
    add(&folder, 0o055)?;
    fs::read_dir(&folder)?.try_for_each(|entry| add(&entry?.path(), 0o044))
}

fn remove_old_builds(root: &Path) {
    let is_build = |name: &str| {
        name.strip_prefix(PREFIX).is_some_and(|id| {
            id.len() == RUNTIME_ID.len() && id.bytes().all(|c| c.is_ascii_hexdigit())
        })
    };
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|status| status.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if entry.file_name().to_str().is_some_and(is_build) && age.is_some_and(|age| age > KEPT) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}
