//! What may run and what it may reach, in canonical form: sets are sorted, paths are
//! [resolved](crate::path::resolve), and defaults are filled in.

use alloc::{
    collections::{BTreeMap, BTreeSet},
    string::String,
    vec::Vec,
};
use core::fmt;

use serde::{Deserialize, Serialize};

use crate::{calls::Sysno, path, plan::Plan, settings::Settings};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// One of `files`.
    pub program: String,
    /// With the program's name first.
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// Where the program starts.
    pub directory: String,
    pub settings: Settings,
    /// Files whose contents are pinned. No other file's code runs.
    pub files: BTreeMap<String, Pin>,
    /// Exported symbols that the owner may enter.
    pub entry_points: BTreeSet<String>,
    pub host: Host,
    pub private: Private,
    pub log: Log,
    pub insecure: Insecure,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
    /// The id of the container whose files these are. The launcher sees to that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Digest>,
}

impl Manifest {
    /// Of its JSON.
    pub const MOST_BYTES: usize = 8 << 20;

    /// Whether `path` is, or is on the way to, something that the manifest names.
    pub fn leads_to(&self, path: &str) -> bool {
        let Self { host, private, .. } = self;
        let sets = [
            &host.list,
            &host.read,
            &host.write,
            &host.scratch,
            &private.memory,
            &private.sealed,
        ];
        let holds = |own: &String| path::within(path.as_bytes(), own.as_bytes()).is_some();
        let mut first_file = self.files.range(path::inside(path)..).take(1);
        sets.iter().any(|set| path::leads_to(set, path))
            || self.files.contains_key(path)
            || first_file.any(|(own, _)| holds(own))
            || holds(&self.directory)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    pub sha256: Digest,
    /// The checksums of the cache entries that may stand for the file's code. Each binds the
    /// file, a segment, the probes and the rewritten code.
    pub rewritten: BTreeSet<Digest>,
}

impl Pin {
    /// A pinned file is held in memory.
    pub const LARGEST_FILE: u64 = 1 << 30;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// What the program may ask of the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// Names whose status may be seen. A folder may be listed, without what it holds.
    pub list: BTreeSet<String>,
    /// Files, and folders with all that they hold.
    pub read: BTreeSet<String>,
    /// As `read`, and to change.
    pub write: BTreeSet<String>,
    /// As `write`, but nothing there opens for reading alone, as a script or a module does.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub scratch: BTreeSet<String>,
    /// Ports to bind. 0 lets the host choose one.
    pub listen: BTreeSet<u16>,
    /// Ports to connect or send to, at any address.
    pub connect: BTreeSet<u16>,
}

/// Folders whose contents the host never sees.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Private {
    /// Kept in defended memory, and gone when the run ends.
    pub memory: BTreeSet<String>,
    /// Also stored by the host, under the owner's key.
    pub sealed: BTreeSet<String>,
}

impl Private {
    pub const MOST_FOLDERS: usize = 16;
    /// The one file that the host has in a sealed folder.
    pub const STORE: &str = "sealed";
    /// The name of the folders in which a monitor keeps its tenants' files. No manifest reaches one.
    pub const TENANTS: &str = "pageblind-tenants";

    /// Those in memory first.
    pub fn folders(&self) -> impl Iterator<Item = &String> {
        self.memory.iter().chain(&self.sealed)
    }

    pub fn validate(&self) -> Result<(), &'static str> {
        let folders: Vec<&[u8]> = self.folders().map(String::as_bytes).collect();
        let holders = |inner: &[u8]| {
            let holds = |outer: &&&[u8]| path::within(outer, inner).is_some();
            folders.iter().filter(holds).count()
        };
        let last_names = self.sealed.iter().map(|folder| folder.rsplit('/').next());
        let last_names = BTreeSet::from_iter(last_names);
        if folders.len() > Self::MOST_FOLDERS {
            Err("there can be at most 16 private folders")
        } else if folders.contains(&&b"/"[..]) {
            Err("/ cannot be a private folder")
        } else if folders.iter().any(|folder| holders(folder) > 1) {
            Err("one private folder cannot be, or lie in, another")
        } else if last_names.len() < self.sealed.len() {
            // The host could swap their stores.
            Err("no two sealed folders can have the same last name")
        } else {
            Ok(())
        }
    }
}

/// The protected log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    /// The numbers of the system calls that are logged.
    pub calls: BTreeSet<u32>,
    /// Bytes that the log may hold.
    pub size: u64,
    pub when_full: WhenFull,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WhenFull {
    #[default]
    Stop,
    /// The program waits until its owner trims the log.
    Block,
}

impl Log {
    pub const SIZES: core::ops::RangeInclusive<u64> = 4 << 10..=4 << 30;

    /// The rule set of Veil's evaluation, and each call that can do the job of one of those.
    #[rustfmt::skip]
    pub const DEFAULT_CALLS: &[Sysno] = {
        use Sysno::*;
        &[
            read, readv, pread64, preadv, preadv2, write, writev, pwrite64, pwritev, pwritev2,
            sendto, sendmsg, sendmmsg, recvfrom, recvmsg, recvmmsg, sendfile, splice, tee, vmsplice,
            copy_file_range, io_submit, mq_timedsend, mq_timedreceive, msgsnd, msgrcv,

            open, openat, openat2, open_by_handle_at, creat, memfd_create, mq_open, link, linkat,
            symlink, symlinkat, mknod, mknodat, mkdir, mkdirat, rename, renameat, renameat2, unlink,
            unlinkat, rmdir, mq_unlink, chmod, fchmod, fchmodat, fchmodat2, setxattr, lsetxattr,
            fsetxattr, setxattrat, truncate, ftruncate, fallocate,

            close, close_range, dup, dup2, dup3, pidfd_getfd, pipe, pipe2, socketpair, bind, listen,
            accept, accept4, connect,

            mmap, mremap, brk, shmat, mprotect, pkey_mprotect, clone, clone3, fork, vfork, execve,
            execveat, setuid, setreuid, setresuid, setfsuid, setgid, setregid, setresgid, setfsgid,
            setgroups,
        ]
    };
}

impl Default for Log {
    fn default() -> Self {
        Self {
            calls: Self::DEFAULT_CALLS
                .iter()
                .map(|&call| call as u32)
                .collect(),
            size: 64 << 20,
            when_full: WhenFull::default(),
        }
    }
}

/// What weakens the meaning of the measurement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Insecure {
    /// The host may append arguments.
    pub host_arguments: bool,
    /// The variables that the host may set.
    pub host_environment: BTreeSet<String>,
    /// The program may run code that it made itself.
    pub generated_code: bool,
    /// The host may ask for the run's counts.
    pub stats: bool,
}

/// What a trial run saw the program use. The trial's file has one on each line, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Use {
    /// The first program.
    Program(Vec<u8>),
    /// A file that ran, or that was mapped to run.
    Code(Vec<u8>, Digest),
    /// A checksum for [`Pin::rewritten`], after the file's hash.
    Rewritten(Digest, Digest),
    /// A name whose status was asked for.
    Look(Vec<u8>),
    Read(Vec<u8>),
    Write(Vec<u8>),
    Listen(u16),
    Connect(u16),
    GeneratedCode,
}
