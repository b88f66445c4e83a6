//! Claims about what runs, together with their evidence: made in the guest, verified anywhere.
//!
//! ```
//! use pageblind_attest::bundle::{Attester, Bundle, Claims, Policy};
//!
//! let nonce = b"never used before".to_vec();
//! let claims = Claims { nonce: nonce.clone(), measurement: [7; 32], channel_key: None };
//! let evidence = Attester::development()?.evidence(&claims)?;
//! let bundle = Bundle::parse(Bundle { claims, evidence }.to_json().as_bytes())?;
//!
//! let measurements = vec![[7; 32]];
//! let mut policy = Policy { nonce: Some(nonce), measurements, ..Default::default() };
//! assert!(!bundle.verify(&policy)?.verified());
//! policy.insecure_dev_attestation = true;
//! assert!(bundle.verify(&policy)?.verified());
//! # Ok::<(), pageblind_attest::Unusable>(())
//! ```

mod attester;
mod format;
mod tsm;
mod verify;

pub use attester::Attester;
pub use format::Bundle;
pub use trust::evidence::{Claims, Evidence};
pub use verify::Policy;
