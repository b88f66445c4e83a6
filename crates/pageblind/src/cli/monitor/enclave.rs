//! `pageblind enclave`.

use std::{
    io::{self, Write},
    num::NonZeroU64,
    path::PathBuf,
    time::Duration,
};

use abi::link::MOST_BUFFER;
use attest::{Unusable, manifest::units};
use clap::{Args, Subcommand};
use launcher::outlet;
use pageblind::{
    status,
    tenant::{Client, End, Error, Highway, Result},
};

use super::{
    complain,
    folder::Connection,
    say,
    stream::Stream,
    tenant::{measurement, read},
};

/// Creates, enters, forks and destroys a tenant's enclaves
#[derive(Subcommand)]
pub enum Command {
    /// Starts an enclave of a provisioned program, and prints its number
    #[command(after_help = "Example:\n  pageblind enclave create -t alice pageblind.toml")]
    Create {
        #[command(flatten)]
        connection: Connection,
        /// Its manifest, or its measurement
        program: PathBuf,
    },
    /// Prints an enclave's output until it ends, and exits with its status
    #[command(after_help = "Example:\n  pageblind enclave wait -t alice 1")]
    Wait(Target),
    /// Calls an entry point with a buffer, and prints what it leaves there
    #[command(
        after_help = "Example:\n  echo world | pageblind enclave enter -t alice 1 greet --input -"
    )]
    Enter {
        #[command(flatten)]
        target: Paused,
        /// One of the manifest's entry_points
        name: String,
        /// What the buffer holds: FILE, or standard input for - [default: nothing]
        #[arg(long, value_name = "FILE")]
        input: Option<PathBuf>,
        /// The size of the buffer, if the input is smaller. At most 1M
        #[arg(long, value_name = "SIZE", value_parser = units::size, default_value = "64K")]
        capacity: u64,
        /// Go through memory that is shared with the enclave, where there can be such
        #[arg(long)]
        highway: bool,
    },
    /// Copies an enclave, and prints the copy's number
    #[command(after_help = "Example:\n  pageblind enclave fork -t alice 1")]
    Fork(Paused),
    /// Ends an enclave. Its log stays until it is trimmed
    #[command(after_help = "Example:\n  pageblind enclave destroy -t alice 1")]
    Destroy(Target),
    /// Lists the tenant's enclaves
    #[command(after_help = "Example:\n  pageblind enclave list -t alice")]
    List(Connection),
}

#[derive(Args)]
pub struct Target {
    #[command(flatten)]
    pub connection: Connection,
    /// The number that `create` or `fork` printed
    pub enclave: u64,
}

/// An enclave whose program must be in `pause`.
#[derive(Args)]
pub struct Paused {
    #[command(flatten)]
    target: Target,
    /// How long to wait for the enclave
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    timeout: NonZeroU64,
}

impl Command {
    pub fn execute(self) -> u8 {
        // A list that is cut short is no loss.
        if !matches!(self, Self::List(_)) {
            outlet::survive_failed_writes();
        }
        self.status()
            .inspect_err(|error| _ = complain(error))
            .unwrap_or(status::FAILED)
    }

    fn status(self) -> Result<u8> {
        // Before the connection could take the number of one that is closed.
        let stdout = || Stream::new(io::stdout());
        match self {
            Self::Create {
                connection,
                program,
            } => {
                let stdout = stdout()?;
                connection.with(|client| {
                    let enclave = client.create(measurement(client, &program)?)?;
                    announce(stdout, client, enclave)
                })
            }
            Self::Wait(target) => return wait(target, stdout()?),
            Self::Enter {
                target,
                name,
                input,
                capacity,
                highway,
            } => {
                let input = input.map_or(Ok(Vec::new()), |file| read(&file, MOST_BUFFER))?;
                let mut stdout = stdout()?;
                let output = target.ask(|client, enclave| match highway {
                    true => Highway::open(client, enclave)?.enter(&name, &input, capacity as usize),
                    false => client.enter(enclave, &name, &input, capacity as usize),
                })?;
                // The call cannot be made again as if it were the first.
                stdout.deliver(&output).or_else(|error| {
                    let file = target.target.connection.folder.rescue(&output)?;
                    let what = format!("cannot write the output, so it is in {}", file.display());
                    Err(Error::io(what, error))
                })
            }
            Self::Fork(target) => {
                let stdout = stdout()?;
                target.ask(|client, parent| {
                    let enclave = client.fork(parent)?;
                    announce(stdout, client, enclave)
                })
            }
            Self::Destroy(Target {
                connection,
                enclave,
            }) => connection.with(|client| client.destroy(enclave)),
            Self::List(connection) => connection.with(list),
        }
        .map(|()| 0)
    }
}

impl Paused {
    fn ask<T>(&self, ask: impl FnOnce(&mut Client, u64) -> Result<T>) -> Result<T> {
        let answer = self.target.connection.with(|client| {
            client.set_timeout(Some(Duration::from_secs(self.timeout.get())))?;
            ask(client, self.target.enclave)
        });
        answer.map_err(|error| match error {
            Error::TimedOut => Unusable::new(format!(
                "no answer in {} s; an enclave takes orders only while its program is in pause()",
                self.timeout
            ))
            .into(),
            error => error,
        })
    }
}

/// Prints a new enclave's number. One that nobody hears of must not run on.
fn announce(mut stdout: Stream, client: &mut Client, enclave: u64) -> Result<()> {
    let delivered = stdout.deliver(format!("{enclave}\n").as_bytes());
    delivered.map_err(|error| {
        let fate = match client.destroy(enclave) {
            Ok(()) => "so it was destroyed",
            Err(_) => "which may still run",
        };
        let what = format!("cannot write the number of enclave {enclave}, {fate}");
        Error::io(what, error)
    })
}

fn wait(target: Target, mut stdout: Stream) -> Result<u8> {
    let (enclave, mut stderr) = (target.enclave, Stream::new(io::stderr())?);
    let end =
        (target.connection).with(|client| client.pour(enclave, [&mut stdout, &mut stderr]))?;
    let status = match end {
        End::Exit(status) => return Ok(status),
        End::Signal(signal) => 128 | signal,
        End::Owner | End::Monitor => 128 | 9,
        End::Cut => status::FAILED,
        End::FullLog => status::LOG_FULL,
    };
    _ = writeln!(io::stderr(), "pageblind: the enclave {end}");
    Ok(status)
}

fn list(client: &mut Client) -> Result<()> {
    let row = |cells: [&str; 5]| {
        let [enclave, measurement, records, room, state] = cells;
        say(format_args!(
            "{enclave:<9}{measurement:<18}{records:<18}{room:<12}{state}"
        ))
    };
    let statuses = client.list()?;
    row(["ENCLAVE", "MEASUREMENT", "LOG RECORDS", "LOG ROOM", "STATE"])?;
    statuses.iter().try_for_each(|status| {
        row([
            &status.enclave.to_string(),
            &hex::encode(&status.measurement[..8]),
            &format!("{:?}", status.records),
            &status.log_room.to_string(),
            &status.end.map_or("running".into(), |end| end.to_string()),
        ])
    })
}
