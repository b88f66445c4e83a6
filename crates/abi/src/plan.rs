//! Which leaks to close, in canonical form. Addresses are a module's own, as `objdump` shows them.

use alloc::{collections::BTreeSet, string::String};

use serde::{Deserialize, Serialize};

use crate::manifest::Digest;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The first program is among them, though it may have no site.
    pub modules: BTreeSet<Module>,
}

impl Plan {
    pub const MOST_SITES: usize = 1024;

    /// In the order that numbers them.
    pub fn sites(&self) -> impl Iterator<Item = (&Module, &Site)> {
        (self.modules.iter()).flat_map(|module| module.sites.iter().map(move |site| (module, site)))
    }
}

/// One build of a program or a library.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Module {
    /// See [`Self::name_of`].
    pub name: String,
    pub size: u64,
    pub sha256: Digest,
    pub sites: BTreeSet<Site>,
}

impl Module {
    /// What other builds of a file have in common with it: its name up to the first dot.
    pub fn name_of(path: &[u8]) -> String {
        let name = file_name(path);
        name.split('.')
            .find(|part| !part.is_empty())
            .unwrap_or_default()
            .into()
    }
}

pub fn file_name(path: &[u8]) -> String {
    String::from_utf8_lossy(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()).into()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site {
    pub address: u64,
    pub cure: Cure,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cure {
    /// The instruction's operand is moved by a sweep of the object that holds it.
    Sweep { objects: BTreeSet<Object> },
    /// The same for one pointer of a call, and for at least `pad` bytes.
    Call {
        function: Function,
        pointer: Pointer,
        pad: u32,
        objects: BTreeSet<Object>,
    },
    /// Both ways of the branch run, as far as `merge`, and the results of one are kept.
    BothWays { merge: u64 },
    /// The code from here on starts a page of rewritten code.
    OnePage,
    /// As [`Self::Call`], for a pointer that is read. While the object stays as it is, its pages
    /// come from a copy in an ORAM.
    Oram {
        function: Function,
        pointer: Pointer,
        pad: u32,
        objects: BTreeSet<Object>,
    },
}

impl Cure {
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        let objects = match self {
            Self::Sweep { objects } | Self::Call { objects, .. } | Self::Oram { objects, .. } => {
                Some(objects)
            }
            Self::BothWays { .. } | Self::OnePage => None,
        };
        objects.into_iter().flatten()
    }
}

/// What a call does with its first three arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Function {
    /// `memcpy` or `memmove`.
    Copy,
    /// The same, with the destination's size as a fourth.
    CheckedCopy,
    /// `memcmp`.
    Compare,
}

impl Function {
    pub fn only_reads(self, pointer: Pointer) -> bool {
        self == Self::Compare || pointer == Pointer::Second
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Pointer {
    First,
    Second,
}

/// How to find, in any run, the memory in which the secret chooses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Object {
    Data {
        module: String,
        address: u64,
        size: u64,
    },
    /// What is mapped of a file with this [name](file_name).
    File(String),
    /// Anonymous memory that was mapped with this size.
    Mapping(u64),
    /// All that `brk` has given.
    Heap,
}
