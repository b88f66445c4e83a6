//! The calls that name files, in one form for all their variants.

use abi::calls::Sysno as S;
use linux_raw_sys::{general::*, ioctl::FS_IOC_SETFLAGS};

pub struct Named {
    pub operation: Operation,
    pub first: Name,
    /// The new name, for a rename or a link.
    pub second: Option<Name>,
}

/// Indices are those of arguments.
#[derive(Clone, Copy)]
pub enum Name {
    Descriptor(usize),
    Path {
        folder: Option<usize>,
        path: usize,
        follows: bool,
        /// An empty path names `folder` itself.
        may_be_empty: bool,
    },
}

#[derive(Clone, Copy)]
pub enum Operation {
    /// With the index of the flags, if the call has any.
    Open {
        flags: u32,
        at: Option<usize>,
        mode: u32,
    },
    Stat(u64),
    Statx(u64),
    Statfs(u64),
    Access(u32),
    ReadLink {
        to: u64,
        room: i32,
    },
    GetAttribute,
    ListAttributes,
    Watch,
    Enter,
    MakeFolder(u32),
    MakeNode(u32),
    /// With the index of the target.
    MakeLink(usize),
    Link,
    Rename(u32),
    Remove {
        folder: bool,
    },
    SetMode(u32),
    SetOwner([u32; 2]),
    SetTimes(u64, Unit),
    SetAttribute,
    Truncate(i64),
}

/// Of the fraction of a second in a time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    None,
    Microseconds,
    Nanoseconds,
}

