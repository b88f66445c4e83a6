//! Calls whose arguments depend on a command.

use linux_raw_sys::{general as linux, ioctl, prctl};

use super::{Arg::*, Blocks::*, Call, Command, Len, Len::*, Reply::*, Sysno as S, call};

macro_rules! command {
    ($call:ident [$index:literal] $module:ident :: $name:ident, $args:expr, $reply:expr) => {
        Call {
            command: Some(Command {
                index: $index,
                value: $module::$name,
                name: stringify!($name),
            }),
            ..call(S::$call, $args, $reply)
        }
    };
}
// The C functions are variadic and pass on whatever their registers hold. So each command lists
// only the arguments that Linux looks at.
macro_rules! fcntl {
    ($name:ident, [$($arg:expr)?], $reply:expr) => {
        command!(fcntl[1] linux::$name, &[Fd, Int, $($arg)?], $reply)
    };
}
macro_rules! ioctl {
    ($name:ident, [$($arg:expr)?]) => {
        ioctl!($name, [$($arg)?], Zero)
    };
    ($name:ident, [$($arg:expr)?], $reply:expr) => {
        command!(ioctl[1] ioctl::$name, &[Fd, Int, $($arg)?], $reply)
    };
}
macro_rules! prctl {
    ($name:ident, [$($arg:expr),*], $reply:expr) => {
        command!(prctl[0] prctl::$name, &[Int, $($arg),*], $reply)
    };
}
macro_rules! semctl {
    ($name:ident, [$($arg:expr)?], $reply:expr) => {
        command!(semctl[2] ipc::$name, &[Int, Int, Int, $($arg)?], $reply)
    };
}

/// From `<linux/ipc.h>` and `<linux/sem.h>`.
mod ipc {
    pub const IPC_RMID: u32 = 0;
    pub const IPC_SET: u32 = 1;
    pub const IPC_STAT: u32 = 2;
    pub const GETPID: u32 = 11;
    pub const GETVAL: u32 = 12;
    pub const GETNCNT: u32 = 14;
    pub const GETZCNT: u32 = 15;
    pub const SETVAL: u32 = 16;
}

const INT: Len = Fixed(4);
const LOCK: Len = Fixed(32);
const TERMIOS: Len = Fixed(36);
const TERMIOS2: Len = Fixed(44);
const SEMAPHORES: Len = Fixed(104);
const INTERFACE: Len = Fixed(40);

