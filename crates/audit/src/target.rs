//! One recorded run of the program under audit, with its client if it is a server.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::{
    Error, Result,
    client::{Client, Driver},
    error::Kind,
    model::Config,
    record::{self, Ending, Event, Recording, Subject},
};

/// What to run.
#[derive(Clone)]
pub struct Target {
    pub subject: Subject,
    pub client: Option<Client>,
    /// Take an exit status other than 0 as a normal end.
    pub any_status: bool,
}

impl Target {
    pub fn new(subject: Subject) -> Self {
        Self {
            subject,
            client: None,
            any_status: false,
        }
    }

    /// The same, with the production image that `config`'s defence runs.
    pub fn for_replay(&self, config: &Config) -> Self {
        let mut target = self.clone();
        target.subject.blur = config.needs_access_map();
        target
    }

    /// The same, with the events that name files and mappings.
    pub(crate) fn with_details(mut self) -> Self {
        self.subject.details = true;
        self
    }

    pub fn start(&self) -> Result<Run<'_>> {
        let recording = Recording::start(&self.subject).map_err(|error| self.failed(error))?;
        Ok(Run {
            driver: self.drive(recording.pid()),
            recording,
            target: self,
        })
    }

    /// Starts the client, if there is one.
    pub(crate) fn drive(&self, server: u32) -> Option<Driver> {
        let drive = |client: &Client| client.drive(server, self.subject.show_output);
        self.client.as_ref().map(drive)
    }

    /// Fails if the program did, or else if its client did.
    pub(crate) fn accept(&self, ending: Ending, driven: Result<()>) -> Result<Ending> {
        let (status, name) = (ending.status, self.name());
        let terminated = self.client.is_some() && status.signal() == Some(Signal::TERM.as_raw());
        if status.success() || terminated {
            return driven.map(|()| ending);
        }
        // The shield's own failure is never a normal end.
        if let Some(cause) = ending.complaint()
            && status.code() >= Some(abi::status::MALFORMED_REPLY.into())
        {
            return Err(Error::new(cause));
        }
        if self.any_status && status.code().is_some() {
            return driven.map(|()| ending);
        }
        // What the program said is left out: it may quote the secret.
        let hint = match status.code() {
            Some(_) => "--show-output shows why, and --any-status accepts it",
            None => "--show-output shows what it said",
        };
        Err(Error::new(format!("{name} failed ({status}); {hint}")))
    }

    pub(crate) fn failed(&self, error: record::Error) -> Error {
        let name = self.name();
        match (&error, self.subject.timeout) {
            (record::Error::Timeout, Some(limit)) => Error::of(
                Kind::Timeout,
                format!("{name} did not end within {limit:?}; --timeout sets the limit"),
            ),
            _ => Error::new(format!("cannot record {name}: {error}")),
        }
    }

    fn name(&self) -> String {
        let program = self.subject.command.first();
        program.map_or_else(String::new, |name| name.display().to_string())
    }
}

/// A running [`Target`]. Dropping it ends the program.
pub struct Run<'a> {
    // Dropped first: it must not signal a process that was reaped.
    driver: Option<Driver>,
    recording: Recording,
    target: &'a Target,
}

impl Run<'_> {
    /// Replaces `events` with the next ones. False at the end.
    pub fn next_batch(&mut self, events: &mut Vec<Event>) -> Result<bool> {
        let more = self.recording.next_batch(events);
        more.map_err(|error| self.target.failed(error))
    }

    pub(crate) fn recording(&mut self) -> &mut Recording {
        &mut self.recording
    }

    /// Fails if the program did.
    pub fn finish(mut self) -> Result<Ending> {
        let target = self.target;
        let driven = self.driver.as_mut().map_or(Ok(()), Driver::finish);
        let ending = self
            .recording
            .finish()
            .map_err(|error| target.failed(error))?;
        target.accept(ending, driven)
    }
}
