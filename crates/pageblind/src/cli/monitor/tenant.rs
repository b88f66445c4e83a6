//! `pageblind tenant`.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use attest::Unusable;
use clap::{Args, Subcommand};
use pageblind::tenant::{self, Attested, Client, Manifest, Provisions, Result};

use super::{
    folder::{Connection, Folder},
    say,
};
use crate::policy_options::{self, PolicyOptions};

/// Makes a tenant's key, attests a monitor, and hands it programs and secrets
#[derive(Subcommand)]
pub enum Command {
    /// Makes a folder with a new key, and prints its public half
    #[command(after_help = "Example:\n  pageblind tenant new alice")]
    New {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Prints the public half of a tenant's key
    #[command(after_help = "Example:\n  pageblind serve --allow $(pageblind tenant key -t alice)")]
    Key(Folder),
    Attest(Box<Attest>),
    Provision(Provision),
    /// Allows no more enclaves of a program, and has the monitor forget its secrets
    #[command(after_help = "Example:\n  pageblind tenant withdraw -t alice pageblind.toml")]
    Withdraw {
        #[command(flatten)]
        connection: Connection,
        /// Its manifest, or its measurement
        program: PathBuf,
    },
}

/// Checks a monitor's evidence, and keeps its keys for all later commands
#[derive(Args)]
#[command(
    after_help = "Example:\n  pageblind tenant attest -t alice --monitor monitor.sock --insecure-dev-attestation"
)]
pub struct Attest {
    #[command(flatten)]
    connection: Connection,
    /// Accept only the monitor with this key, as `pageblind serve` prints it
    #[arg(long, value_name = "HEX", value_parser = policy_options::bytes::<32>)]
    channel_key: Option<[u8; 32]>,
    #[command(flatten)]
    policy: PolicyOptions,
}

/// Signs a program's measurement, hands the monitor its secrets, and prints the measurement
#[derive(Args)]
#[command(
    after_help = "Example:\n  pageblind tenant provision -t alice pageblind.toml --secret /run/secrets/key=key.txt"
)]
pub struct Provision {
    #[command(flatten)]
    connection: Connection,
    manifest: PathBuf,
    /// Give each enclave FILE, or standard input for -, as PATH in a private folder in memory
    #[arg(long, value_name = "PATH=FILE", value_parser = secret)]
    secret: Vec<(String, PathBuf)>,
    /// The key of the sealed folders: 32 bytes, as they are or in hex
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Take the sealed folders as they are, even if they are older than their marks, or gone
    #[arg(long, requires = "key_file")]
    accept_rollback: bool,
    /// Sign this measurement, so that a manifest with any other is refused
    #[arg(long, value_name = "HEX", value_parser = policy_options::bytes::<32>)]
    measurement: Option<[u8; 32]>,
    /// Load the program once and fork each enclave from that. They share their layout and canary
    #[arg(long)]
    prepare: bool,
}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {
            Self::New { folder } => say(hex::encode(Folder::create(&folder)?.public_key())),
            Self::Key(folder) => say(hex::encode(folder.tenant()?.public_key())),
            Self::Attest(options) => options.execute(),
            Self::Provision(options) => options.execute(),
            Self::Withdraw {
                connection,
                program,
            } => connection.with(|client| client.withdraw(measurement(client, &program)?)),
        }
    }
}

impl Attest {
    fn execute(self) -> Result<()> {
        let Connection { folder, monitor } = self.connection;
        folder.tenant()?;
        let address = monitor
            .or_else(|| Some(folder.monitor().ok()?.0))
            .unwrap_or_default();
        let mut policy = self.policy.policy()?;
        policy.channel_key = self.channel_key;
        if policy.measurements.is_empty() {
            policy.measurements = tenant::policy().measurements;
        }
        let (attested, verdict) = Attested::obtain(&address, &policy)?;
        folder.remember(&address, attested, verdict.summary())?;
        say(verdict.to_string().trim_end())
    }
}

impl Provision {
    fn execute(self) -> Result<()> {
        let (manifest, mut provisions) = (manifest(&self.manifest)?, Provisions::new());
        for (path, file) in self.secret {
            provisions.secret(path, read(&file, abi::link::MOST_WELCOME)?);
        }
        if let Some(file) = &self.key_file {
            provisions.sealing_key(attest::sealing_key::load(file).map_err(Unusable::new)?);
        }
        if let Some(measurement) = self.measurement {
            provisions.measurement(measurement);
        }
        provisions
            .prepare(self.prepare)
            .accept_rollback(self.accept_rollback);
        let provided = (self.connection).with(|client| client.provision(&manifest, &provisions));
        say(hex::encode(provided?))
    }
}

fn secret(text: &str) -> std::result::Result<(String, PathBuf), &'static str> {
    let parts = text
        .split_once('=')
        .filter(|(path, file)| path.starts_with('/') && !file.is_empty());
    let (path, file) =
        parts.ok_or("expected an absolute path and a file, such as /run/secrets/key=key.txt")?;
    Ok((path.into(), file.into()))
}

fn manifest(file: &Path) -> Result<Manifest> {
    Ok(tenant::load_manifest(file).map_err(Unusable::new)?)
}

/// Of a program that is named by its manifest's file, or by its measurement.
pub fn measurement(client: &Client, program: &Path) -> Result<[u8; 32]> {
    match program.to_str().map(policy_options::bytes) {
        Some(Ok(measurement)) => Ok(measurement),
        _ => Ok(client.measure(&manifest(program)?)),
    }
}

/// A file, or standard input for `-`.
pub fn read(file: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut take = |source: &mut dyn Read| source.take(limit as u64 + 1).read_to_end(&mut bytes);
    let length = match file.to_str() {
        Some("-") => take(&mut io::stdin()),
        _ => File::open(file).and_then(|mut file| take(&mut file)),
    };
    if length.map_err(|error| Unusable::at(file, error))? > limit {
        return Err(Unusable::at(
            file,
            format!("larger than the limit of {} MiB", limit >> 20),
        )
        .into());
    }
    Ok(bytes)
}