pub const CALLS: &[Call] = &[
    fcntl!(F_DUPFD, [Int], NewFd),
    fcntl!(F_DUPFD_CLOEXEC, [Int], NewFd),
    fcntl!(F_GETFD, [], Small),
    fcntl!(F_SETFD, [Int], Zero),
    fcntl!(F_GETFL, [], Small),
    fcntl!(F_SETFL, [Int], Zero),
    fcntl!(F_GETLK, [InOut(LOCK)], Zero),
    fcntl!(F_SETLK, [In(LOCK)], Zero),
    fcntl!(F_SETLKW, [In(LOCK)], Zero).blocks(Maybe),
    fcntl!(F_OFD_GETLK, [InOut(LOCK)], Zero),
    fcntl!(F_OFD_SETLK, [In(LOCK)], Zero),
    fcntl!(F_OFD_SETLKW, [In(LOCK)], Zero).blocks(Maybe),
    fcntl!(F_GETOWN, [], Signed),
    fcntl!(F_SETOWN, [Id], Zero),
    fcntl!(F_GETOWN_EX, [Out(Fixed(8))], Zero),
    fcntl!(F_SETOWN_EX, [In(Fixed(8))], Zero),
    fcntl!(F_GETSIG, [], Small),
    fcntl!(F_SETSIG, [Int], Zero),
    fcntl!(F_GETLEASE, [], Small),
    fcntl!(F_SETLEASE, [Int], Zero),
    fcntl!(F_NOTIFY, [Int], Zero),
    fcntl!(F_GETPIPE_SZ, [], Unsigned),
    fcntl!(F_SETPIPE_SZ, [Int], Unsigned),
    fcntl!(F_GET_SEALS, [], Small),
    fcntl!(F_ADD_SEALS, [Int], Zero),
    ioctl!(TCGETS, [Out(TERMIOS)]),
    ioctl!(TCSETS, [In(TERMIOS)]),
    ioctl!(TCSETSW, [In(TERMIOS)]).blocks(Maybe),
    ioctl!(TCSETSF, [In(TERMIOS)]).blocks(Maybe),
    ioctl!(TCGETS2, [Out(TERMIOS2)]),
    ioctl!(TCSETS2, [In(TERMIOS2)]),
    ioctl!(TCSETSW2, [In(TERMIOS2)]).blocks(Maybe),
    ioctl!(TCSETSF2, [In(TERMIOS2)]).blocks(Maybe),
    ioctl!(TCSBRK, [Int]).blocks(Maybe),
    ioctl!(TCXONC, [Int]),
    ioctl!(TCFLSH, [Int]),
    ioctl!(TIOCGWINSZ, [Out(Fixed(8))]),
    ioctl!(TIOCSWINSZ, [In(Fixed(8))]),
    ioctl!(TIOCGPGRP, [Out(INT)]),
    ioctl!(TIOCSPGRP, [In(INT)]),
    ioctl!(TIOCGSID, [Out(INT)]),
    ioctl!(TIOCSCTTY, [Int]),
    ioctl!(TIOCNOTTY, []),
    ioctl!(TIOCEXCL, []),
    ioctl!(TIOCNXCL, []),
    ioctl!(TIOCGETD, [Out(INT)]),
    ioctl!(TIOCPKT, [In(INT)]),
    ioctl!(TIOCGPTN, [Out(INT)]),
    ioctl!(TIOCSPTLCK, [In(INT)]),
    ioctl!(TIOCGPTPEER, [Int], NewFd),
    ioctl!(TIOCOUTQ, [Out(INT)]),
    ioctl!(FIONREAD, [Out(INT)]),
    ioctl!(FIONBIO, [In(INT)]),
    ioctl!(FIOASYNC, [In(INT)]),
    ioctl!(FIOCLEX, []),
    ioctl!(FIONCLEX, []),
    ioctl!(FICLONE, [Fd]),
    ioctl!(FS_IOC_GETFLAGS, [Out(INT)]),
    ioctl!(FS_IOC_SETFLAGS, [In(INT)]),
    ioctl!(BLKGETSIZE64, [Out(Fixed(8))]),
    ioctl!(BLKSSZGET, [Out(INT)]),
    ioctl!(SIOCATMARK, [Out(INT)]),
    ioctl!(SIOCGIFNAME, [InOut(INTERFACE)]),
    ioctl!(SIOCGIFINDEX, [InOut(INTERFACE)]),
    ioctl!(SIOCGIFFLAGS, [InOut(INTERFACE)]),
    ioctl!(SIOCGIFADDR, [InOut(INTERFACE)]),
    ioctl!(SIOCGIFNETMASK, [InOut(INTERFACE)]),
    ioctl!(SIOCGIFHWADDR, [InOut(INTERFACE)]),
    ioctl!(SIOCGIFMTU, [InOut(INTERFACE)]),
    prctl!(PR_SET_PDEATHSIG, [Int], Zero),
    prctl!(PR_GET_PDEATHSIG, [Out(INT)], Zero),
    prctl!(PR_SET_DUMPABLE, [Int], Zero),
    prctl!(PR_GET_DUMPABLE, [], Small),
    prctl!(PR_SET_KEEPCAPS, [Int], Zero),
    prctl!(PR_GET_KEEPCAPS, [], Small),
    prctl!(PR_CAPBSET_READ, [Int], Small),
    prctl!(PR_CAPBSET_DROP, [Int], Zero),
    prctl!(PR_SET_SECUREBITS, [Int], Zero),
    prctl!(PR_GET_SECUREBITS, [], Small),
    prctl!(PR_SET_TIMERSLACK, [Int], Zero),
    prctl!(PR_GET_TIMERSLACK, [], Any),
    prctl!(PR_SET_CHILD_SUBREAPER, [Int], Zero),
    prctl!(PR_GET_CHILD_SUBREAPER, [Out(INT)], Zero),
    prctl!(PR_GET_SECCOMP, [], Small),
    // Linux refuses these unless the arguments that they do not use are zero.
    prctl!(PR_CAP_AMBIENT, [Int, Int, Int, Int], Small),
    prctl!(PR_SET_NO_NEW_PRIVS, [Int, Int, Int, Int], Zero),
    prctl!(PR_GET_NO_NEW_PRIVS, [Int, Int, Int, Int], Small),
    prctl!(PR_SET_THP_DISABLE, [Int, Int, Int, Int], Zero),
    prctl!(PR_GET_THP_DISABLE, [Int, Int, Int, Int], Small),
    semctl!(IPC_RMID, [], Zero),
    semctl!(IPC_SET, [In(SEMAPHORES)], Zero),
    semctl!(IPC_STAT, [Out(SEMAPHORES)], Zero),
    semctl!(GETPID, [], Small),
    semctl!(GETVAL, [], Small),
    semctl!(GETNCNT, [], Small),
    semctl!(GETZCNT, [], Small),
    semctl!(SETVAL, [Int], Zero),
];
