//! Verifies AMD SEV-SNP attestation reports, offline, against AMD's pinned roots.
//!
//! ```no_run
//! use pageblind_attest::{input, snp};
//!
//! # let (launch, nonce) = ([0; 48], [0; 64]);
//! let report = input::load("report.bin".as_ref(), snp::Report::parse)?;
//! let policy = snp::Policy {
//!     certificates: input::load("vcek.pem".as_ref(), snp::Certificate::parse_all)?,
//!     measurements: vec![launch],
//!     report_data: Some(nonce),
//!     ..Default::default()
//! };
//! let verdict = snp::verify(&report, &policy)?;
//! println!("{}", verdict.summary());
//! # Ok::<(), pageblind_attest::Unusable>(())
//! ```

mod certificate;
mod chain;
mod crl;
mod describe;
mod endorsement;
mod floor;
pub(crate) mod guest;
mod kds;
mod machine;
mod policy;
mod product;
mod report;
mod roots;
mod signed;
mod simulator;
mod table;
mod tcb;
mod verify;

pub use certificate::Certificate;
pub(crate) use certificate::Role;
pub use crl::Crl;
pub use policy::Policy;
pub use product::Product;
pub use report::Report;
pub use roots::Roots;
pub use signed::Time;
pub(crate) use signed::rfc3339;
pub use tcb::{MinTcb, Tcb};
pub use verify::verify;
