//! What a monitor claims, and the evidence that binds those claims together.

use alloc::vec::Vec;
use core::fmt;

use ed25519_dalek::{Signer, SigningKey};
use sha2::{Digest, Sha512};

/// The size of an SEV-SNP attestation report.
pub const REPORT_SIZE: usize = 1184;
/// The most that Linux hands over as a certificate table.
pub const MAX_CERTIFICATES: usize = 32 << 10;
/// The largest quote of TDX. Real ones have about 5 KiB.
pub const MAX_QUOTE: usize = 32 << 10;

const LABEL: &[u8] = b"pageblind report data 1\0";
const VERSION: u8 = 1;
const SNP: u8 = 1;
const DEVELOPMENT: u8 = 2;
const TDX: u8 = 3;

/// What the evidence is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claims {
    /// The verifier's challenge.
    pub nonce: Vec<u8>,
    /// pageblind's measurement of what runs.
    pub measurement: [u8; 32],
    /// The public key at which what runs can be reached.
    pub channel_key: Option<[u8; 32]>,
}

impl Claims {
    /// The 64 bytes that the hardware, or a development key, signs.
    ///
    /// They are the SHA-512 of `pageblind report data 1` and a zero byte; the measurement; a byte
    /// that is 1 if there is a channel key, or else 0; that key, or 32 zeros; and the nonce, of 1 to
    /// 1,024 bytes.
    pub fn report_data(&self) -> [u8; 64] {
        // Only the last field varies in length, so no two claims share an encoding.
        Sha512::new()
            .chain_update(LABEL)
            .chain_update(self.measurement)
            .chain_update([u8::from(self.channel_key.is_some())])
            .chain_update(self.channel_key.unwrap_or_default())
            .chain_update(&self.nonce)
            .finalize()
            .into()
    }
}

/// A signature over [`Claims::report_data`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    Snp {
        report: Vec<u8>,
        /// The host's certificate table, which may be empty.
        certificates: Vec<u8>,
    },
    Tdx {
        quote: Vec<u8>,
    },
    /// Proves nothing: anyone can make a key.
    Development {
        public_key: [u8; 32],
        signature: [u8; 64],
    },
}

impl Evidence {
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Snp {
                report,
                certificates,
            } => [&[VERSION, SNP][..], report, certificates].concat(),
            Self::Tdx { quote } => [&[VERSION, TDX][..], quote].concat(),
            Self::Development {
                public_key,
                signature,
            } => [&[VERSION, DEVELOPMENT][..], public_key, signature].concat(),
        }
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        match bytes {
            [VERSION, SNP, rest @ ..] => rest
                .split_at_checked(REPORT_SIZE)
                .filter(|(_, certificates)| certificates.len() <= MAX_CERTIFICATES)
                .map(|(report, certificates)| Self::Snp {
                    report: report.into(),
                    certificates: certificates.into(),
                })
                .ok_or(Malformed::Length),
            [VERSION, TDX, quote @ ..] => (quote.len() <= MAX_QUOTE)
                .then(|| Self::Tdx {
                    quote: quote.into(),
                })
                .ok_or(Malformed::Length),
            [VERSION, DEVELOPMENT, rest @ ..] => {
                let (public_key, signature) = rest.split_first_chunk().ok_or(Malformed::Length)?;
                Ok(Self::Development {
                    public_key: *public_key,
                    signature: signature.try_into().map_err(|_| Malformed::Length)?,
                })
            }
            [VERSION, kind, ..] => Err(Malformed::Kind(*kind)),
            [] | [VERSION] => Err(Malformed::Length),
            [version, ..] => Err(Malformed::Version(*version)),
        }
    }
}

/// Why bytes are not [`Evidence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    Version(u8),
    Kind(u8),
    Length,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Version(found) => write!(f, "the evidence has version {found}, not {VERSION}"),
            Self::Kind(kind) => write!(f, "the evidence is of unknown kind {kind}"),
            Self::Length => f.write_str("the evidence has the wrong length for its kind"),
        }
    }
}

impl core::error::Error for Malformed {}

/// Stands in for the hardware on a machine that has none.
pub struct DevelopmentKey(SigningKey);

impl DevelopmentKey {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    pub fn sign(&self, claims: &Claims) -> Evidence {
        Evidence::Development {
            public_key: self.0.verifying_key().to_bytes(),
            signature: self.0.sign(&claims.report_data()).to_bytes(),
        }
    }

    /// Whether the holder of `public_key`, whoever that is, signed `claims`.
    pub fn signed(public_key: &[u8; 32], signature: &[u8; 64], claims: &Claims) -> bool {
        crate::signature::is_valid(public_key, &claims.report_data(), signature)
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    fn claims(nonce: &[u8], measurement: u8, channel_key: Option<u8>) -> Claims {
        Claims {
            nonce: nonce.into(),
            measurement: [measurement; 32],
            channel_key: channel_key.map(|byte| [byte; 32]),
        }
    }

    #[test]
    fn a_signature_binds_every_claim() {
        let signed = claims(b"nonce", 1, Some(0));
        let Evidence::Development {
            public_key,
            signature,
        } = DevelopmentKey::from_seed(&[7; 32]).sign(&signed)
        else {
            panic!("a development key makes development evidence");
        };
        assert!(DevelopmentKey::signed(&public_key, &signature, &signed));
        for other in [
            claims(b"nonce\0", 1, Some(0)),
            claims(b"nonce", 2, Some(0)),
            claims(b"nonce", 1, Some(1)),
            claims(b"nonce", 1, None),
        ] {
            assert!(!DevelopmentKey::signed(&public_key, &signature, &other));
        }
    }

    #[test]
    fn evidence_survives_the_wire_and_truncation_is_noticed() {
        let snp = Evidence::Snp {
            report: vec![3; REPORT_SIZE],
            certificates: vec![],
        };
        let development = DevelopmentKey::from_seed(&[7; 32]).sign(&claims(b"", 0, None));
        for evidence in [snp, development] {
            let bytes = evidence.to_bytes();
            assert_eq!(Evidence::from_bytes(&bytes), Ok(evidence));
            for length in 0..bytes.len() {
                let cut = Evidence::from_bytes(&bytes[..length]);
                assert_eq!(cut, Err(Malformed::Length));
            }
        }
        assert_eq!(Evidence::from_bytes(&[2, 1]), Err(Malformed::Version(2)));
        assert_eq!(Evidence::from_bytes(&[1, 9]), Err(Malformed::Kind(9)));
    }
}
