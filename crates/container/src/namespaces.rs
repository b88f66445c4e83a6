//! The right to mount, without root.

use std::{env, fs, io};

use rustix::{
    mount::{MountPropagationFlags, mount_change},
    process::{getegid, geteuid},
    thread::{self, CapabilitySet, CapabilitySets, UnshareFlags},
};

use crate::{error::About, user::User};

pub const FORBIDDEN: &str = "--image needs a user namespace, which a seccomp profile or one of the \
    sysctls user.max_user_namespaces, kernel.unprivileged_userns_clone and \
    kernel.apparmor_restrict_unprivileged_userns may forbid";

/// Whether the process has capabilities that it must give up.
#[derive(Clone, Copy)]
pub struct Rights {
    are_borrowed: bool,
}

impl Rights {
    /// Has this process seem to be `user`. It stays who it is if that is root, since a program that
    /// takes itself for root goes on to change its user, and there is no other.
    pub fn take(user: &User) -> io::Result<Self> {
        let own = (geteuid().as_raw(), getegid().as_raw());
        let seen = match user.id {
            0 => own,
            id => (id, user.group),
        };
        let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_CHROOT;
        let are_borrowed = seen != own || !thread::capabilities(None)?.effective.contains(needed);
        let borrow = || {
            unshare(UnshareFlags::NEWUSER)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("{} {} 1", seen.0, own.0))?;
            fs::write("/proc/self/gid_map", format!("{} {} 1", seen.1, own.1))
        };
        if are_borrowed {
            borrow().about(FORBIDDEN)?;
        }
        Ok(Self { are_borrowed })
    }

    /// For this thread. Linux would keep the program from the auditor's trace if that had more.
    pub fn give_up(self) -> io::Result<()> {
        let none = CapabilitySets {
            effective: CapabilitySet::empty(),
            permitted: CapabilitySet::empty(),
            inheritable: CapabilitySet::empty(),
        };
        match self.are_borrowed {
            true => Ok(thread::set_capabilities(None, none)?),
            false => Ok(()),
        }
    }
}

/// Gives this thread a root and mounts of its own, which never reach the host's.
pub fn own_mounts() -> io::Result<()> {
    unshare(UnshareFlags::NEWNS).about(FORBIDDEN)?;
    let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    mount_change("/", one_way).about(FORBIDDEN)
}

/// Fails if the process has other threads.
pub fn replace_environment<'a>(
    new: impl Iterator<Item = (&'a String, &'a String)>,
) -> io::Result<()> {
    if fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("only a lone thread can visit a container"));
    }
    // SAFETY: no other thread can read the environment meanwhile.
    unsafe {
        libc::clearenv();
        new.for_each(|(name, value)| env::set_var(name, value));
    }
    Ok(())
}

fn unshare(namespace: UnshareFlags) -> io::Result<()> {
    // SAFETY: the threads go on sharing their descriptors.
    Ok(unsafe { thread::unshare_unsafe(namespace) }?)
}
