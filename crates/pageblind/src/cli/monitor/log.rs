//! `pageblind log`.

use std::{
    fs::{self, File, Metadata},
    io::{self, BufReader, Seek, SeekFrom, Write},
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
};

use attest::Unusable;
use clap::{Args, Subcommand};
use launcher::outlet;
use pageblind::tenant::{self, Address, Error, Expected, Flaw, Result, Summary};

use super::{enclave::Target, folder::Folder, say};

/// Fetches, verifies and trims the logs of a tenant's enclaves
#[derive(Subcommand)]
pub enum Command {
    /// Prints an enclave's log as JSON Lines
    #[command(after_help = "Example:\n  pageblind log fetch -t alice 1 --trim >> 1.jsonl")]
    Fetch {
        #[command(flatten)]
        target: Target,
        /// Start where an earlier fetch stopped: at the `next` of its last line
        #[arg(long, value_name = "RECORD")]
        from: Option<u64>,
        /// Then drop all up to there from the monitor. The output must be a file, which is synced first
        #[arg(long)]
        trim: bool,
    },
    Verify(Verify),
    /// Drops records from the monitor, whether or not they were fetched
    #[command(after_help = "Example:\n  pageblind log trim -t alice 1 --all")]
    Trim {
        #[command(flatten)]
        target: Target,
        /// Drop those before RECORD, as far as a checkpoint
        #[arg(long, value_name = "RECORD", required_unless_present = "all")]
        before: Option<u64>,
        /// Drop all. An enclave that has ended is then forgotten
        #[arg(long, conflicts_with = "before")]
        all: bool,
    },
    /// Adds a record as the host, which takes no key and can do nothing else
    #[command(
        after_help = "Example:\n  pageblind log append --monitor monitor.sock 1 'disk replaced'"
    )]
    Append {
        /// The monitor's socket, or tcp:HOST:PORT [default: as for `pageblind serve`]
        #[arg(long, value_name = "ADDRESS")]
        monitor: Option<Address>,
        enclave: u64,
        text: String,
    },
}

/// Checks that a fetched log is whole and unchanged. It needs no monitor
#[derive(Args)]
#[command(after_help = "Example:\n  pageblind log verify -t alice 1.jsonl")]
pub struct Verify {
    #[command(flatten)]
    folder: Folder,
    /// One fetch or several in order, or standard input for -
    file: PathBuf,
    /// Accept only this enclave's log
    #[arg(long, value_name = "NUMBER")]
    enclave: Option<u64>,
    /// Accept a log that starts at RECORD, because those before were trimmed
    #[arg(long, value_name = "RECORD", default_value_t = 0)]
    from: u64,
    /// Accept a log that stops before its enclave's end. Whole later fetches may then be missing
    #[arg(long)]
    running: bool,
    /// Accept only the monitor of this file in the tenant's folder [default: any that it attested]
    #[arg(long, value_name = "FILE")]
    attestation: Option<PathBuf>,
}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {
            Self::Fetch { target, from, trim } => fetch(target, from, trim),
            Self::Verify(options) => options.execute(),
            Self::Trim { target, before, .. } => {
                let before = before.unwrap_or(u64::MAX);
                (target.connection).with(|client| client.trim_log(target.enclave, before))
            }
            Self::Append {
                monitor,
                enclave,
                text,
            } => tenant::append_as_host(&monitor.unwrap_or_default(), enclave, text.as_bytes()),
        }
    }
}

fn fetch(
    Target {
        connection,
        enclave,
    }: Target,
    from: Option<u64>,
    trim: bool,
) -> Result<()> {
    let failed = |error| Error::io("cannot write the log", error);
    // Rust's own stdout takes a closed descriptor for a sink.
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned().map_err(failed)?);
    let status = stdout.metadata().map_err(failed)?;
    if trim && !status.is_file() {
        let why = "--trim needs a file as the output, since nothing else shows that the records are \
                   stored; or fetch without it, and then use `pageblind log trim --before`";
        return Err(Unusable::new(why).into());
    }
    if status.is_file() {
        outlet::survive_failed_writes();
    }
    connection.with(|client| {
        let mut lines = Counted(&stdout, 0);
        let mut stored = client.fetch_log(enclave, from, &mut lines);
        if trim && stored.is_ok() {
            stored = sync(&stdout).map_err(failed).and(stored);
        }
        // Half a fetch would spoil the file for those that follow.
        let is_all_ours = |now: Metadata| now.is_file() && now.len() == status.len() + lines.1;
        if stored.is_err() && stdout.metadata().is_ok_and(is_all_ours) {
            _ = (stdout.set_len(status.len())).map(|()| stdout.seek(SeekFrom::End(0)));
        }
        match stored? {
            records if trim => client.trim_log(enclave, records.end),
            _ => Ok(()),
        }
    })
}

/// A file, and how many bytes it has taken.
struct Counted<'a>(&'a File, u64);

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.0.write(bytes)).inspect(|&count| self.1 += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// With its name, which may be new.
fn sync(file: &File) -> io::Result<()> {
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
    _ = path.and_then(|path| File::open(path.with_file_name("."))?.sync_all());
    file.sync_all()
}

impl Verify {
    fn execute(self) -> Result<()> {
        let ((_, monitor), earlier) = match &self.attestation {
            Some(file) => (Folder::attestation(file)?, Vec::new()),
            None => (self.folder.monitor()?, self.folder.earlier_log_keys()?),
        };
        let expected = Expected {
            log_key: monitor.log_key,
            owner: self.folder.tenant()?.public_key(),
            enclave: self.enclave,
            first: self.from,
            running: self.running,
        };
        let verified = if self.file.as_os_str() == "-" {
            tenant::verify_log_across(io::stdin().lock(), expected, &earlier)
        } else {
            let file = File::open(&self.file).map_err(|error| Unusable::at(&self.file, error))?;
            tenant::verify_log_across(BufReader::new(file), expected, &earlier)
        };
        if let Err(Error::Log(flaw)) = &verified {
            match flaw {
                Flaw::Unfinished { .. } => {
                    say("rejected; if the enclave still runs, see --running")
                }
                Flaw::Cut { .. } => say("rejected as a whole log; --running accepts what there is"),
                Flaw::Gap { expected: 0, .. } => {
                    say("rejected; if the log was trimmed, see --from")
                }
                _ => say("rejected"),
            }?;
        }
        let Summary {
            enclave,
            records,
            ended,
        } = verified?;
        let extent = if ended {
            "up to its end"
        } else {
            "which had not ended"
        };
        let (count, first) = (records.end - records.start, records.start);
        say(format_args!(
            "verified: {count} records from record {first} of enclave {enclave}, {extent}"
        ))
    }
}
