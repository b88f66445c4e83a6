//! A tenant's identity.

use ring::hmac;
use trust::protocol::OwnerKey;

use super::Result;
use crate::random::random;

/// An Ed25519 key. Whoever holds it owns the tenant's enclaves and logs.
#[derive(Clone)]
pub struct Tenant {
    secret: [u8; 32],
    key: OwnerKey,
}

impl Tenant {
    pub fn generate() -> Result<Self> {
        Ok(Self::from_secret(random()?))
    }

    pub fn from_secret(secret: [u8; 32]) -> Self {
        let key = OwnerKey::from_seed(&secret);
        Self { secret, key }
    }

    pub fn secret(&self) -> [u8; 32] {
        self.secret
    }

    /// What monitors and logs know it by.
    pub fn public_key(&self) -> [u8; 32] {
        self.key.public()
    }

    /// What monitors encrypt its stored logs and output with.
    pub(super) fn archive_key(&self) -> [u8; 32] {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, &self.secret);
        let derived = hmac::sign(&secret, b"pageblind archive key 1\0");
        derived.as_ref().as_chunks().0[0]
    }

    pub(super) fn key(&self) -> &OwnerKey {
        &self.key
    }
}
