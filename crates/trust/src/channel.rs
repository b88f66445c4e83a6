//! The Noise channel between a tenant and the monitor, free of I/O.
//!
//! The pattern is NX: the monitor shows its static key, which evidence or an earlier attestation
//! must vouch for. The tenant stays unnamed until it has checked that, and then signs
//! [`Channel::binding`]. On the wire, each frame follows its length in 16 big-endian bits.

use alloc::{boxed::Box, vec, vec::Vec};
use core::fmt;

use rand_chacha::ChaCha20Rng;
use rand_core::{Rng, SeedableRng};
use snow::{
    Builder, HandshakeState, TransportState,
    params::{CipherChoice, DHChoice, HashChoice},
    resolvers::{CryptoResolver, DefaultResolver},
    types::{Cipher, Dh, Hash, Random},
};

/// A tenant's first frame begins with this, which is also the handshake's prologue.
pub const OPENING: &[u8] = b"pageblind tenant 2\0";
/// The most in one message: the largest manifest fits with its secrets.
pub const MOST_BYTES: usize = 12 << 20;

const PATTERN: &str = "Noise_NX_25519_ChaChaPoly_SHA256";
const MOST_FRAME: usize = u16::MAX as usize;
const TAG: usize = 16;
/// More than the keys and tags of either handshake message.
const HANDSHAKE_ROOM: usize = 128;
/// Each frame's plaintext begins with one of these.
const MORE: u8 = 0;
const LAST: u8 = 1;

/// The channel is of no further use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    Handshake,
    Forged,
    TooLong,
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Handshake => "the handshake was altered, replayed, or is not pageblind's",
            Self::Forged => "a message was altered, replayed or reordered",
            Self::TooLong => return write!(f, "a message is longer than {} MiB", MOST_BYTES >> 20),
        })
    }
}

impl core::error::Error for Broken {}

/// Cuts a stream into frames.
#[derive(Default)]
pub struct Frames {
    bytes: Vec<u8>,
    taken: usize,
}

impl Frames {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.drain(..core::mem::take(&mut self.taken));
        self.bytes.extend_from_slice(bytes);
    }

    pub fn pop(&mut self) -> Option<Vec<u8>> {
        let (length, rest) = self.bytes[self.taken..].split_first_chunk()?;
        let frame = rest.get(..u16::from_be_bytes(*length).into())?.to_vec();
        self.taken += 2 + frame.len();
        Some(frame)
    }
}

/// Adds a frame of less than 64 KiB to a stream.
pub fn put_frame(stream: &mut Vec<u8>, frame: &[u8]) {
    stream.extend_from_slice(&(frame.len() as u16).to_be_bytes());
    stream.extend_from_slice(frame);
}

/// The tenant's side of a handshake.
pub struct Initiator(HandshakeState);

/// What the monitor showed in its handshake.
pub struct Peer {
    pub key: [u8; 32],
    pub greeting: Vec<u8>,
}

impl Initiator {
    /// `seed` is fresh randomness.
    pub fn start(seed: [u8; 32], stream: &mut Vec<u8>) -> Result<Self, Broken> {
        let mut state = builder(seed)?.build_initiator()?;
        let mut frame = [0; HANDSHAKE_ROOM];
        let length = state.write_message(&[], &mut frame)?;
        put_frame(stream, &[OPENING, &frame[..length]].concat());
        Ok(Self(state))
    }

    pub fn finish(mut self, frame: &[u8]) -> Result<(Channel, Peer), Broken> {
        let mut greeting = vec![0; frame.len()];
        let length = self.0.read_message(frame, &mut greeting)?;
        greeting.truncate(length);
        let key = self.0.get_remote_static().unwrap_or_default();
        let key = key.try_into().map_err(|_| Broken::Handshake)?;
        Ok((Channel::new(self.0)?, Peer { key, greeting }))
    }
}

/// The monitor's side of every handshake.
pub struct Responder {
    secret: [u8; 32],
}

impl Responder {
    pub fn new(secret: [u8; 32]) -> Self {
        Self { secret }
    }

    pub fn public_key(&self) -> [u8; 32] {
        curve25519_dalek::MontgomeryPoint::mul_base_clamped(self.secret).0
    }

