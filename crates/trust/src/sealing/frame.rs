//! The bytes on the host. A frame is a length, a random nonce, padded ciphertext and a tag.

use alloc::vec::Vec;

use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};

use super::{Damage, Key};

/// The most that one record holds.
const MAX_PAYLOAD: usize = 1 << 20;

const MAGIC: &[u8; 16] = b"pageblind sealed";
const VERSION: u32 = 2;
const NONCE: usize = 24;
pub const LENGTH: usize = 4;
const OVERHEAD: usize = LENGTH + NONCE + size_of::<Mac>();
/// Frames are whole multiples of this, which hides the lengths of most names.
const GRAIN: usize = 256;
pub const HEAD_SIZE: usize = MAGIC.len() + 4 + GRAIN;

/// The tag of a frame, to which the next is bound.
pub type Mac = [u8; 16];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// How often the records were replaced by a shorter form.
    pub generation: u64,
    pub start: u64,
    /// A record that ends no later than this is on the disk.
    pub synced: u64,
    /// What the first record is bound to.
    pub seed: Mac,
    /// The run that began this generation.
    pub author: [u8; 16],
    /// Where a description of all files and names starts. The records before it are leftovers, of
    /// which only the files' contents count.
    pub described: u64,
    /// The journal's random name.
    pub store: [u8; 16],
}

#[derive(Clone)]
pub struct Cipher {
    aead: XChaCha20Poly1305,
    /// The folder's name, so that one cannot stand in for another under the same key.
    name: Vec<u8>,
}

/// The whole size of the frame that starts with `bytes`, if it is a possible one.
pub fn size(bytes: &[u8]) -> Option<usize> {
    let size = u32::from_le_bytes(*bytes.first_chunk::<LENGTH>()?) as usize;
    (GRAIN..=MAX_PAYLOAD + GRAIN)
        .contains(&size)
        .then_some(size)
}

impl Cipher {
    pub fn new(key: &Key, name: &[u8]) -> Self {
        Self {
            aead: XChaCha20Poly1305::new(key.into()),
            name: name.into(),
        }
    }

    pub fn seal_record(&self, after: &Mac, payload: &[u8], entropy: [u8; 32]) -> Option<Vec<u8>> {
        self.seal(&[&b"record"[..], after].concat(), payload, entropy)
    }

    /// Decrypts in place. Gives the payload with its padding, and the frame's MAC.
    pub fn open_record<'a>(&self, after: &Mac, frame: &'a mut [u8]) -> Option<(&'a [u8], Mac)> {
        self.open(&[&b"record"[..], after].concat(), frame)
    }

    pub fn seal_head(&self, head: &Head, entropy: [u8; 32]) -> Option<Vec<u8>> {
        let words = [head.generation, head.start, head.synced].map(u64::to_le_bytes);
        let payload = [
            words.as_flattened(),
            &head.seed,
            &head.author,
            &head.described.to_le_bytes(),
            &head.store,
        ];
        let frame = self.seal(&self.head_context(VERSION), &payload.concat(), entropy)?;
        Some([&MAGIC[..], &VERSION.to_le_bytes(), &frame].concat())
    }

    pub fn open_head(&self, bytes: &mut [u8]) -> Result<Head, Damage> {
        let (magic, rest) = bytes.split_first_chunk_mut().ok_or(Damage::NotAJournal)?;
        let (version, frame) = rest.split_first_chunk_mut().ok_or(Damage::NotAJournal)?;
        let version = match u32::from_le_bytes(*version) {
            _ if *magic != *MAGIC => return Err(Damage::NotAJournal),
            known @ 1..=VERSION => known,
            other => return Err(Damage::Version(other)),
        };
        let (payload, _) = (self.open(&self.head_context(version), frame)).ok_or(Damage::Head)?;
        let bytes: &[u8; 80] = payload.first_chunk().ok_or(Damage::Content)?;
        let word = |at: usize| u64::from_le_bytes(bytes[at..].as_chunks().0[0]);
        let name = |at: usize| bytes[at..].as_chunks().0[0];
        // In version 1 runs have no order, and the store has no name.
        let (author, store) = match version {
            1 => ([0; 16], name(24)),
            _ => (name(40), name(64)),
        };
        Ok(Head {
            generation: word(0),
            start: word(8),
            synced: word(16),
            seed: name(24),
            author,
            described: word(56),
            store,
        })
    }

    fn head_context(&self, version: u32) -> Vec<u8> {
        [&MAGIC[..], &version.to_le_bytes(), &self.name].concat()
    }

    pub fn seal(&self, context: &[u8], payload: &[u8], entropy: [u8; 32]) -> Option<Vec<u8>> {
        (payload.len() <= MAX_PAYLOAD).then_some(())?;
        let size = (OVERHEAD + payload.len()).next_multiple_of(GRAIN);
        let nonce = entropy.first_chunk::<NONCE>()?;
        let mut frame = Vec::with_capacity(size);
        for part in [&(size as u32).to_le_bytes()[..], nonce, payload] {
            frame.extend_from_slice(part);
        }
        frame.resize(size - size_of::<Mac>(), 0);
        let text = &mut frame[LENGTH + NONCE..];
        let tag = self
            .aead
            .encrypt_inout_detached(nonce.into(), context, text.into());
        frame.extend_from_slice(&tag.ok()?);
        Some(frame)
    }

    pub fn open<'a>(&self, context: &[u8], frame: &'a mut [u8]) -> Option<(&'a [u8], Mac)> {
        (size(frame)? == frame.len()).then_some(())?;
        let (nonce, rest) = frame[LENGTH..].split_first_chunk_mut::<NONCE>()?;
        let (text, tag) = rest.split_last_chunk_mut()?;
        let mac: Mac = *tag;
        self.aead
            .decrypt_inout_detached((&*nonce).into(), context, (&mut *text).into(), &mac.into())
            .ok()?;
        Some((text, mac))
    }
}
