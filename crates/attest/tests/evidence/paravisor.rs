//! Evidence in the likeness of Azure's, as Trustee saves it.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::authority::{Chip, KEYS, REPORT_DATA, openssl};

pub const NONCE: &[u8] = b"fresh";

/// The TPM quotes registers 0, 4 and 9, which are filled with their numbers. It signs with `key`,
/// and the claims name the first of [`KEYS`].
pub fn evidence(chip: &Chip, key: &[u8]) -> Value {
    let modulus =
        String::from_utf8(openssl("rsa -in key -modulus -noout", &[("key", &KEYS[0])])).unwrap();
    let modulus =
        BASE64.encode(hex::decode(modulus.trim().strip_prefix("Modulus=").unwrap()).unwrap());
    let claims = json!({ "keys": [{ "kid": "HCLAkPub", "e": "AQAB", "n": modulus }] }).to_string();
    let report = chip.report(&[(REPORT_DATA, digest(&SHA256, claims.as_bytes()).as_ref())]);
    let words = [0, 1, 2, 1, claims.len() as u32].map(u32::to_le_bytes);
    let wrapper = [
        b"HCLA",
        &[0; 28][..],
        &report,
        words.as_flattened(),
        claims.as_bytes(),
    ]
    .concat();

    let pcrs = [[0; 32], [4; 32], [9; 32]];
    let message = [
        &b"\xffTCG\x80\x18\0\0\0\x05"[..],
        NONCE,
        &[0; 25],
        b"\0\0\0\x01\0\x0b\x03\x11\x02\0\0\x20",
        digest(&SHA256, pcrs.as_flattened()).as_ref(),
    ]
    .concat();
    let signature = openssl(
        "dgst -sha256 -sign key message",
        &[("key", key), ("message", &message)],
    );
    json!({
        "version": 1,
        "hcl_report": BASE64.encode(wrapper),
        "tpm_quote": { "message": hex::encode(message), "signature": hex::encode(signature), "pcrs": pcrs.map(hex::encode) },
        "vcek": BASE64.encode(chip.leaf.der()),
    })
}
