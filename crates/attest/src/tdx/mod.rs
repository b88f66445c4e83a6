//! Verifies Intel TDX quotes, offline, against Intel's pinned root.
//!
//! The crate `dcap-qvl` checks the signatures, certificates and revocation lists, and finds the
//! machine's level in the collateral. What to accept is decided here.

mod describe;
mod policy;
mod quote;
mod verify;

pub use policy::{Collateral, Policy};
pub use quote::Quote;
pub use verify::verify;
