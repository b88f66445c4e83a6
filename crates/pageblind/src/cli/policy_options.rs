//! What a verifier holds and demands.

use std::{collections::BTreeMap, path::PathBuf};

use attest::{
    Unusable, bundle,
    input::{self, from_hex},
    snp::{self, Certificate, Crl, MinTcb, Product, Time},
    tdx::{self, Collateral},
};
use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "What to accept")]
pub struct PolicyOptions {
    /// The VCEK or VLEK certificate, as PEM or DER
    #[arg(long, value_name = "FILE")]
    cert: Vec<PathBuf>,
    /// AMD's intermediate certificate, in place of the built-in one. A root in FILE is never trusted
    #[arg(long, value_name = "FILE")]
    chain: Vec<PathBuf>,
    /// AMD's revocation list, as PEM or DER
    #[arg(long, value_name = "FILE")]
    crl: Vec<PathBuf>,
    /// Intel's collateral as JSON, which a TDX quote needs
    #[arg(long, value_name = "FILE")]
    collateral: Option<PathBuf>,
    /// When the certificates must be valid [default: now]
    #[arg(long, value_name = "RFC3339", value_parser = time)]
    at: Option<Time>,
    /// A launch measurement (48 bytes), or one from `pageblind measure` (32). Repeat to accept several
    #[arg(long, value_name = "HEX", value_parser = measurement)]
    measurement: Vec<Measurement>,
    /// You know that the launch measurement, with any --pcr and --rtmr, covers the guest's kernel and pageblind
    #[arg(long, requires = "measurement")]
    measurement_covers_guest: bool,
    /// What a TDX guest's register 0 to 3 must hold (48 bytes). May be repeated
    #[arg(long, value_name = "N=HEX", value_parser = register::<48, 3>)]
    rtmr: Vec<(u8, [u8; 48])>,
    /// What the host must have given a TDX guest at launch (48 bytes)
    #[arg(long, value_name = "HEX", value_parser = bytes::<48>)]
    config_id: Option<[u8; 48]>,
    /// A generation of EPYC to accept: milan, genoa or turin. May be repeated [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    product: Vec<Product>,
    /// What the host must have given the guest at launch (32 bytes)
    #[arg(long, value_name = "HEX", value_parser = bytes::<32>)]
    host_data: Option<[u8; 32]>,
    /// The SHA-384 of a key that may have signed the guest's ID block. May be repeated
    #[arg(long, value_name = "HEX", value_parser = bytes::<48>)]
    id_key: Vec<[u8; 48]>,
    /// The SHA-384 of a key that may have signed the ID key. May be repeated
    #[arg(long, value_name = "HEX", value_parser = bytes::<48>)]
    author_key: Vec<[u8; 48]>,
    /// Patch levels to demand beside the built-in floor, such as genoa:snp=30,microcode=91. May be repeated
    #[arg(long, value_name = "[PRODUCT:]LEVELS")]
    min_tcb: Vec<MinTcb>,
    /// The least privileged level that may have asked for the report [default: 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=3))]
    max_vmpl: Option<u32>,
    /// Rejects a machine with hyperthreads
    #[arg(long)]
    require_no_smt: bool,
    /// Accepts a guest whose memory the host may read
    #[arg(long)]
    insecure_allow_debug: bool,
    /// Accepts a guest whose memory a migration agent may export
    #[arg(long)]
    insecure_allow_migration_agent: bool,
    /// Accepts firmware below the built-in floor; --min-tcb still holds
    #[arg(long)]
    insecure_allow_old_firmware: bool,
    /// Accepts a machine whose firmware has not checked its memory for aliases
    #[arg(long)]
    insecure_allow_memory_aliases: bool,
    /// Accepts a development key, or the simulator's, which proves nothing
    #[arg(long)]
    insecure_dev_attestation: bool,
}

#[derive(Clone)]
enum Measurement {
    Launch([u8; 48]),
    Pageblind([u8; 32]),
}