#[rustfmt::skip]
pub fn named(number: S, args: &[u64; 6]) -> Option<Named> {
    use Operation::*;
    let int = |index: usize| args[index] as u32;
    let name = |folder, path, flags: u32| Name::Path {
        folder,
        path,
        follows: flags & AT_SYMLINK_NOFOLLOW == 0,
        may_be_empty: flags & AT_EMPTY_PATH != 0,
    };
    let at = |path: usize, flags| name(Some(path - 1), path, flags);
    let (path, link, fd) = (name(None, 0, 0), name(None, 0, AT_SYMLINK_NOFOLLOW), Name::Descriptor(0));
    let (link_at, second) = (|path| at(path, AT_SYMLINK_NOFOLLOW), name(None, 1, AT_SYMLINK_NOFOLLOW));
    let open = |at: usize| Open { flags: int(at), at: Some(at), mode: int(at + 1) };
    let owner = |at: usize| SetOwner([int(at), int(at + 1)]);
    let read_link = |at: usize| ReadLink { to: args[at], room: args[at + 1] as i32 };
    let two = |operation, first, second| Some(Named { operation, first, second: Some(second) });

    let (operation, first) = match number {
        S::open => (open(1), path),
        S::openat => (open(2), at(1, 0)),
        S::creat => (Open { flags: O_CREAT | O_WRONLY | O_TRUNC, at: None, mode: int(1) }, path),
        S::stat => (Stat(args[1]), path),
        S::lstat => (Stat(args[1]), link),
        S::fstat => (Stat(args[1]), fd),
        S::newfstatat => (Stat(args[2]), at(1, int(3))),
        S::statx => (Statx(args[4]), at(1, int(2))),
        S::statfs => (Statfs(args[1]), path),
        S::fstatfs => (Statfs(args[1]), fd),
        S::access => (Access(int(1)), path),
        S::faccessat => (Access(int(2)), at(1, 0)),
        S::faccessat2 => (Access(int(2)), at(1, int(3))),
        S::readlink => (read_link(1), link),
        S::readlinkat => (read_link(2), at(1, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)),
        S::getxattr => (GetAttribute, path),
        S::lgetxattr => (GetAttribute, link),
        S::fgetxattr => (GetAttribute, fd),
        S::getxattrat => (GetAttribute, at(1, int(2))),
        S::listxattrat => (ListAttributes, at(1, int(2))),
        S::listxattr => (ListAttributes, path),
        S::llistxattr => (ListAttributes, link),
        S::flistxattr => (ListAttributes, fd),
        S::inotify_add_watch => (Watch, name(None, 1, 0)),
        S::chdir => (Enter, path),
        S::fchdir => (Enter, fd),

        S::mkdir => (MakeFolder(int(1)), link),
        S::mkdirat => (MakeFolder(int(2)), link_at(1)),
        S::mknod => (MakeNode(int(1)), link),
        S::mknodat => (MakeNode(int(2)), link_at(1)),
        S::symlink => (MakeLink(0), second),
        S::symlinkat => (MakeLink(0), link_at(2)),
        S::link => return two(Link, link, second),
        S::linkat => {
            let stays = if int(4) & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
            return two(Link, at(1, stays | int(4) & AT_EMPTY_PATH), link_at(3));
        }
        S::rename => return two(Rename(0), link, second),
        S::renameat => return two(Rename(0), link_at(1), link_at(3)),
        S::renameat2 => return two(Rename(int(4)), link_at(1), link_at(3)),
        S::unlink => (Remove { folder: false }, link),
        S::rmdir => (Remove { folder: true }, link),
        S::unlinkat => (Remove { folder: int(2) & AT_REMOVEDIR != 0 }, link_at(1)),

        S::chmod => (SetMode(int(1)), path),
        S::fchmod => (SetMode(int(1)), fd),
        S::fchmodat => (SetMode(int(2)), at(1, 0)),
        S::fchmodat2 => (SetMode(int(2)), at(1, int(3))),
        S::chown => (owner(1), path),
        S::lchown => (owner(1), link),
        S::fchown => (owner(1), fd),
        S::fchownat => (owner(2), at(1, int(4))),
        S::utime => (SetTimes(args[1], Unit::None), path),
        S::utimes => (SetTimes(args[1], Unit::Microseconds), path),
        S::futimesat => (SetTimes(args[2], Unit::Microseconds), if args[1] == 0 { fd } else { at(1, 0) }),
        S::utimensat => (SetTimes(args[2], Unit::Nanoseconds), if args[1] == 0 { fd } else { at(1, int(3)) }),
        S::setxattr | S::removexattr => (SetAttribute, path),
        S::lsetxattr | S::lremovexattr => (SetAttribute, link),
        S::fsetxattr | S::fremovexattr => (SetAttribute, fd),
        S::setxattrat | S::removexattrat => (SetAttribute, at(1, int(2))),
        S::ioctl if int(1) == FS_IOC_SETFLAGS => (SetAttribute, fd),
        S::truncate => (Truncate(args[1] as i64), path),
        _ => return None,
    };
    Some(Named { operation, first, second: None })
}

#[cfg(test)]
mod tests {
    use abi::calls::{self, Arg};

    use super::{super::refusals, *};

    #[test]
    fn no_forwarded_path_goes_unchecked() {
        let no_paths = [S::memfd_create, S::mq_open, S::mq_unlink];
        for call in calls::all().filter(|call| refusals::always(call.number).is_none()) {
            let has_text = |arg: &Arg| matches!(arg, Arg::Path | Arg::Text);
            if call.args.iter().any(has_text) && !no_paths.contains(&call.number) {
                let decoded = named(call.number, &[1; 6]);
                let decoded = decoded.unwrap_or_else(|| panic!("{} is not decoded", call.number));
                for name in [Some(decoded.first), decoded.second].into_iter().flatten() {
                    let fits = match name {
                        Name::Descriptor(index) => call.args[index] == Arg::Fd,
                        Name::Path { folder, path, .. } => {
                            has_text(&call.args[path])
                                && folder.is_none_or(|index| call.args[index] == Arg::Fd)
                        }
                    };
                    assert!(fits, "{}", call.number);
                }
            }
        }
    }
}
