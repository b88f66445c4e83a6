//! The options that `audit` and `harden` share: which code to audit, and on which secrets.

use std::path::PathBuf;

use attest::manifest::units::size;
use audit::{Result, Scope, Secret};
use clap::Args;

pub const SECRETS: &str = "Secrets";

#[derive(Args)]
pub struct ScopeOptions {
    /// Audit only this function, named or at an address, and what it calls; may be repeated
    #[arg(long, value_name = "SYM")]
    function: Vec<String>,
    /// Audit only this library and what it calls; may be repeated
    #[arg(long, value_name = "LIB")]
    module: Vec<String>,
}

impl From<ScopeOptions> for Scope {
    fn from(options: ScopeOptions) -> Self {
        Self {
            functions: options.function,
            modules: options.module,
        }
    }
}

/// Its command must have a group "making", with `size` in it.
#[derive(Args)]
pub struct SecretOptions {
    /// A file, or a folder of them; may be repeated
    #[arg(long, help_heading = SECRETS, value_name = "FILE")]
    secret: Vec<PathBuf>,
    /// Make up N secrets
    #[arg(long, help_heading = SECRETS, value_name = "N", requires = "making")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub random_secrets: Option<u32>,
    /// The size of each
    #[arg(long, help_heading = SECRETS, value_name = "BYTES", value_parser = size)]
    #[arg(requires = "random_secrets")]
    size: Option<u64>,
}

impl SecretOptions {
    pub fn read(&self, seed: u64) -> Result<Vec<Secret>> {
        let mut secrets = Secret::read_all(&self.secret)?;
        if let Some((count, size)) = self.random_secrets.zip(self.size) {
            secrets.extend(Secret::random(count, size, seed)?);
        }
        Ok(secrets)
    }
}
