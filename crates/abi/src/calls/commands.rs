//! Calls whose arguments depend on a command.

use linux_raw_sys::{general as linux, ioctl, prctl};

use super::{Arg::*, Blocks::*, Call, Len, Len::*, Reply::*, command};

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

/// From `<linux/sockios.h>`, `<linux/kcmp.h>` and `<linux/landlock.h>`.
mod more {
    pub const SIOCETHTOOL: u32 = 0x8946;
    pub const SIOCOUTQNSD: u32 = 0x894b;
    pub const KCMP_FILE: u32 = 0;
    pub const KCMP_VM: u32 = 1;
    pub const KCMP_FILES: u32 = 2;
    pub const KCMP_FS: u32 = 3;
    pub const KCMP_SIGHAND: u32 = 4;
    /// No flag has this name.
    pub const LANDLOCK_CREATE_RULESET: u32 = 0;
    pub const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
    pub const LANDLOCK_CREATE_RULESET_ERRATA: u32 = 2;
    pub const LANDLOCK_RULE_PATH_BENEATH: u32 = 1;
    pub const LANDLOCK_RULE_NET_PORT: u32 = 2;
}

const INT: Len = Fixed(4);
const LOCK: Len = Fixed(32);
const TERMIO: Len = Fixed(18);
const TERMIOS: Len = Fixed(36);
const TERMIOS2: Len = Fixed(44);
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
    fcntl!(F_GET_RW_HINT, [Out(Fixed(8))], Zero),
    fcntl!(F_SET_RW_HINT, [In(Fixed(8))], Zero),
    ioctl!(TCGETA, [Out(TERMIO)]),
    ioctl!(TCSETA, [In(TERMIO)]),
    ioctl!(TCSETAW, [In(TERMIO)]).blocks(Maybe),
    ioctl!(TCSETAF, [In(TERMIO)]).blocks(Maybe),
    ioctl!(TIOCGLCKTRMIOS, [Out(TERMIOS)]),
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
    ioctl!(TIOCGPKT, [Out(INT)]),
    ioctl!(TIOCGPTLCK, [Out(INT)]),
    ioctl!(TIOCGEXCL, [Out(INT)]),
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
    ioctl!(SIOCGIFBRDADDR, [InOut(INTERFACE)]),
    ioctl!(SIOCGIFDSTADDR, [InOut(INTERFACE)]),
    ioctl!(SIOCGIFMETRIC, [InOut(INTERFACE)]),
    ioctl!(SIOCGIFTXQLEN, [InOut(INTERFACE)]),
    ioctl!(SIOCGIFMAP, [InOut(INTERFACE)]),
    ioctl!(SIOCGIFCONF, [Interfaces]),
    ioctl!(SIOCSIFFLAGS, [In(INTERFACE)]),
    ioctl!(SIOCSIFADDR, [In(INTERFACE)]),
    ioctl!(SIOCSIFNETMASK, [In(INTERFACE)]),
    ioctl!(SIOCSIFMTU, [In(INTERFACE)]),
    command!(ioctl[1] more::SIOCETHTOOL, &[Fd, Int, Ethtool], Zero),
    command!(ioctl[1] more::SIOCOUTQNSD, &[Fd, Int, Out(INT)], Zero),
    ioctl!(FS_IOC_FIEMAP, [Extents]),
    ioctl!(FS_IOC_FSGETXATTR, [Out(Fixed(28))]),
    ioctl!(FIGETBSZ, [Out(INT)]),
    ioctl!(NS_GET_NSTYPE, [], Small),
    ioctl!(NS_GET_USERNS, [], NewFd),
    ioctl!(NS_GET_PARENT, [], NewFd),
    ioctl!(NS_GET_OWNER_UID, [Out(INT)]),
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
    command!(kcmp[2] more::KCMP_FILE, &[Id, Id, Int, Int, Int], Small),
    command!(kcmp[2] more::KCMP_VM, &[Id, Id, Int], Small),
    command!(kcmp[2] more::KCMP_FILES, &[Id, Id, Int], Small),
    command!(kcmp[2] more::KCMP_FS, &[Id, Id, Int], Small),
    command!(kcmp[2] more::KCMP_SIGHAND, &[Id, Id, Int], Small),
    command!(landlock_create_ruleset[2] more::LANDLOCK_CREATE_RULESET, &[In(Bytes(1)), Int, Int], NewFd),
    command!(landlock_create_ruleset[2] more::LANDLOCK_CREATE_RULESET_VERSION, &[In(Fixed(0)), Int, Int], Small),
    command!(landlock_create_ruleset[2] more::LANDLOCK_CREATE_RULESET_ERRATA, &[In(Fixed(0)), Int, Int], Small),
    command!(landlock_add_rule[1] more::LANDLOCK_RULE_PATH_BENEATH, &[Fd, Int, PathRule, Int], Zero),
    command!(landlock_add_rule[1] more::LANDLOCK_RULE_NET_PORT, &[Fd, Int, In(Fixed(16)), Int], Zero),
];
