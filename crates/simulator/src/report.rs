//! Attestation reports, signed by the test authority's chip. Its key is public.

use p384::ecdsa::{Signature, SigningKey, signature::Signer};
use snp::message::REPORT_SIZE;

use crate::launch::Measurement;

const SIGNED: usize = 0x2a0;

const KEY: &[u8; 48] = include_bytes!("../authority/chip.key");
/// By the GUIDs of the VCEK, the ASK and the ARK.
pub const CERTIFICATES: [(u128, &[u8]); 3] = [
    (
        0x63da758d_e664_4564_adc5_f4b93be8accd,
        include_bytes!("../authority/chip.der"),
    ),
    (
        0x4ab7b379_bbac_4fe4_a02f_05aef327c782,
        include_bytes!("../authority/intermediate.der"),
    ),
    (
        0xc0b406a4_a803_4952_9743_3fb6014cd0ae,
        include_bytes!("../authority/root.der"),
    ),
];

/// The chip's certificate says the same: a Milan, with the highest levels that there can be.
const CHIP: &[u8] = b"pageblind simulator";
const LEVELS: &[u8] = &[255, 255, 0, 0, 0, 0, 255, 255];
const PROCESSOR: &[u8] = &[0x19, 1, 1];
/// Build, minor, major.
const FIRMWARE: &[u8] = &[0, 57, 1];

pub struct Guest {
    pub measurement: Measurement,
    pub id: [u8; 32],
}

/// A report of version 3.
pub fn sign(guest: &Guest, vmpl: u32, data: &[u8; 64]) -> [u8; REPORT_SIZE] {
    // The policy allows SMT, and neither debugging nor a migration agent.
    let policy = 0b11_u64 << 16;
    let (ecdsa_p384, aliases_checked, no_agent) = ([1], [1 << 5], [0xff; 32]);
    let fields: [(usize, &[u8]); _] = [
        (0x00, &[3]),
        (0x08, &policy.to_le_bytes()),
        (0x30, &vmpl.to_le_bytes()),
        (0x34, &ecdsa_p384),
        (0x38, LEVELS),
        (0x40, &aliases_checked),
        (0x50, data),
        (0x90, &guest.measurement),
        (0x140, &guest.id),
        (0x160, &no_agent),
        (0x180, LEVELS),
        (0x188, PROCESSOR),
        (0x1a0, CHIP),
        (0x1e0, LEVELS),
        (0x1e8, FIRMWARE),
        (0x1ec, FIRMWARE),
        (0x1f0, LEVELS),
    ];
    let mut report = [0; REPORT_SIZE];
    for (offset, bytes) in fields {
        report[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    let key = SigningKey::from_slice(KEY).expect("it is a key");
    let signature: Signature = key.sign(&report[..SIGNED]);
    let (r, s) = signature.split_bytes();
    for (place, mut number) in report[SIGNED..].chunks_mut(72).zip([r, s]) {
        number.reverse();
        place[..number.len()].copy_from_slice(&number);
    }
    report
}
