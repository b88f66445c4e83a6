//! Azure's wrapper. Its paravisor puts the hash of a JSON document of claims in the report data.

use ring::digest;
use trust::evidence::REPORT_SIZE;
use zerocopy::{FromBytes, Immutable, KnownLayout, little_endian::U32};

use super::tpm::Key;
use crate::input::{Unusable, from_base64, from_hex, unusable};

pub const MAGIC: &[u8] = b"HCLA";
/// The hardware's name, and its type of report.
pub type Kind = (&'static str, u32);
pub const SNP: Kind = ("SEV-SNP", 2);
pub const TDX: Kind = ("TDX", 4);

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    _unsigned: [u8; 32],
    report: [u8; REPORT_SIZE],
    _size: U32,
    version: U32,
    report_type: U32,
    hash_type: U32,
    claims_size: U32,
}

#[derive(Clone, Debug)]
pub struct Claims {
    /// What the report data must be for the claims to count.
    pub report_data: [u8; 64],
    pub json: serde_json::Value,
}

impl Claims {
    /// What the guest asked the paravisor to vouch for.
    pub fn user_data(&self) -> Option<[u8; 64]> {
        from_hex(self.json["user-data"].as_str()?)
            .ok()?
            .try_into()
            .ok()
    }

    /// The key with which the virtual TPM signs its quotes.
    pub fn tpm_key(&self) -> Option<Key> {
        let mut keys = self.json["keys"].as_array()?.iter();
        let key = keys.find(|key| key["kid"] == "HCLAkPub")?;
        let number = |name: &str| {
            let bytes = from_base64(key[name].as_str()?).ok()?;
            Some(bytes.into_iter().skip_while(|&byte| byte == 0).collect())
        };
        Some(Key {
            n: number("n")?,
            e: number("e")?,
        })
    }
}

/// The report, and the claims that follow it.
pub fn unwrap(bytes: &[u8], (name, kind): Kind) -> Result<(&[u8], Claims), Unusable> {
    let short = || {
        unusable!(
            "an Azure HCL report that is cut short, at {} bytes",
            bytes.len()
        )
    };
    let (header, rest) = Header::ref_from_prefix(bytes).map_err(|_| short())?;
    match header.report_type.get() {
        found if found == kind => {}
        found if found == TDX.1 => {
            return Err(unusable!(
                "an Azure HCL report of TDX, which only its quote makes evidence"
            ));
        }
        found => {
            return Err(unusable!(
                "an Azure HCL report of type {found}, where {name} is type {kind}"
            ));
        }
    }
    let rest = match header.version.get() {
        1 => rest,
        // A word of flags comes first.
        2 | 3 => rest.get(4..).ok_or_else(short)?,
        other => return Err(unusable!("an Azure HCL report of unknown version {other}")),
    };
    let claims = rest
        .get(..header.claims_size.get() as usize)
        .ok_or_else(short)?;
    let algorithm = match header.hash_type.get() {
        1 => &digest::SHA256,
        2 => &digest::SHA384,
        3 => &digest::SHA512,
        other => {
            return Err(unusable!(
                "an Azure HCL report with unknown hash type {other}"
            ));
        }
    };
    let mut report_data = [0; 64];
    report_data[..algorithm.output_len()]
        .copy_from_slice(digest::digest(algorithm, claims).as_ref());
    // Damaged claims are for their hash to reject.
    let json = serde_json::from_slice(claims).unwrap_or_default();
    Ok((&header.report, Claims { report_data, json }))
}
