//! The attestation report of AMD's SEV-SNP firmware ABI, versions 2 to 5.

use std::{fmt, mem::offset_of, ops::RangeInclusive};

use ring::signature::{ECDSA_P384_SHA384_FIXED, UnparsedPublicKey};
use trust::evidence::REPORT_SIZE;
use zerocopy::{
    FromBytes, Immutable, IntoBytes,
    little_endian::{U32, U64},
};

use super::{Certificate, Product, table};
use crate::{
    azure::{Paravisor, hcl},
    input::{Content, Unusable, unusable},
};

pub(super) const VERSIONS: RangeInclusive<u32> = 2..=5;
const ECDSA_P384_SHA384: u32 = 1;
/// What `SNP_GET_REPORT` gives: a status and a size in a header, the report, and zeros.
const REPLY_HEADER: usize = 32;
const REPLY_SIZE: usize = 4000;

/// Bits of the policy that the guest was launched under.
pub(super) mod guest {
    pub const SMT_ALLOWED: u32 = 16;
    pub const MIGRATION_AGENT_ALLOWED: u32 = 18;
    pub const DEBUG_ALLOWED: u32 = 19;
    pub const RAPL_DISABLED: u32 = 23;
    pub const CIPHERTEXT_HIDING: u32 = 24;
    pub const PAGE_SWAP_DISABLED: u32 = 25;
}

/// Bits of what the firmware says of the machine.
pub(super) mod platform {
    pub const SMT_ENABLED: u32 = 0;
    pub const RAPL_DISABLED: u32 = 3;
    pub const CIPHERTEXT_HIDING: u32 = 4;
    pub const ALIAS_CHECK_COMPLETE: u32 = 5;
}

#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Fields {
    pub version: U32,
    pub guest_svn: U32,
    pub policy: U64,
    pub family_id: [u8; 16],
    pub image_id: [u8; 16],
    pub vmpl: U32,
    signature_algorithm: U32,
    pub current_tcb: [u8; 8],
    pub platform_info: U64,
    key_info: U64,
    pub report_data: [u8; 64],
    pub measurement: [u8; 48],
    pub host_data: [u8; 32],
    pub id_key_digest: [u8; 48],
    pub author_key_digest: [u8; 48],
    pub report_id: [u8; 32],
    _migration_agent_id: [u8; 32],
    pub reported_tcb: [u8; 8],
    /// From version 3.
    cpuid: [u8; 3],
    _reserved: [u8; 21],
    pub chip_id: [u8; 64],
    pub committed_tcb: [u8; 8],
    /// Build, minor, major.
    pub firmware: [u8; 4],
    _committed_firmware: [u8; 4],
    pub launch_tcb: [u8; 8],
    /// At launch and now, from version 5.
    pub mitigations: [U64; 2],
    _reserved_signed: [u8; 152],
    /// r and s, little-endian.
    signature: [[u8; 72]; 2],
    unsigned: [u8; 368],
}

const SIGNED_SIZE: usize = offset_of!(Fields, signature);
const _: () = assert!(size_of::<Fields>() == REPORT_SIZE && SIGNED_SIZE == 0x2a0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SigningKey {
    /// The chip's own.
    Vcek,
    /// One that AMD gave a cloud provider.
    Vlek,
    None,
}

impl fmt::Display for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["vcek", "vlek", "none"][*self as usize])
    }
}

/// A report as received. Nothing in it is true until [`verify`](super::verify()) says so.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) fields: Fields,
    pub(crate) azure: Paravisor,
    /// Those that came with it.
    pub(crate) certificates: Vec<Certificate>,
}

impl Report {
    /// From binary, hex or base64; bare, padded with zeros, before its table of certificates, as the
    /// ioctl's reply, or in Azure's HCL wrapper.
    pub fn parse(bytes: &[u8]) -> Result<Self, Unusable> {
        let content = Content::of(bytes)?;
        if matches!(&content, Content::Text(text) if text.contains("-----BEGIN")) {
            return Err(unusable!("PEM, so a certificate and not a report"));
        }
        let bytes = content.decode()?;
        if bytes.starts_with(hcl::MAGIC) {
            return Self::wrapped(&bytes);
        }
        let bytes = without_reply_header(&bytes)?;
        match bytes.split_at_checked(REPORT_SIZE) {
            Some((report, table))
                if table::certificates(table).is_some_and(|all| !all.is_empty()) =>
            {
                let certificates = Certificate::parse_all(table);
                Ok(Self {
                    certificates: certificates
                        .map_err(|error| unusable!("its certificates: {error}"))?,
                    ..Self::bare(report)?
                })
            }
            _ => Self::bare(bytes),
        }
    }

