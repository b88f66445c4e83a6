//! The options for private files.

use std::{io, path::PathBuf};

use clap::Args;
use pageblind::Run;

#[derive(Args)]
pub struct PrivateOptions {
    /// Keep all that is under DIR in defended memory, until the run ends
    #[arg(long, help_heading = HEADING, value_name = "DIR")]
    pub private: Vec<PathBuf>,
    /// The same, and have the host store it in DIR, encrypted
    #[arg(long, help_heading = HEADING, value_name = "DIR")]
    pub sealed: Vec<PathBuf>,
    /// The key to sealed folders: 32 random bytes, or 64 hexadecimal digits
    #[arg(long, help_heading = HEADING, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
    /// Take sealed folders as they are, even if they are older than this key last saw them, or gone
    #[arg(long, help_heading = HEADING, requires = "key_file")]
    pub accept_rollback: bool,
}

const HEADING: &str = "Private files";

impl PrivateOptions {
    pub fn apply(&self, run: &mut Run) -> io::Result<()> {
        self.private.iter().for_each(|dir| _ = run.private(dir));
        self.sealed.iter().for_each(|dir| _ = run.sealed(dir));
        if let Some(file) = &self.key_file {
            run.key_file(file)?.accept_rollback(self.accept_rollback);
        }
        Ok(())
    }
}
