//! `pageblind verify`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use attest::{
    Report, Unusable, Verdict,
    bundle::{Bundle, Policy},
    input,
    verdict::VERSION,
};
use clap::{ArgGroup, Args};
use pageblind::tenant;
use serde_json::json;

use crate::policy_options::{self, Nonce, PolicyOptions};

const VERIFIED: u8 = 0;
pub const REJECTED: u8 = 1;
pub const UNUSABLE: u8 = 2;

/// Verifies an SEV-SNP report, a TDX quote or a bundle from `attest`, offline and against pinned roots
#[derive(Args)]
#[command(group = ArgGroup::new("evidence").required(true))]
#[command(after_help = "Exit status: 0 verified, 1 rejected, 2 unusable input.
Status 0 needs --measurement, and --report-data or --nonce.

Example:
  pageblind verify --report report.bin --cert vcek.der --measurement $LAUNCH --report-data $NONCE")]
pub struct Options {
    /// What `pageblind attest` wrote
    #[arg(group = "evidence")]
    bundle: Option<PathBuf>,
    /// A report or a quote as binary, hex or base64, or Azure's evidence as Trustee's JSON
    #[arg(long, group = "evidence", value_name = "FILE")]
    report: Option<PathBuf>,
    /// What the report's data must be, padded with zeros to 64 bytes
    #[arg(long, conflicts_with = "bundle", value_name = "HEX")]
    #[arg(value_parser = policy_options::report_data)]
    report_data: Option<[u8; 64]>,
    /// The nonce that the bundle, or Azure's virtual TPM, must answer
    #[arg(long, value_name = "HEX")]
    #[arg(value_parser = policy_options::nonce)]
    nonce: Option<Nonce>,
    /// What a SHA-256 register of Azure's virtual TPM must hold. May be repeated
    #[arg(long, conflicts_with = "bundle", value_name = "N=HEX")]
    #[arg(value_parser = policy_options::register::<32, 23>)]
    pcr: Vec<(u8, [u8; 32])>,
    /// The public key that the bundle must bind
    #[arg(long, conflicts_with = "report", value_name = "HEX")]
    #[arg(value_parser = policy_options::bytes::<32>)]
    channel_key: Option<[u8; 32]>,
    /// Asks only whether a real chip signed it, and for whatever else is given
    #[arg(long)]
    authentic_only: bool,
    /// With --authentic-only: still demands that the firmware has checked the memory for aliases
    #[arg(long, conflicts_with = "insecure_allow_memory_aliases")]
    require_alias_check: bool,
    /// Prints the verdict as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyOptions,
}

impl Options {
    pub fn execute(self) -> u8 {
        let (status, output) = match self.verdict() {
            Ok(verdict) => {
                let status = if verdict.verified() {
                    VERIFIED
                } else {
                    REJECTED
                };
                (status, self.render(json!(verdict), verdict.to_string()))
            }
            Err(error) => {
                let json = json!({ "version": VERSION, "verdict": "unusable", "error": error.to_string() });
                (complain(&error), self.render(json, String::new()))
            }
        };
        let mut stdout = io::stdout();
        let written = stdout
            .write_all(output.as_bytes())
            .and_then(|()| stdout.flush());
        written.map_or_else(|error| complain(&Unusable::new(error)), |()| status)
    }

    fn render(&self, json: serde_json::Value, text: String) -> String {
        if self.json {
            format!("{json:#}\n")
        } else {
            text
        }
    }

    fn verdict(&self) -> Result<Verdict, Unusable> {
        let mut policy = Policy {
            nonce: self.nonce.clone(),
            channel_key: self.channel_key,
            ..self.policy.policy()?
        };
        policy.snp.report_data = self.report_data;
        policy.snp.authentic_only = self.authentic_only;
        policy.snp.require_alias_check = self.require_alias_check;
        match (&self.bundle, &self.report) {
            (Some(bundle), _) => {
                let bundle = input::load(bundle, Bundle::parse)?;
                // A monitor's evidence names a runtime, and counts only from VMPL0.
                if (tenant::policy().measurements).contains(&bundle.claims.measurement) {
                    policy.snp.max_vmpl = policy.snp.max_vmpl.map(|_| 0);
                }
                bundle.verify(&policy)
            }
            (_, Some(report)) if policy.measurements.is_empty() => {
                policy.snp.tpm.nonce = policy.nonce;
                policy.snp.tpm.pcrs = policy_options::registers("--pcr", &self.pcr)?;
                input::load(report, Report::parse)?.verify(&policy.snp, &policy.tdx)
            }
            _ => Err(Unusable::new(
                "a report's --measurement has 48 bytes; only a bundle has pageblind's, of 32",
            )),
        }
    }
}

/// Gives the exit status.
pub fn complain(error: &Unusable) -> u8 {
    let message = error.to_string().replace(char::is_control, "\u{fffd}");
    _ = writeln!(io::stderr(), "pageblind: {message}");
    UNUSABLE
}
