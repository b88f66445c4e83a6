//! X.509 certificates: AMD's roots (ARK), its intermediates (ASK, ASVK) and the keys they endorse.

use sha2::{Digest, Sha256};
use x509_cert::{
    TbsCertificate,
    der::{
        self, Decode,
        oid::{AssociatedOid, ObjectIdentifier},
    },
    ext::{
        Extension,
        pkix::{BasicConstraints, KeyUsage},
    },
    name::Name,
};

use super::{
    signed::{self, MAX_OBJECTS, Signed, Time},
    table,
};
use crate::input::{Unusable, unusable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Names itself as its issuer, which earns it no trust.
    Root,
    Intermediate,
    Leaf,
}

#[derive(Clone, Debug)]
pub struct Certificate {
    fingerprint: [u8; 32],
    pub(super) fields: TbsCertificate,
    signed: Signed,
}

impl Certificate {
    /// Every certificate of a file: PEM, DER, DER in hex or base64, or a host's certificate table.
    pub fn parse_all(bytes: &[u8]) -> Result<Vec<Self>, Unusable> {
        let files = table::certificates(bytes).filter(|entries| !entries.is_empty());
        let mut certificates = Vec::new();
        for file in files.unwrap_or_else(|| vec![bytes]) {
            for der in signed::objects(file, "CERTIFICATE")? {
                let certificate = Self::from_der(&der)
                    .map_err(|error| unusable!("not an X.509 certificate: {error}"))?;
                certificates.push(certificate);
            }
            // A table's entries may all name the same bytes.
            if certificates.len() > MAX_OBJECTS {
                return Err(unusable!("more than {MAX_OBJECTS} certificates"));
            }
        }
        Ok(certificates)
    }

    /// Those of a host's certificate table, which may hold none.
    pub(crate) fn parse_table(table: &[u8]) -> Result<Vec<Self>, Unusable> {
        match table::certificates(table) {
            Some(entries) if !entries.is_empty() => Self::parse_all(table),
            None if !table.is_empty() => Err(unusable!("malformed")),
            _ => Ok(Vec::new()),
        }
    }

    fn from_der(der: &[u8]) -> der::Result<Self> {
        let fields = x509_cert::Certificate::from_der(der)?
            .tbs_certificate()
            .clone();
        Ok(Self {
            fingerprint: Sha256::digest(der).into(),
            signed: Signed::split(der, fields.signature())?,
            fields,
        })
    }

    /// The SHA-256 of its DER.
    pub fn fingerprint(&self) -> [u8; 32] {
        self.fingerprint
    }

    /// Its subject's common name.
    pub fn name(&self) -> String {
        common_name(self.fields.subject())
    }

    pub(crate) fn role(&self) -> Role {
        match self.fields.get_extension() {
            _ if self.fields.subject() == self.fields.issuer()
                && self.extension(PRODUCT_NAME).is_none() =>
            {
                Role::Root
            }
            Ok(Some((_, BasicConstraints { ca: true, .. }))) => Role::Intermediate,
            _ => Role::Leaf,
        }
    }

    /// Its `subjectPublicKey`.
    pub fn key(&self) -> &[u8] {
        let key = &self.fields.subject_public_key_info().subject_public_key;
        key.raw_bytes()
    }

    pub(super) fn validity(&self) -> [Time; 2] {
        let validity = self.fields.validity();
        [validity.not_before, validity.not_after].map(signed::time)
    }

    pub(super) fn serial(&self) -> &[u8] {
        self.fields.serial_number().as_bytes()
    }

    pub(super) fn extension(&self, id: ObjectIdentifier) -> Option<&[u8]> {
        let extension = self
            .extensions()
            .find(|extension| extension.extn_id == id)?;
        Some(extension.extn_value.as_bytes())
    }

    fn extensions(&self) -> impl Iterator<Item = &Extension> {
        self.fields.extensions().into_iter().flatten()
    }

    /// Why this is not a certificate that `issuer` gave.
    pub(super) fn issue_fault(&self, issuer: &Self) -> Option<String> {
        let (name, stated) = (self.name(), common_name(self.fields.issuer()));
        if self.fields.issuer() != issuer.fields.subject() {
            return Some(format!("{name}, issued by {stated}"));
        }
        if !self.signed.by(issuer.key()) {
            return Some(format!("{name}, which the key of {stated} did not sign"));
        }
        if matches!(issuer.fields.get_extension::<KeyUsage>(), Ok(Some((_, usage))) if !usage.key_cert_sign())
        {
            return Some(format!("{name}, whose issuer may not sign certificates"));
        }
        let known = [BasicConstraints::OID, KeyUsage::OID];
        self.extensions()
            .find(|extension| extension.critical && !known.contains(&extension.extn_id))
            .map(|unknown| {
                format!(
                    "{name}, with unknown critical extension {}",
                    unknown.extn_id
                )
            })
    }
}

/// The extension that marks a VCEK or a VLEK.
pub(super) const PRODUCT_NAME: ObjectIdentifier =
    ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.2");

pub(super) fn common_name(name: &Name) -> String {
    match name.common_name() {
        Ok(Some(common)) => common.value().into(),
        _ => name.to_string(),
    }
}
