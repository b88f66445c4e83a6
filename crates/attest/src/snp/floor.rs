//! The oldest firmware and microcode that a verifier accepts unasked.
//!
//! The levels were not read from AMD's own pages, but from public verifiers that quote its
//! bulletins, among them pi-tee and Vault Genome. Those two agree on every microcode level, and three
//! sources on Genoa's `snp`. Milan's and Turin's `snp` have one source each. AMD-SB-3061 (2026-11-10)
//! is left out, since AMD is quoted with no level for it.
//!
//! Change [`DATE`] and the table in `docs/attestation.md` with these levels.

use super::{Product, Tcb, tcb::Part};

/// Of the latest bulletin that the floor follows.
pub const DATE: &str = "2026-11-10";

/// From AMD-SB-3059 (2026-11-10), by which a host breaks the integrity of a guest's memory.
fn snp(product: Product) -> u8 {
    match product {
        Product::Milan => 0x1f,
        Product::Genoa => 0x1e,
        Product::Turin => 0x08,
    }
}

/// From AMD-SB-3027 (2026-01-15), by which a host moves a guest's stack pointer. Each model and
/// stepping counts its patches apart.
fn microcode(cpuid: [u8; 3]) -> Option<u8> {
    match cpuid {
        [0x19, 0x01, 1] => Some(0xde), // Milan
        [0x19, 0x01, 2] => Some(0x47), // Milan-X
        [0x19, 0x11, 1] => Some(0x56), // Genoa
        [0x19, 0x11, 2] => Some(0x51), // Genoa-X
        [0x19, 0xa0, 2] => Some(0x1b), // Bergamo and Siena
        [0x1a, 0x02, 1] => Some(0x51), // Turin
        [0x1a, 0x10, 0] => Some(0x4e), // Turin Dense
        _ => None,
    }
}

/// `None` for a processor that the bulletins do not name.
pub fn of(cpuid: [u8; 3]) -> Option<Tcb> {
    let product = Product::of_cpu(cpuid[0], cpuid[1])?;
    let levels = [
        (Part::Snp, snp(product)),
        (Part::Microcode, microcode(cpuid)?),
    ];
    Some(Tcb(levels.into()))
}
