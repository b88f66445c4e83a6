//! Where a user's things last.

use std::{
    env,
    ffi::CString,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// pageblind's part of the user's state folder, by the XDG rules or a systemd unit's word.
pub fn state_root() -> Option<PathBuf> {
    let absolute = |name| (env::var_os(name).map(PathBuf::from)).filter(|path| path.is_absolute());
    let home = || Some(env::home_dir()?.join(".local/state")).filter(|path| path.is_absolute());
    let unit = || env::split_paths(&absolute("STATE_DIRECTORY")?).next();
    Some((absolute("XDG_STATE_HOME").or_else(unit).or_else(home))?.join("pageblind"))
}

/// The random name of the tmpfs that `path` is in or would be made in, if there is one.
pub fn tmpfs_of(path: &Path) -> Option<u64> {
    path.ancestors().find_map(|path| {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: zeros are a valid `statfs`, which the call fills. An `fsid_t` is eight bytes.
        unsafe {
            let mut status: libc::statfs = std::mem::zeroed();
            (libc::statfs(path.as_ptr(), &mut status) == 0).then(|| {
                let name = std::mem::transmute::<libc::fsid_t, u64>(status.f_fsid);
                (status.f_type == libc::TMPFS_MAGIC).then_some(name)
            })
        }
    })?
}
