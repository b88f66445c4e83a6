//! What certificates and revocation lists share: their files, their signature and their times.

use chrono::{DateTime, SecondsFormat, Utc};
use ring::signature::{RSA_PSS_2048_8192_SHA384, UnparsedPublicKey};
use x509_cert::{
    AlgorithmIdentifier,
    der::{
        self, Decode, Reader, SliceReader,
        asn1::{AnyRef, BitStringRef},
    },
};

use crate::input::{Content, Unusable, unusable};

pub type Time = DateTime<Utc>;

/// The most certificates, or lists, in one file.
pub const MAX_OBJECTS: usize = 32;

pub fn time(time: x509_cert::time::Time) -> Time {
    time.to_system_time().into()
}

pub fn rfc3339(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, false)
}

/// The DER of each object in a file: PEM blocks under `label`, or DER. Either may be in hex or base64.
pub fn objects(bytes: &[u8], label: &str) -> Result<Vec<Vec<u8>>, Unusable> {
    let objects = match Content::of(bytes)? {
        Content::Text(text) if text.contains("-----BEGIN") => pem_blocks(&text, label)?,
        content => {
            let decoded = content.decode()?;
            match Content::of(&decoded)? {
                Content::Text(text) if text.contains("-----BEGIN") => pem_blocks(&text, label)?,
                _ => der_objects(&decoded)
                    .map_err(|error| unusable!("neither PEM nor DER: {error}"))?,
            }
        }
    };
    match objects.len() {
        1..=MAX_OBJECTS => Ok(objects),
        count => Err(unusable!(
            "{count} of {label}, where 1 to {MAX_OBJECTS} are expected"
        )),
    }
}

fn pem_blocks(text: &str, label: &str) -> Result<Vec<Vec<u8>>, Unusable> {
    // Azure serves JSON, which may escape any letter. Written anew, it escapes only line ends.
    let json = serde_json::from_str::<serde_json::Value>(text).map(|json| json.to_string());
    let text = json.as_deref().unwrap_or(text);
    // Blank lines would read as the end of headers, and JSON leaves its escapes in what is pasted.
    let text = text.replace("\\n", "\n").replace("\\r", "");
    let lines = text.split(['\r', '\n']).map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    let blocks =
        pem::parse_many(lines.join("\n")).map_err(|error| unusable!("bad PEM: {error}"))?;
    if blocks.len() != text.matches("-----BEGIN").count() {
        return Err(unusable!("a PEM block has no end"));
    }
    let contents = |block: pem::Pem| match block.tag() {
        tag if tag == label => Ok(block.into_contents()),
        tag => Err(unusable!("PEM of {tag:?}, where {label} is expected")),
    };
    blocks.into_iter().map(contents).collect()
}

fn der_objects(bytes: &[u8]) -> der::Result<Vec<Vec<u8>>> {
    let mut reader = SliceReader::new(bytes)?;
    let mut objects = Vec::new();
    while !reader.is_finished() {
        objects.push(reader.tlv_bytes()?.to_vec());
    }
    Ok(objects)
}

/// The signed bytes as received, never encoded again, and their signature.
#[derive(Clone, Debug)]
pub struct Signed {
    message: Vec<u8>,
    signature: Vec<u8>,
    /// Whether the unsigned name of the algorithm repeats the signed one.
    consistent: bool,
}

impl Signed {
    pub fn split(der: &[u8], algorithm: &AlgorithmIdentifier) -> der::Result<Self> {
        AnyRef::from_der(der)?.sequence(|reader| {
            Ok(Self {
                message: reader.tlv_bytes()?.to_vec(),
                consistent: AlgorithmIdentifier::decode(reader)? == *algorithm,
                signature: BitStringRef::decode(reader)?
                    .as_bytes()
                    .unwrap_or_default()
                    .to_vec(),
            })
        })
    }

    /// AMD signs with RSA-PSS and SHA-384 alone, so the input has no say in the algorithm.
    pub fn by(&self, key: &[u8]) -> bool {
        let key = UnparsedPublicKey::new(&RSA_PSS_2048_8192_SHA384, key);
        self.consistent && key.verify(&self.message, &self.signature).is_ok()
    }
}
