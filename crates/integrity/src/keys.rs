//! The signature at the end of a module's file.

use alloc::vec::Vec;

use cms::{content_info::ContentInfo, signed_data::SignedData};
use der::Decode;
use p384::ecdsa::{Signature, VerifyingKey, signature::hazmat::PrehashVerifier};
use rsa::{Pkcs1v15Sign, PublicKey, pkcs1::DecodeRsaPublicKey};
use sha2::{Digest, Sha256};

const MARKER: &[u8] = b"~Module signature appended~\n";
/// It says that PKCS #7 comes before it. That one's length follows.
const TRAILER: &[u8] = &[0, 0, 2, 0, 0, 0, 0, 0];
const LONGEST_SIGNATURE: usize = 4096;

enum Key {
    P384(VerifyingKey),
    Rsa(PublicKey),
}

impl Key {
    fn has_signed(&self, hash: &[u8], signature: &[u8]) -> bool {
        match self {
            Self::P384(key) => Signature::from_der(signature)
                .and_then(|signature| key.verify_prehash(hash, &signature))
                .is_ok(),
            Self::Rsa(key) => (key.verify(Pkcs1v15Sign::new::<Sha256>(), hash, signature)).is_ok(),
        }
    }
}

#[derive(Default)]
pub struct Keys(Vec<Key>);

impl Keys {
    /// Takes a certificate's `subjectPublicKey`. False unless it is of P-384 or RSA.
    pub fn add(&mut self, key: &[u8]) -> bool {
        let p384 = VerifyingKey::from_sec1_bytes(key).map(Key::P384).ok();
        let key = p384.or_else(|| PublicKey::from_pkcs1_der(key).map(Key::Rsa).ok());
        key.map(|key| self.0.push(key)).is_some()
    }

    /// The part of a file whose SHA-256 one of these has signed.
    pub fn signed_part<'a>(&self, file: &'a [u8]) -> Option<&'a [u8]> {
        let (rest, length) = file.strip_suffix(MARKER)?.split_last_chunk()?;
        let length = u32::from_be_bytes(*length) as usize;
        let rest = (rest.strip_suffix(TRAILER)).filter(|_| length <= LONGEST_SIGNATURE)?;
        let (module, message) = rest.split_at(rest.len().checked_sub(length)?);
        let message: SignedData =
            (ContentInfo::from_der(message).ok()?.content.decode_as()).ok()?;
        let signature = message.signer_infos.0.iter().next()?.signature.as_bytes();
        let hash = Sha256::digest(module);
        let is_signed = self.0.iter().any(|key| key.has_signed(&hash, signature));
        is_signed.then_some(module)
    }
}
