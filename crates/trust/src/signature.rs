//! Checking Ed25519 signatures.

use ed25519_dalek::{Signature, VerifyingKey};

/// Strictly, so that no weak key has signed every message.
pub fn is_valid(key: &[u8; 32], message: &[u8], signature: &[u8]) -> bool {
    let check = || {
        VerifyingKey::from_bytes(key)?.verify_strict(message, &Signature::from_slice(signature)?)
    };
    check().is_ok()
}
