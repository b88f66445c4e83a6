//! A quote of version 4 or 5.

use dcap_qvl::{
    intel,
    quote::{Quote as Parsed, TDReport10},
};

use crate::{
    azure::Paravisor,
    input::{Unusable, unusable},
};

/// The attributes by which a host can debug or profile a guest.
const UNDER_DEBUG: u64 = 0xff;
const MIGRATABLE: u64 = 1 << 29;
/// A service TD may be bound later.
const OPEN_TO_SERVICE: u64 = 1 << 17;

/// A quote as received. Nothing in it is true until [`verify`](super::verify()) says so.
#[derive(Clone, Debug)]
pub struct Quote {
    bytes: Vec<u8>,
    pub(super) parsed: Parsed,
    pub(super) fields: TDReport10,
    pub(crate) azure: Paravisor,
}

impl Quote {
    /// Whether `bytes` begin as Intel's quotes do, and no SEV-SNP report.
    pub(crate) fn may_be(bytes: &[u8]) -> bool {
        matches!(bytes, [3..=5, 0, 2 | 3, 0, 0 | 0x81, 0, 0, 0, ..])
    }

    pub(crate) fn bare(bytes: &[u8]) -> Result<Self, Unusable> {
        let parsed = Parsed::parse(bytes).map_err(|error| {
            unusable!(
                "a TDX quote that is damaged or cut short, at {} bytes: {error}",
                bytes.len()
            )
        })?;
        let fields = parsed.report.as_td10().filter(|_| !parsed.header.is_sgx());
        Ok(Self {
            bytes: bytes.into(),
            fields: *fields.ok_or_else(|| unusable!("a quote of SGX, not of TDX"))?,
            parsed,
            azure: Paravisor::default(),
        })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What the guest asked the hardware to sign.
    pub fn report_data(&self) -> &[u8; 64] {
        &self.fields.report_data
    }

    /// Of the guest's memory at launch: MRTD.
    pub fn measurement(&self) -> &[u8; 48] {
        &self.fields.mr_td
    }

    pub(super) fn rtmrs(&self) -> [&[u8; 48]; 4] {
        let fields = &self.fields;
        [
            &fields.rt_mr0,
            &fields.rt_mr1,
            &fields.rt_mr2,
            &fields.rt_mr3,
        ]
    }

    pub(super) fn attributes(&self) -> u64 {
        u64::from_le_bytes(self.fields.td_attributes)
    }

    pub(super) fn allows_debugging(&self) -> bool {
        self.attributes() & UNDER_DEBUG != 0
    }

    /// A service TD, such as the one that migrates guests, can reach this guest's keys.
    pub(super) fn allows_agent(&self) -> bool {
        let later = self.parsed.report.as_td15();
        self.attributes() & (MIGRATABLE | OPEN_TO_SERVICE) != 0
            || later.is_some_and(|fields| fields.mr_service_td != [0; 48])
    }

    /// The kind of machine, by which Intel serves collateral.
    pub(super) fn fmspc(&self) -> Option<String> {
        intel::quote_fmspc(&self.parsed).ok().map(hex::encode)
    }
}
