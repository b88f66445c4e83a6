//! What tenants ask of the monitor over the [channel](crate::channel), and what the host may ask
//! without one. Messages are in postcard's encoding, whose version is the channel's.
//!
//! A tenant sends one [`Request`] and waits for its [`Reply`].

use alloc::{string::String, vec::Vec};
use core::fmt;

use abi::{
    inherited::Position,
    link::{Answer, Entry, Secret},
};
use ed25519_dalek::{Signer, SigningKey};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use crate::end::End;
use crate::{log::Page, signature};

/// The host's only frame is this, an enclave's number in 64 little-endian bits, and a text for its
/// log. The monitor answers with a frame that is empty, or else says why not.
pub const HOST_OPENING: &[u8] = b"pageblind host 1\0";

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    // Only a sequence of unknown length can fail.
    postcard::to_allocvec(message).unwrap_or_default()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (message, rest) = postcard::take_from_bytes(bytes).ok()?;
    rest.is_empty().then_some(message)
}

/// What the monitor says of itself in the handshake.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    /// The hash of the image that runs enclaves. It is the measurement in the monitor's evidence.
    pub runtime: [u8; 32],
    /// Signs the checkpoints of logs.
    pub log_key: [u8; 32],
    /// Whom it serves. If none is named, anyone who can connect.
    pub tenants: Vec<[u8; 32]>,
    /// Whether the Linux below it is sealed, if one runs there.
    pub has_code_integrity: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    /// For evidence whose nonce is the channel's binding.
    Attest,
    /// All below must follow this.
    Login {
        owner: [u8; 32],
        proof: Signed,
    },
    /// Comes next, and brings back what earlier monitors have kept for the tenant.
    Resume {
        archive_key: [u8; 32],
        /// By the tenant's clock, in nanoseconds from 1970. It puts runs in order.
        time: u64,
    },
    /// Gives the tenant's marks, for those that the monitor then has.
    Marks(Vec<Mark>),
    Provision(Provision),
    /// Forgets what was provisioned. Its enclaves run on.
    Withdraw {
        measurement: [u8; 32],
    },
    Create {
        measurement: [u8; 32],
    },
    List,
    About {
        enclave: u64,
        matter: Matter,
    },
}

/// The [name](crate::sealing::mark::name) of a sealed folder's mark, and the mark.
pub type Mark = ([u8; 32], Position);

/// A count of bytes for the standard output, and one for the standard error.
pub type Offsets = [u64; 2];

/// A program that the owner allows, and what its enclaves are given.
#[derive(Clone, Serialize, Deserialize)]
pub struct Provision {
    /// In its canonical JSON form.
    pub manifest: Vec<u8>,
    /// Of the measurement that the owner expects.
    pub approval: Signed,
    pub secrets: Vec<Secret>,
    pub sealing_key: Option<[u8; 32]>,
    /// Loads the program once, and creates enclaves as forks of that.
    pub prepare: bool,
    /// The next enclave takes the sealed folders as they are, whatever their marks say.
    pub accept_rollback: bool,
}

/// A request about one enclave, which only its owner can make.
#[derive(Clone, Serialize, Deserialize)]
pub enum Matter {
    Enter(Entry),
    OpenHighway,
    Fork,
    Destroy,
    /// Waits for output past these offsets, or for the end. It drops nothing.
    Watch(Offsets),
    /// Drops the output before these offsets, which its reader has safe.
    Acknowledge(Offsets),
    /// As [`crate::log::Log::fetch`]. `None` is the first record that is kept.
    Fetch {
        from: Option<u64>,
        until: u64,
    },
    Trim {
        before: u64,
    },
}

pub type Reply = Result<Response, Refusal>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Response {
    Done,
    Evidence(Vec<u8>),
    Enclave(u64),
    Enclaves(Vec<Status>),
    Answer(Answer),
    /// `None` if the platform has no memory to share with the owner.
    Highway(Option<Lane>),
    /// With where it starts.
    Output(Offsets, Output),
    Marks(Vec<Mark>),
    Page(Page),
}

/// Why the monitor did not do as asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Refusal {
    /// The tenant has not logged in, or is not one that the monitor serves.
    Stranger,
    /// The owner did not sign this measurement, which is what the monitor finds.
    NotApproved([u8; 32]),
    NotProvisioned,
    /// The monitor cannot keep tenants apart, and has another.
    Occupied,
    /// It does not exist, or is another tenant's.
    NoSuchEnclave(u64),
    /// The enclave ended first, and had said this on its standard error.
    Ended(End, String),
    Other(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stranger => f.write_str("the monitor does not serve this tenant"),
            Self::NotApproved(found) => write!(
                f,
                "the manifest measures {} on this monitor, which is not what the owner signed",
                hex::encode(found)
            ),
            Self::NotProvisioned => f.write_str("this tenant has not provisioned that measurement"),
            Self::Occupied => f.write_str(
                "the monitor serves another tenant, and cannot keep two apart; \
                 start one for each, or see --insecure-shared-tenants of `pageblind serve`",
            ),
            Self::NoSuchEnclave(enclave) => write!(f, "this tenant has no enclave {enclave}"),
            Self::Ended(end, words) if words.is_empty() => write!(f, "the enclave {end}"),
            Self::Ended(end, words) => write!(f, "the enclave {end}: {words}"),
            Self::Other(why) => f.write_str(why),
        }
    }
}

impl core::error::Error for Refusal {}

/// One of a tenant's enclaves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub enclave: u64,
    pub measurement: [u8; 32],
    pub end: Option<End>,
    /// The numbers of the records that its log holds.
    pub records: core::ops::Range<u64>,
    /// What the log's size still leaves for the enclave's calls, in bytes.
    pub log_room: u64,
}

/// What an enclave has written since its owner last looked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// If it has ended, there will be no more.
    pub end: Option<End>,
}

/// Memory that an owner on the same machine can share with its enclave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lane {
    pub segment: i32,
    /// [`abi::link::shared::Shared::proof`].
    pub proof: [u64; 2],
}

/// What an owner signs, each under a label of its own.
#[derive(Clone, Copy)]
pub enum Statement {
    /// The owner is at the other end of the channel with this binding.
    Presence([u8; 32]),
    /// Enclaves with this measurement are the owner's.
    Approval([u8; 32]),
}

impl Statement {
    fn message(self) -> Vec<u8> {
        let (label, value): (&[u8], _) = match self {
            Self::Presence(binding) => (b"pageblind presence 1\0", binding),
            Self::Approval(measurement) => (b"pageblind approval 1\0", measurement),
        };
        [label, &value].concat()
    }
}

/// An Ed25519 signature on a [`Statement`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed([u8; 32], [u8; 32]);

impl Signed {
    pub fn states(&self, statement: Statement, owner: &[u8; 32]) -> bool {
        signature::is_valid(owner, &statement.message(), [self.0, self.1].as_flattened())
    }
}

/// A tenant's own key.
#[derive(Clone)]
pub struct OwnerKey(SigningKey);

impl OwnerKey {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    pub fn public(&self) -> [u8; 32] {
        self.0.verifying_key().to_bytes()
    }

    pub fn sign(&self, statement: Statement) -> Signed {
        let signature = self.0.sign(&statement.message());
        Signed(*signature.r_bytes(), *signature.s_bytes())
    }
}
