//! Namespaces, mounts, and other ways to change or get round what a path means.

use super::{Arg::*, Blocks::*, Call, Content::*, Len::*, Reply::*, Sysno as S, call, command};

// From `<linux/mount.h>`.
const FSCONFIG_SET_FLAG: u32 = 0;
const FSCONFIG_SET_STRING: u32 = 1;
const FSCONFIG_SET_FD: u32 = 5;
const FSCONFIG_CMD_CREATE: u32 = 6;
const FSCONFIG_CMD_RECONFIGURE: u32 = 7;
const FSCONFIG_CMD_CREATE_EXCL: u32 = 8;

macro_rules! fsconfig {
    ($name:ident, $last:expr) => {
        command!(fsconfig[1] self::$name, &[Fd, Int, Text, Text, $last], Zero)
    };
}

#[rustfmt::skip]
pub const CALLS: &[Call] = &[
    call(S::unshare, &[Int], Zero),
    call(S::setns, &[Fd, Int], Zero),
    call(S::landlock_restrict_self, &[Fd, Int], Zero),

    call(S::mount, &[Path, Path, Text, Int, Text], Zero).blocks(Maybe),
    call(S::umount2, &[Path, Int], Zero).blocks(Maybe),
    call(S::pivot_root, &[Path, Path], Zero),
    call(S::open_tree, &[Fd, Path, Int], NewFd),
    call(S::open_tree_attr, &[Fd, Path, Int, In(Bytes(4)), Int], NewFd),
    call(S::move_mount, &[Fd, Path, Fd, Path, Int], Zero),
    call(S::mount_setattr, &[Fd, Path, Int, In(Bytes(4)), Int], Zero),
    call(S::fsopen, &[Text, Int], NewFd),
    call(S::fspick, &[Fd, Path, Int], NewFd),
    call(S::fsmount, &[Fd, Int, Int], NewFd),
    fsconfig!(FSCONFIG_SET_FLAG, Int),
    fsconfig!(FSCONFIG_SET_STRING, Int),
    fsconfig!(FSCONFIG_SET_FD, Fd),
    fsconfig!(FSCONFIG_CMD_CREATE, Int).blocks(Maybe),
    fsconfig!(FSCONFIG_CMD_CREATE_EXCL, Int).blocks(Maybe),
    fsconfig!(FSCONFIG_CMD_RECONFIGURE, Int).blocks(Maybe),
    call(S::statmount, &[Extensible, Prefix(Items(2, 1)), Int, Int], Zero),
    call(S::listmount, &[Extensible, Filled(Items(2, 8), Opaque), Int, Int], Count),

    call(S::name_to_handle_at, &[Fd, Path, NewHandle, Prefix(Fixed(8)), Int], Zero),
    call(S::open_by_handle_at, &[Fd, Handle, Int], NewFd).blocks(Maybe),
    call(S::fanotify_init, &[Int, Int], NewFd),
    call(S::fanotify_mark, &[Fd, Int, Int, Fd, Path], Zero),
];