    /// Answers a tenant's first frame. `seed` is fresh randomness.
    pub fn answer(
        &self,
        frame: &[u8],
        greeting: &[u8],
        seed: [u8; 32],
        stream: &mut Vec<u8>,
    ) -> Result<Channel, Broken> {
        let message = frame.strip_prefix(OPENING).ok_or(Broken::Handshake)?;
        let builder = builder(seed)?.local_private_key(&self.secret)?;
        let mut state = builder.build_responder()?;
        state.read_message(message, &mut [])?;
        let mut frame = vec![0; HANDSHAKE_ROOM + greeting.len()];
        let length = state.write_message(greeting, &mut frame)?;
        put_frame(stream, &frame[..length]);
        Channel::new(state)
    }
}

/// Messages of up to [`MOST_BYTES`], in order. Their lengths and times are not hidden.
pub struct Channel {
    state: TransportState,
    binding: [u8; 32],
    partial: Vec<u8>,
}

impl Channel {
    fn new(handshake: HandshakeState) -> Result<Self, Broken> {
        let hash = handshake.get_handshake_hash();
        Ok(Self {
            binding: hash.try_into().map_err(|_| Broken::Handshake)?,
            state: handshake.into_transport_mode()?,
            partial: Vec::new(),
        })
    }

    /// The handshake's hash: the same at both ends, and in no other channel.
    pub fn binding(&self) -> [u8; 32] {
        self.binding
    }

    pub fn seal(&mut self, mut message: &[u8], stream: &mut Vec<u8>) -> Result<(), Broken> {
        if message.len() > MOST_BYTES {
            return Err(Broken::TooLong);
        }
        loop {
            let part;
            (part, message) = message.split_at(message.len().min(MOST_FRAME - TAG - 1));
            let plain = [&[if message.is_empty() { LAST } else { MORE }], part].concat();
            let mut frame = vec![0; plain.len() + TAG];
            (self.state.write_message(&plain, &mut frame)).map_err(|_| Broken::TooLong)?;
            put_frame(stream, &frame);
            if message.is_empty() {
                return Ok(());
            }
        }
    }

    /// The message that this frame completes, if it does and that has at most `limit` bytes.
    pub fn open(&mut self, frame: &[u8], limit: usize) -> Result<Option<Vec<u8>>, Broken> {
        let mut plain = vec![0; frame.len()];
        let length = (self.state.read_message(frame, &mut plain)).map_err(|_| Broken::Forged)?;
        let [mark @ (MORE | LAST), part @ ..] = &plain[..length] else {
            return Err(Broken::Forged);
        };
        if self.partial.len() + part.len() > limit {
            return Err(Broken::TooLong);
        }
        self.partial.extend_from_slice(part);
        Ok((*mark == LAST).then(|| core::mem::take(&mut self.partial)))
    }
}

impl From<snow::Error> for Broken {
    fn from(_: snow::Error) -> Self {
        Self::Handshake
    }
}

fn builder<'a>(seed: [u8; 32]) -> Result<Builder<'a>, snow::Error> {
    Builder::with_resolver(PATTERN.parse()?, Box::new(Seeded(seed))).prologue(OPENING)
}

/// snow's primitives, with randomness from the caller: there may be no operating system to ask.
struct Seeded([u8; 32]);
struct Stream(ChaCha20Rng);

impl CryptoResolver for Seeded {
    fn resolve_rng(&self) -> Option<Box<dyn Random>> {
        Some(Box::new(Stream(ChaCha20Rng::from_seed(self.0))))
    }

    fn resolve_dh(&self, choice: &DHChoice) -> Option<Box<dyn Dh>> {
        DefaultResolver.resolve_dh(choice)
    }

    fn resolve_hash(&self, choice: &HashChoice) -> Option<Box<dyn Hash>> {
        DefaultResolver.resolve_hash(choice)
    }

    fn resolve_cipher(&self, choice: &CipherChoice) -> Option<Box<dyn Cipher>> {
        DefaultResolver.resolve_cipher(choice)
    }
}

impl Random for Stream {
    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), snow::Error> {
        self.0.fill_bytes(bytes);
        Ok(())
    }
}