    pub(crate) fn wrapped(bytes: &[u8]) -> Result<Self, Unusable> {
        let (report, claims) = hcl::unwrap(bytes, hcl::SNP)?;
        let mut report = Self::bare(report)?;
        report.azure.claims = Some(claims);
        Ok(report)
    }

    pub(crate) fn bare(bytes: &[u8]) -> Result<Self, Unusable> {
        match Fields::read_from_prefix(bytes) {
            Ok((fields, padding)) if is_zero(padding) => Ok(Self {
                fields,
                azure: Paravisor::default(),
                certificates: Vec::new(),
            }),
            _ => Err(unusable!(
                "{} bytes, where an SEV-SNP report has {REPORT_SIZE}",
                bytes.len()
            )),
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.fields.as_bytes()
    }

    /// What the guest asked the hardware to sign.
    pub fn report_data(&self) -> &[u8; 64] {
        &self.fields.report_data
    }

    /// Of the guest's memory at launch.
    pub fn measurement(&self) -> &[u8; 48] {
        &self.fields.measurement
    }

    /// Family, model and stepping.
    pub(super) fn cpuid(&self) -> Option<[u8; 3]> {
        (self.fields.version >= 3).then_some(self.fields.cpuid)
    }

    pub(super) fn product(&self) -> Option<Product> {
        let [family, model, _] = self.cpuid()?;
        Product::of_cpu(family, model)
    }

    pub(super) fn guest(&self, bit: u32) -> bool {
        self.fields.policy.get() >> bit & 1 == 1
    }

    pub(super) fn platform(&self, bit: u32) -> bool {
        self.fields.platform_info.get() >> bit & 1 == 1
    }

    pub(super) fn signing_key(&self) -> SigningKey {
        match self.fields.key_info.get() >> 2 & 7 {
            0 => SigningKey::Vcek,
            1 => SigningKey::Vlek,
            _ => SigningKey::None,
        }
    }

    /// The host may have the firmware leave it out.
    pub(super) fn chip_id(&self) -> Option<&[u8; 64]> {
        Some(&self.fields.chip_id).filter(|id| !is_zero(*id))
    }

    /// What is wrong with the signature, by `key`, of the bytes as received.
    pub(super) fn signature_fault(&self, key: &[u8]) -> Option<String> {
        let Fields {
            signature_algorithm,
            signature: [r, s],
            unsigned,
            ..
        } = &self.fields;
        let ((r, r_excess), (s, s_excess)) = (r.split_at(48), s.split_at(48));
        let big_endian: Vec<u8> = r.iter().rev().chain(s.iter().rev()).copied().collect();
        if *signature_algorithm != ECDSA_P384_SHA384 {
            return Some(format!("signature algorithm {signature_algorithm}"));
        }
        if is_zero(&big_endian) {
            return Some("no signature".into());
        }
        if ![r_excess, s_excess, unsigned].into_iter().all(is_zero) {
            return Some("bytes in the signature's padding".into());
        }
        UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, key)
            .verify(&self.as_bytes()[..SIGNED_SIZE], &big_endian)
            .err()
            .map(|_| "a signature by another key, or of other bytes".into())
    }
}

/// No report has the version 0, or is all zeros after its first word.
fn without_reply_header(bytes: &[u8]) -> Result<&[u8], Unusable> {
    match <[U32; 2]>::read_from_prefix(bytes) {
        Ok(([status, size], _)) if status == 0 && size == REPORT_SIZE as u32 => {
            Ok(bytes.get(REPLY_HEADER..).unwrap_or_default())
        }
        Ok(([status, size], rest)) if bytes.len() == REPLY_SIZE && size == 0 && is_zero(rest) => {
            Err(unusable!(
                "the firmware's reply with status {:#x}, and no report",
                status.get()
            ))
        }
        _ => Ok(bytes),
    }
}

pub(super) fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}
