//! A TPM's quote of its registers: `TPMS_ATTEST`, in part 2 of the TPM 2.0 library.

use std::collections::BTreeMap;

use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use sha2::{Digest, Sha256};

use crate::{
    input::{Unusable, unusable},
    verdict::Verdict,
};

pub type Key = RsaPublicKeyComponents<Vec<u8>>;

/// The TPM signs no outside data that begins with the first four of these. The others say "quote".
const GENERATED_QUOTE: &[u8] = b"\xffTCG\x80\x18";
/// The clock's information, and the firmware's version.
const CLOCK_AND_FIRMWARE: usize = 25;
/// A selection of one bank, which is SHA-256's.
const ONE_BANK: &[u8] = &[0, 0, 0, 1, 0, 0x0b];

#[derive(Clone, Debug)]
pub struct Quote {
    message: Vec<u8>,
    signature: Vec<u8>,
    pub nonce: Vec<u8>,
    /// They come beside the message, which holds their `digest`.
    pub pcrs: BTreeMap<u8, [u8; 32]>,
    digest: Vec<u8>,
}

impl Quote {
    /// `values` are those of the registers that the message selects, in order.
    pub fn new(message: Vec<u8>, signature: Vec<u8>, values: &[Vec<u8>]) -> Result<Self, Unusable> {
        let [nonce, selection, digest] = fields(&message).ok_or_else(|| {
            unusable!("the TPM's message is not a quote of its SHA-256 registers")
        })?;
        let is_selected = |&index: &u8| {
            (selection.get(usize::from(index / 8))).is_some_and(|bits| bits >> (index % 8) & 1 == 1)
        };
        let (indices, given) = (
            Vec::from_iter((0..=u8::MAX).filter(is_selected)),
            values.len(),
        );
        if indices.len() != given {
            return Err(unusable!(
                "the TPM quotes {} registers, and {given} are given",
                indices.len()
            ));
        }
        let pcrs = indices.into_iter().zip(values).map(|(index, value)| {
            let wrong = |_| unusable!("PCR {index} has {} bytes, not 32", value.len());
            Ok((index, value.as_slice().try_into().map_err(wrong)?))
        });
        Ok(Self {
            nonce: nonce.into(),
            pcrs: pcrs.collect::<Result<_, Unusable>>()?,
            digest: digest.into(),
            message,
            signature,
        })
    }

    pub(super) fn judge(&self, key: Option<&Key>, verdict: &mut Verdict) {
        let has_signed = |key: &Key| {
            (key.verify(&RSA_PKCS1_2048_8192_SHA256, &self.message, &self.signature)).is_ok()
        };
        let digest = self.pcrs.values().fold(Sha256::new(), Digest::chain_update);
        let fault = match key {
            None => Some("claims without such a key"),
            Some(key) if !has_signed(key) => Some("a signature by another key, or of other bytes"),
            Some(_) => {
                (digest.finalize()[..] != self.digest).then_some("a quote of other registers")
            }
        };
        let expected = "a quote of these registers by the TPM's key in the claims";
        verdict.require("tpm_quote", expected, fault.map(Into::into));
    }
}

/// The nonce, a bit for each register, and their digest.
fn fields(message: &[u8]) -> Option<[&[u8]; 3]> {
    let (_signer, rest) = sized(message.strip_prefix(GENERATED_QUOTE)?)?;
    let (nonce, rest) = sized(rest)?;
    let bank = rest.get(CLOCK_AND_FIRMWARE..)?.strip_prefix(ONE_BANK)?;
    let (&size, rest) = bank.split_first()?;
    let (selection, rest) = rest.split_at_checked(size.into())?;
    let (digest, rest) = sized(rest)?;
    rest.is_empty().then_some([nonce, selection, digest])
}

/// Bytes that follow their count, and the rest.
fn sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&size, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(size).into())
}
