//! Messages between a guest and the firmware, which the host can neither read nor forge.

use core::mem::offset_of;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::save_area::Clock;

/// A VMPCK.
pub type Key = [u8; 32];
/// The offset of the four levels' keys in the secrets page.
pub const KEYS: usize = 0x20;

/// The kinds of message. A reply has its request's next.
pub const REPORT_REQUEST: u8 = 5;
pub const CLOCK_REQUEST: u8 = 17;

pub const REPORT_SIZE: usize = 0x4a0;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ReportRequest {
    pub data: [u8; 64],
    pub vmpl: u32,
    /// The VLEK if there is one, the VCEK, or the VLEK.
    pub signer: u32,
    pub reserved: [u8; 24],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ReportReply {
    pub status: u32,
    pub size: u32,
    _reserved: [u8; 24],
    pub report: [u8; REPORT_SIZE],
}

/// It must be zeros.
pub type ClockRequest = [u8; 128];

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ClockReply {
    pub status: u32,
    _reserved: u32,
    pub clock: Clock,
    _rest: [u8; 104],
}

#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Message {
    tag: [u8; 16],
    _longer_tag: [u8; 16],
    /// It is the nonce. A reply has its request's next.
    pub sequence: u64,
    _reserved: u64,
    pub header: Header,
    payload: [u8; 4000],
}

/// What the tag covers besides the payload.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    algorithm: u8,
    version: u8,
    size: u16,
    pub kind: u8,
    kind_version: u8,
    length: u16,
    _reserved: u32,
    /// Whose key it is under.
    pub level: u8,
    _rest: [u8; 35],
}

impl Message {
    /// No `sequence` may serve twice under one key.
    pub fn seal<T>(key: &Key, level: u8, sequence: u64, kind: u8, payload: &T) -> Self
    where
        T: IntoBytes + Immutable,
    {
        let mut message = Self::new_zeroed();
        message.sequence = sequence;
        message.header = Header {
            algorithm: 1,
            version: 1,
            size: offset_of!(Self, payload) as u16,
            kind,
            kind_version: 1,
            length: size_of::<T>() as u16,
            level,
            ..message.header
        };
        let nonce = message.nonce().into();
        let text = &mut message.payload[..size_of::<T>()];
        text.copy_from_slice(payload.as_bytes());
        let cipher = Aes256Gcm::new(key.into());
        let tag = cipher.encrypt_inout_detached(&nonce, message.header.as_bytes(), text.into());
        message.tag = tag.expect("it is short").into();
        message
    }

    pub fn is_well_formed(&self) -> bool {
        let header = &self.header;
        (header.algorithm, header.version, header.kind_version) == (1, 1, 1)
            && usize::from(header.size) == offset_of!(Self, payload)
            && usize::from(header.length) <= self.payload.len()
    }

    /// Its payload, unless it is forged.
    pub fn open(&mut self, key: &Key) -> Option<&[u8]> {
        self.is_well_formed().then_some(())?;
        let (nonce, tag, header) = (self.nonce().into(), self.tag.into(), self.header);
        let text = &mut self.payload[..header.length.into()];
        let cipher = Aes256Gcm::new(key.into());
        (cipher.decrypt_inout_detached(&nonce, header.as_bytes(), (&mut *text).into(), &tag))
            .ok()?;
        Some(text)
    }

    fn nonce(&self) -> [u8; 12] {
        let mut nonce = [0; 12];
        nonce[..8].copy_from_slice(self.sequence.as_bytes());
        nonce
    }
}
