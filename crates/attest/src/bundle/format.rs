//! A bundle as a file.

use serde::{Deserialize, Serialize};
use trust::evidence::{Claims, Evidence};

use crate::input::{Content, Unusable, unusable};

const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bundle {
    pub claims: Claims,
    pub evidence: Evidence,
}

#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u64,
    #[serde(with = "hex")]
    nonce: Vec<u8>,
    #[serde(with = "hex")]
    measurement: [u8; 32],
    channel_key: Option<Key>,
    evidence: StoredEvidence,
}

#[derive(Serialize, Deserialize)]
struct Key(#[serde(with = "hex")] [u8; 32]);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum StoredEvidence {
    SevSnp {
        #[serde(with = "hex")]
        report: Vec<u8>,
        #[serde(with = "hex")]
        certificates: Vec<u8>,
    },
    Tdx {
        #[serde(with = "hex")]
        quote: Vec<u8>,
    },
    Development {
        #[serde(with = "hex")]
        public_key: [u8; 32],
        #[serde(with = "hex")]
        signature: [u8; 64],
    },
}

impl Bundle {
    pub fn parse(bytes: &[u8]) -> Result<Self, Unusable> {
        let advice = "other tools' evidence needs --report";
        let text = (Content::of(bytes)?.json())
            .ok_or_else(|| unusable!("not JSON, so not a bundle ({advice})"))?;
        let malformed = |error| unusable!("not a bundle: {error} ({advice})");
        let Versioned { version } = serde_json::from_str(&text).map_err(malformed)?;
        if version != VERSION {
            return Err(unusable!(
                "a bundle of version {version}; this pageblind reads {VERSION}"
            ));
        }
        let stored: Stored = serde_json::from_str(&text).map_err(malformed)?;
        let claims = Claims {
            nonce: stored.nonce,
            measurement: stored.measurement,
            channel_key: stored.channel_key.map(|Key(key)| key),
        };
        let evidence = match stored.evidence {
            StoredEvidence::SevSnp {
                report,
                certificates,
            } => Evidence::Snp {
                report,
                certificates,
            },
            StoredEvidence::Tdx { quote } => Evidence::Tdx { quote },
            StoredEvidence::Development {
                public_key,
                signature,
            } => Evidence::Development {
                public_key,
                signature,
            },
        };
        Ok(Self { claims, evidence })
    }

    pub fn to_json(&self) -> String {
        let Self { claims, evidence } = self.clone();
        let stored = Stored {
            version: VERSION,
            nonce: claims.nonce,
            measurement: claims.measurement,
            channel_key: claims.channel_key.map(Key),
            evidence: match evidence {
                Evidence::Snp {
                    report,
                    certificates,
                } => StoredEvidence::SevSnp {
                    report,
                    certificates,
                },
                Evidence::Tdx { quote } => StoredEvidence::Tdx { quote },
                Evidence::Development {
                    public_key,
                    signature,
                } => StoredEvidence::Development {
                    public_key,
                    signature,
                },
            },
        };
        serde_json::to_string_pretty(&stored).expect("every field is a number or a string") + "\n"
    }
}
