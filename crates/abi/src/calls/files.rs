//! Files, directories and waiting on descriptors.

use core::mem::size_of;

use linux_raw_sys::general as linux;

use super::{Arg, Arg::*, Blocks::*, Call, Content::*, Len, Len::*, Reply::*, Sysno as S, call};

const STAT: Arg = Out(Fixed(size_of::<linux::stat>()));
const STATFS: Arg = Out(Fixed(size_of::<linux::statfs>()));
const TWO_TIMES: Arg = In(Fixed(32));
const OFFSET: Arg = InOut(Fixed(8));
const TIMER: Len = Fixed(32);
const EVENTS: Arg = Filled(Items(2, size_of::<linux::epoll_event>()), Events);

const fn bytes(length: usize) -> Arg {
    Filled(Bytes(length), Opaque)
}

#[rustfmt::skip]
pub const CALLS: &[Call] = &[
    call(S::read, &[Fd, bytes(2), Int], Count).blocks(OnFd),
    call(S::write, &[Fd, In(Bytes(2)), Int], Count).blocks(OnFd),
    call(S::pread64, &[Fd, bytes(2), Int, Int], Count),
    call(S::pwrite64, &[Fd, In(Bytes(2)), Int, Int], Count),
    call(S::readv, &[Fd, Scatter(2), Int], Count).blocks(OnFd),
    call(S::writev, &[Fd, Gather(2), Int], Count).blocks(OnFd),
    call(S::preadv, &[Fd, Scatter(2), Int, Int, Int], Count),
    call(S::pwritev, &[Fd, Gather(2), Int, Int, Int], Count),
    call(S::preadv2, &[Fd, Scatter(2), Int, Int, Int, Int], Count).blocks(OnFd),
    call(S::pwritev2, &[Fd, Gather(2), Int, Int, Int, Int], Count).blocks(OnFd),
    call(S::sendfile, &[Fd, Fd, OFFSET, Int], AtMost(3)).blocks(OnFd),
    call(S::copy_file_range, &[Fd, OFFSET, Fd, OFFSET, Int, Int], AtMost(4)),
    call(S::splice, &[Fd, OFFSET, Fd, OFFSET, Int, Int], AtMost(4)).blocks(Maybe),
    call(S::tee, &[Fd, Fd, Int, Int], AtMost(2)).blocks(Maybe),
    call(S::lseek, &[Fd, Int, Int], Any),

    call(S::open, &[Path, Int, Int], NewFd).blocks(OnPath(0)),
    call(S::openat, &[Fd, Path, Int, Int], NewFd).blocks(OnPath(1)),
    call(S::openat2, &[Fd, Path, In(Bytes(3)), Int], NewFd).blocks(Maybe),
    call(S::creat, &[Path, Int], NewFd).blocks(OnPath(0)),
    call(S::memfd_create, &[Text, Int], NewFd),
    call(S::close, &[Fd], Zero),
    call(S::close_range, &[Int, Int, Int], Zero),
    call(S::dup, &[Fd], NewFd),
    call(S::dup2, &[Fd, Int], SameFd(1)),
    call(S::dup3, &[Fd, Int, Int], SameFd(1)),
    call(S::pipe, &[FdPair], Zero),
    call(S::pipe2, &[FdPair, Int], Zero),

    call(S::stat, &[Path, STAT], Zero),
    call(S::lstat, &[Text, STAT], Zero),
    call(S::fstat, &[Fd, STAT], Zero),
    call(S::newfstatat, &[Fd, Path, STAT, Int], Zero),
    call(S::statx, &[Fd, Path, Int, Int, Out(Fixed(size_of::<linux::statx>()))], Zero),
    call(S::statfs, &[Path, STATFS], Zero),
    call(S::fstatfs, &[Fd, STATFS], Zero),
    call(S::access, &[Path, Int], Zero),
    call(S::faccessat, &[Fd, Path, Int], Zero),
    call(S::faccessat2, &[Fd, Path, Int, Int], Zero),
    call(S::readlink, &[Text, Filled(Items(2, 1), Opaque), Int], Count),
    call(S::readlinkat, &[Fd, Text, Filled(Items(3, 1), Opaque), Int], Count),
    call(S::getdents, &[Fd, Filled(Items(2, 1), Entries(18)), Int], Count),
    call(S::getdents64, &[Fd, Filled(Items(2, 1), Entries(19)), Int], Count),
    call(S::getcwd, &[Filled(Bytes(1), Terminated), Int], Count),
    call(S::chdir, &[Path], Zero),
    call(S::fchdir, &[Fd], Zero),
    call(S::chroot, &[Path], Zero),
    call(S::umask, &[Int], Small),

    call(S::mkdir, &[Path, Int], Zero),
    call(S::mkdirat, &[Fd, Path, Int], Zero),
    call(S::mknod, &[Path, Int, Int], Zero),
    call(S::mknodat, &[Fd, Path, Int, Int], Zero),
    call(S::rmdir, &[Text], Zero),
    call(S::unlink, &[Text], Zero),
    call(S::unlinkat, &[Fd, Text, Int], Zero),
    call(S::rename, &[Text, Text], Zero),
    call(S::renameat, &[Fd, Text, Fd, Text], Zero),
    call(S::renameat2, &[Fd, Text, Fd, Text, Int], Zero),
    call(S::link, &[Text, Text], Zero),
    call(S::linkat, &[Fd, Text, Fd, Text, Int], Zero),
    call(S::symlink, &[Text, Text], Zero),
    call(S::symlinkat, &[Text, Fd, Text], Zero),
    call(S::chmod, &[Path, Int], Zero),
    call(S::fchmod, &[Fd, Int], Zero),
    call(S::fchmodat, &[Fd, Path, Int], Zero),
    call(S::fchmodat2, &[Fd, Path, Int, Int], Zero),
    call(S::chown, &[Path, Int, Int], Zero),
    call(S::lchown, &[Text, Int, Int], Zero),
    call(S::fchown, &[Fd, Int, Int], Zero),
    call(S::fchownat, &[Fd, Path, Int, Int, Int], Zero),
    call(S::utime, &[Path, In(Fixed(16))], Zero),
    call(S::utimes, &[Path, TWO_TIMES], Zero),
    call(S::futimesat, &[Fd, Path, TWO_TIMES], Zero),
    call(S::utimensat, &[Fd, Path, TWO_TIMES, Int], Zero),

    call(S::truncate, &[Path, Int], Zero),
    call(S::ftruncate, &[Fd, Int], Zero),
    call(S::fallocate, &[Fd, Int, Int, Int], Zero),
    call(S::fadvise64, &[Fd, Int, Int, Int], Zero),
    call(S::readahead, &[Fd, Int, Int], Zero),
    call(S::flock, &[Fd, Int], Zero).blocks(Maybe),
    call(S::fsync, &[Fd], Zero).blocks(Maybe),
    call(S::fdatasync, &[Fd], Zero).blocks(Maybe),
    call(S::sync_file_range, &[Fd, Int, Int, Int], Zero).blocks(Maybe),
    call(S::syncfs, &[Fd], Zero).blocks(Maybe),
    call(S::sync, &[], Zero).blocks(Maybe),

    call(S::getxattr, &[Path, Text, bytes(3), Int], CountOrSize),
    call(S::lgetxattr, &[Text, Text, bytes(3), Int], CountOrSize),
    call(S::fgetxattr, &[Fd, Text, bytes(3), Int], CountOrSize),
    call(S::listxattr, &[Path, bytes(2), Int], CountOrSize),
    call(S::llistxattr, &[Text, bytes(2), Int], CountOrSize),
    call(S::flistxattr, &[Fd, bytes(2), Int], CountOrSize),
    call(S::setxattr, &[Path, Text, In(Bytes(3)), Int, Int], Zero),
    call(S::lsetxattr, &[Text, Text, In(Bytes(3)), Int, Int], Zero),
    call(S::fsetxattr, &[Fd, Text, In(Bytes(3)), Int, Int], Zero),
    call(S::removexattr, &[Path, Text], Zero),
    call(S::lremovexattr, &[Text, Text], Zero),
    call(S::fremovexattr, &[Fd, Text], Zero),

    call(S::poll, &[Polls(1), Int, Int], AtMost(1)).blocks(Millis(2)),
    call(S::ppoll, &[Polls(1), Int, Timeout, Mask, Int], AtMost(1)).blocks(Until(2)),
    call(S::select, &[Int, FdSet, FdSet, FdSet, Timeout], Count).blocks(Until(4)),
    call(S::pselect6, &[Int, FdSet, FdSet, FdSet, Timeout, MaskPair], Count).blocks(Until(4)),
    call(S::epoll_create, &[Int], NewFd),
    call(S::epoll_create1, &[Int], NewFd),
    call(S::epoll_ctl, &[Fd, Int, Fd, In(Fixed(size_of::<linux::epoll_event>()))], Zero),
    call(S::epoll_wait, &[Fd, EVENTS, Int, Int], Count).blocks(Millis(3)),
    call(S::epoll_pwait, &[Fd, EVENTS, Int, Int, Mask, Int], Count).blocks(Millis(3)),
    call(S::epoll_pwait2, &[Fd, EVENTS, Int, In(Fixed(16)), Mask, Int], Count).blocks(Until(3)),
    call(S::eventfd, &[Int], NewFd),
    call(S::eventfd2, &[Int, Int], NewFd),
    call(S::signalfd, &[Fd, In(Fixed(8)), Int], Small),
    call(S::signalfd4, &[Fd, In(Fixed(8)), Int, Int], Small),
    call(S::timerfd_create, &[Int, Int], NewFd),
    call(S::timerfd_settime, &[Fd, Int, In(TIMER), Out(TIMER)], Zero),
    call(S::timerfd_gettime, &[Fd, Out(TIMER)], Zero),
    call(S::inotify_init, &[], NewFd),
    call(S::inotify_init1, &[Int], NewFd),
    call(S::inotify_add_watch, &[Fd, Path, Int], Small),
    call(S::inotify_rm_watch, &[Fd, Int], Zero),
];