impl PolicyOptions {
    pub fn policy(&self) -> Result<bundle::Policy, Unusable> {
        let mut policy = bundle::Policy {
            snp: snp::Policy {
                at: self.at,
                measurement_covers_guest: self.measurement_covers_guest,
                products: self.product.clone(),
                host_data: self.host_data,
                id_keys: self.id_key.clone(),
                author_keys: self.author_key.clone(),
                min_tcb: self.min_tcb.iter().cloned().collect(),
                max_vmpl: self.max_vmpl,
                require_no_smt: self.require_no_smt,
                insecure_allow_debug: self.insecure_allow_debug,
                insecure_allow_migration_agent: self.insecure_allow_migration_agent,
                insecure_allow_old_firmware: self.insecure_allow_old_firmware,
                insecure_allow_memory_aliases: self.insecure_allow_memory_aliases,
                insecure_allow_simulator: self.insecure_dev_attestation,
                ..Default::default()
            },
            tdx: tdx::Policy {
                rtmrs: registers("--rtmr", &self.rtmr)?,
                config_id: self.config_id,
                ..Default::default()
            },
            insecure_dev_attestation: self.insecure_dev_attestation,
            ..Default::default()
        };
        for path in self.cert.iter().chain(&self.chain) {
            let certificates = input::load(path, Certificate::parse_all)?;
            policy.snp.certificates.extend(certificates);
        }
        for path in &self.crl {
            policy.snp.crls.extend(input::load(path, Crl::parse_all)?);
        }
        if let Some(path) = &self.collateral {
            policy.tdx.collateral = Some(input::load(path, Collateral::parse)?);
        }
        for measurement in &self.measurement {
            match *measurement {
                Measurement::Launch(bytes) => policy.snp.measurements.push(bytes),
                Measurement::Pageblind(bytes) => policy.measurements.push(bytes),
            }
        }
        Ok(policy)
    }
}

/// A date alone means its first moment, in UTC.
fn time(text: &str) -> Result<Time, &'static str> {
    let parsed = text
        .parse()
        .or_else(|_| format!("{text}T00:00:00Z").parse());
    parsed.map_err(|_| "expected a time with its zone, such as 2025-01-31T12:00:00Z")
}

fn measurement(text: &str) -> Result<Measurement, Unusable> {
    let bytes = from_hex(text)?;
    let launch = bytes.as_slice().try_into().map(Measurement::Launch);
    let either = launch.or_else(|_| bytes.as_slice().try_into().map(Measurement::Pageblind));
    either.map_err(|_| wrong_length(&bytes, "48, or 32 for pageblind's own"))
}

pub fn register<const N: usize, const LAST: u8>(text: &str) -> Result<(u8, [u8; N]), Unusable> {
    let numbered = |(index, value): (&str, _)| Some((index.trim().parse().ok()?, value));
    match text.split_once('=').and_then(numbered) {
        Some((index, value)) if index <= LAST => Ok((index, bytes(value)?)),
        _ => Err(Unusable::new(format_args!(
            "expected N=HEX, with N from 0 to {LAST}"
        ))),
    }
}

pub fn registers<T: Copy + PartialEq>(
    option: &str,
    given: &[(u8, T)],
) -> Result<BTreeMap<u8, T>, Unusable> {
    let all = BTreeMap::from_iter(given.iter().copied());
    match given.iter().find(|(index, value)| all[index] != *value) {
        Some((index, _)) => Err(Unusable::new(format_args!(
            "{option} {index} has two values"
        ))),
        None => Ok(all),
    }
}

/// An alias, so that clap takes it for one value.
pub type Nonce = Vec<u8>;

pub fn nonce(text: &str) -> Result<Nonce, Unusable> {
    match from_hex(text)? {
        bytes if (1..=1024).contains(&bytes.len()) => Ok(bytes),
        bytes => Err(wrong_length(&bytes, "1 to 1024")),
    }
}

pub fn bytes<const N: usize>(text: &str) -> Result<[u8; N], Unusable> {
    from_hex(text)?
        .try_into()
        .map_err(|bytes: Vec<u8>| wrong_length(&bytes, &N.to_string()))
}

/// Padded with zeros, as guests do.
pub fn report_data(text: &str) -> Result<[u8; 64], Unusable> {
    let (bytes, mut padded) = (from_hex(text)?, [0; 64]);
    match bytes.len() {
        length @ 1..=64 => padded[..length].copy_from_slice(&bytes),
        _ => return Err(wrong_length(&bytes, "1 to 64")),
    }
    Ok(padded)
}

fn wrong_length(bytes: &[u8], expected: &str) -> Unusable {
    Unusable::new(format_args!("{} bytes, expected {expected}", bytes.len()))
}
