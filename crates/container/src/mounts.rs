//! The file system that a container's program sees.

use std::{
    env,
    ffi::CString,
    fs::{self, File, Permissions},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::{PermissionsExt, chroot, symlink},
    },
    path::Path,
};

use rustix::{
    fs::{CWD, FileType},
    mount::{
        MountFlags, MoveMountFlags, OpenTreeFlags, mount, mount_bind, mount_bind_recursive,
        mount_move, move_mount, open_tree,
    },
};

use crate::{
    error::About,
    namespaces::FORBIDDEN,
    store::{CHANGES, ROOT},
    volume::Volume,
};

const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
const LINKS: [[&str; 2]; 5] = [
    ["fd", "/proc/self/fd"],
    ["stdin", "/proc/self/fd/0"],
    ["stdout", "/proc/self/fd/1"],
    ["stderr", "/proc/self/fd/2"],
    ["ptmx", "pts/ptmx"],
];
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Makes the container in `folder` this thread's root. It must have mounts of its own.
pub fn enter(folder: &Path, volumes: &[Volume]) -> io::Result<()> {
    let about = |own: &Volume| format!("cannot mount {:?} on {:?}", own.host, own.inside);
    let copies = volumes.iter().map(|own| copy(own).about(about(own)));
    let copies = copies.collect::<io::Result<Vec<_>>>()?;

    // Relative paths need no escapes in a mount's options.
    env::set_current_dir(folder)?;
    mount("tmpfs", CHANGES, "tmpfs", PLAIN, c"mode=700").about(FORBIDDEN)?;
    env::set_current_dir(CHANGES)?;
    for name in ["upper", "work", "dev", "top"] {
        make_folder(name, 0o755)?;
    }
    let layers = format!("lowerdir=../{ROOT},upperdir=upper,workdir=work,userxattr");
    mount("overlay", "top", "overlay", PLAIN, &*CString::new(layers)?)
        .about(format_args!("cannot mount an overlay on {folder:?}"))?;
    furnish().about("cannot mount /dev, /proc and /sys")?;

    // Unlike `pivot_root`, this needs no unmounting, which waits for every CPU.
    env::set_current_dir("top")?;
    mount_move(".", "/")?;
    chroot(".")?;
    // Only now do the container's links lead where they should.
    (volumes.iter().zip(copies))
        .try_for_each(|(own, copy)| attach(copy, &own.inside).about(about(own)))
}

fn furnish() -> io::Result<()> {
    make_folder("dev/shm", 0o1777)?;
    make_folder("dev/pts", 0o755)?;
    for [name, target] in LINKS {
        symlink(target, format!("dev/{name}"))?;
    }
    mount_bind("dev", "top/dev")?;
    for name in DEVICES {
        let (host, own) = (format!("/dev/{name}"), format!("top/dev/{name}"));
        if fs::exists(&host)? {
            File::create(&own)?;
            mount_bind(host, own)?;
        }
    }
    mount(
        "devpts",
        "top/dev/pts",
        "devpts",
        MountFlags::NOSUID,
        c"ptmxmode=666",
    )?;
    mount_bind_recursive("/proc", "top/proc")?;
    match mount_bind_recursive("/sys", "top/sys") {
        Err(rustix::io::Errno::NOENT) => Ok(()),
        mounted => Ok(mounted?),
    }
}

fn make_folder(name: &str, mode: u32) -> io::Result<()> {
    fs::create_dir(name)?;
    fs::set_permissions(name, Permissions::from_mode(mode))
}

/// A mount of the host's file or folder, which is not attached yet.
fn copy(volume: &Volume) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    let copy = open_tree(CWD, &volume.host, flags)?;
    if !volume.is_writable {
        let change = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
        let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
        let (fd, name, size) = (copy.as_raw_fd(), c"".as_ptr(), size_of_val(&change));
        // SAFETY: it reads the name, and the four words of a `mount_attr`.
        if unsafe { libc::syscall(libc::SYS_mount_setattr, fd, name, flags, &change, size) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(copy)
}

fn attach(copy: OwnedFd, path: &Path) -> io::Result<()> {
    let mut flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
    if FileType::from_raw_mode(rustix::fs::fstat(&copy)?.st_mode).is_dir() {
        fs::create_dir_all(path)?;
    } else if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    } else if path.symlink_metadata().is_err() {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create_new(path)?;
    }
    // A link that leads nowhere, as /etc/resolv.conf often does, is covered itself.
    flags.set(MoveMountFlags::MOVE_MOUNT_T_SYMLINKS, path.exists());
    Ok(move_mount(copy, "", CWD, path, flags)?)
}
