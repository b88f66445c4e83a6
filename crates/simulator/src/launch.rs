//! What a guest starts from, and its digest: SNP_LAUNCH_UPDATE of AMD's firmware ABI.
//!
//! A launch is a row of [`Update`]s, each followed by its bytes. The last are the CPUs' save
//! areas. It only passes from the launcher to its own image, so it has no version.

use sha2::{Digest, Sha384};
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::{
    layout::{PAGE, Page},
    stop::{Result, Stop},
};

pub type Measurement = [u8; 48];

/// Where KVM has the firmware measure a save area, which it maps nowhere.
pub const SAVE_AREA: u64 = 0xffff_ffff_f000;

/// By the firmware's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u64)]
pub enum Kind {
    /// Its bytes, and then zeros.
    Normal = 1,
    SaveArea,
    Zero,
    /// Its bytes, and then whatever QEMU's firmware has left there.
    Unmeasured,
    Secrets,
    Cpuid,
}

#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Update {
    pub kind: Kind,
    pub address: u64,
    pub pages: u64,
    /// Of the bytes that follow.
    pub length: u64,
}

/// Shows `visit` each page's kind, address and bytes, and gives the digest of them all.
pub fn measure(
    mut launch: &[u8],
    mut cpus: usize,
    mut visit: impl FnMut(Kind, u64, &[u8]) -> Result,
) -> Result<Measurement> {
    let mut digest = [0; _];
    while cpus > 0 {
        let malformed = Stop::BadLaunch("is malformed");
        let (update, rest) = Update::try_read_from_prefix(launch).map_err(|_| malformed)?;
        let (bytes, rest) = (rest.split_at_checked(update.length as usize)).ok_or(malformed)?;
        if update.address % PAGE != 0 || update.length.div_ceil(PAGE) > update.pages {
            return Err(malformed);
        }
        let mut parts = bytes.chunks(PAGE as usize);
        for address in (0..update.pages).map(|index| update.address + index * PAGE) {
            let part = parts.next().unwrap_or_default();
            visit(update.kind, address, part)?;
            digest = extend(&digest, update.kind, address, part);
        }
        cpus -= usize::from(update.kind == Kind::SaveArea);
        launch = rest;
    }
    Ok(digest)
}

/// Hashes the ABI's PAGE_INFO. No other level gets any permission.
fn extend(digest: &Measurement, kind: Kind, address: u64, bytes: &[u8]) -> Measurement {
    const ZEROS: &Page = &[0; _];
    let contents: Measurement = match kind {
        Kind::Normal | Kind::SaveArea => {
            let page = Sha384::new_with_prefix(bytes).chain_update(&ZEROS[bytes.len()..]);
            page.finalize().into()
        }
        _ => [0; _],
    };
    let information = Sha384::new_with_prefix(digest)
        .chain_update(contents)
        .chain_update([0x70, 0, kind as u8, 0, 0, 0, 0, 0])
        .chain_update(address.to_le_bytes());
    information.finalize().into()
}
