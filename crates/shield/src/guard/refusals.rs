//! Calls that would get round the guard, and so fail wherever it is active.

use alloc::format;

use abi::calls::{
    Errno, Sysno as S,
    ipc::{GETALL, IPC_INFO, SETALL, SHM_INFO},
};
use linux_raw_sys::{general::*, ioctl::*};
use platform::Platform;

use super::Checker;
use crate::{
    error::{Result, ensure},
    identity::NAMESPACES,
};

/// The error for a call that is refused whatever its arguments.
#[inline(always)]
pub fn always(number: S) -> Option<Errno> {
    Some(match number {
        // Its flags change how a path is resolved. Callers fall back on `openat`.
        S::openat2 => Errno::ENOSYS,
        // After these, a name would no longer mean what was checked.
        S::chroot | S::pivot_root | S::setns | S::mount | S::umount2 | S::move_mount => {
            Errno::EPERM
        }
        S::fsopen | S::fspick | S::fsconfig | S::fsmount | S::mount_setattr => Errno::EPERM,
        // These give files or paths that no name was checked for.
        S::pidfd_getfd | S::open_tree | S::open_tree_attr | S::open_by_handle_at => Errno::EPERM,
        S::fanotify_init | S::fanotify_mark | S::statmount | S::listmount => Errno::EPERM,
        // As a file system without handles or such attributes answers.
        S::name_to_handle_at | S::file_getattr | S::file_setattr => Errno::EOPNOTSUPP,
        _ => return None,
    })
}

impl<P: Platform> Checker<'_, P> {
    /// For the calls that are refused with some arguments, or under some rules.
    #[inline(always)]
    pub(super) fn check_reach(&mut self, number: S, args: &[u64; 6]) -> Result<()> {
        let [first, second, third, ..] = args.map(|arg| arg as u32);
        let (confines, ipc) = (self.guard.confines(), &self.descriptors.ipc);
        match number {
            S::unshare => ensure(first & (NAMESPACES | CLONE_NEWTIME) == 0, Errno::EPERM),
            // Linux could not apply it to private files, and it would cut a trial off from its notes.
            S::landlock_create_ruleset | S::landlock_restrict_self
                if !self.files.is_empty()
                    || self
                        .guard
                        .rules
                        .as_ref()
                        .is_some_and(|rules| rules.manifest().is_none()) =>
            {
                let why = "Landlock does not work with private folders, or in a trial run";
                self.refuse(Errno::EOPNOTSUPP, why.into())
            }
            _ if !confines => Ok(()),
            S::ioctl => {
                let sets = [SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFNETMASK, SIOCSIFMTU];
                ensure(!sets.contains(&second), Errno::EPERM)
            }
            // A monitor's links are segments too.
            S::shmctl if matches!(second, IPC_INFO | SHM_INFO) => Ok(()),
            S::shmat | S::shmctl if !ipc.has_segment(first) => self.refuse_id(number, "shmget"),
            // The host would say how much of the program's memory is the array.
            S::semctl if matches!(third, GETALL | SETALL) && ipc.semaphores(first).is_none() => {
                self.refuse_id(number, "semget with IPC_CREAT")
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn refuse_id(&mut self, number: S, source: &str) -> Result<()> {
        let why =
            format!("under a manifest, this {number} needs an id from the program's own {source}");
        self.refuse(Errno::EACCES, why)
    }
}
