//! `pageblind attest`.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use attest::{
    Unusable,
    bundle::{Attester, Bundle, Claims},
    manifest,
};
use clap::Args;
use trust::measurement::{measure, of_runtime};

use crate::{
    policy_options::{self, Nonce},
    verify::complain,
};

/// Has the hardware sign a nonce, a manifest's measurement and a channel key
#[derive(Args)]
#[command(
    after_help = "Exit status: 0 written, 2 unusable input or neither SEV-SNP nor TDX.

Example:
  pageblind attest --manifest app.toml --nonce 5f0c9e1ab7d24386 -o bundle.json"
)]
pub struct Options {
    /// The verifier's challenge, such as the output of `openssl rand -hex 32`
    #[arg(long, value_name = "HEX", value_parser = policy_options::nonce)]
    nonce: Nonce,
    /// Where to write the bundle, or - for standard output
    #[arg(short, long, value_name = "BUNDLE")]
    output: PathBuf,
    /// The manifest whose measurement to bind
    #[arg(long, value_name = "FILE", default_value = "pageblind.toml")]
    manifest: PathBuf,
    /// The public key (32 bytes) at which the program can be reached
    #[arg(long, value_name = "HEX", value_parser = policy_options::bytes::<32>)]
    channel_key: Option<[u8; 32]>,
    /// configfs-tsm's directory of reports, or an entry that root has made in it
    #[arg(long, value_name = "DIR", default_value = Attester::TSM)]
    tsm: PathBuf,
    /// Signs with a development key, which proves nothing, and not with the hardware
    #[arg(long, conflicts_with = "tsm")]
    insecure_dev_attestation: bool,
}

impl Options {
    pub fn execute(self) -> u8 {
        self.write().map_or_else(|error| complain(&error), |()| 0)
    }

    fn write(self) -> Result<(), Unusable> {
        let attester = match self.insecure_dev_attestation {
            true => Attester::development()?,
            false => Attester::hardware_at(&self.tsm)?,
        };
        let manifest = manifest::load(&self.manifest).map_err(Unusable::new)?;
        let claims = Claims {
            nonce: self.nonce,
            measurement: measure(&manifest, &of_runtime(launcher::RUNTIME)),
            channel_key: self.channel_key,
        };
        let evidence = attester.evidence(&claims)?;
        let json = Bundle { claims, evidence }.to_json();
        let written = match self.output.to_str() {
            // It ends in a newline, so nothing stays buffered.
            Some("-") => io::stdout().write_all(json.as_bytes()),
            _ => fs::write(&self.output, json),
        };
        written.map_err(|error| Unusable::at(&self.output, error))
    }
}
