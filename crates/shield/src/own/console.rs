//! pageblind's own lines on stderr.

use alloc::{collections::BTreeSet, format, string::String};

use abi::{
    calls::{Errno, Sysno},
    launch::{FileId, Launch, Program},
    link::{Kind, MOST_MESSAGE},
};
use linux_raw_sys::ioctl::TCGETS;
use platform::Platform;

use super::{Own, call, file};
use crate::error::Result;

const STDERR: i32 = 2;
/// A program that tries ever new unknown calls must not fill memory with notes.
const MOST_NOTES: usize = 1000;

pub struct Console {
    pub file: Option<FileId>,
    quiet: bool,
    noted: BTreeSet<String>,
}

impl Console {
    pub fn new(platform: &mut impl Platform, launch: &Launch) -> Self {
        let file = match &launch.program {
            Program::Named(_) => file::status(platform, STDERR).ok().map(|status| status.id),
            Program::Executed(handover) => handover.console,
        };
        Self {
            file,
            quiet: launch.quiet,
            noted: BTreeSet::new(),
        }
    }

    /// One line that `--quiet` does not hold back.
    pub fn error(&self, platform: &mut impl Platform, message: &str) {
        self.write(platform, &format!("pageblind: {}\n", printable(message)));
    }

    /// The same for why the run ends, with the limit that has caused it, if one has.
    pub fn last_words(&self, platform: &mut impl Platform, message: &str) {
        match platform.take_shortage() {
            Some(shortage) => self.error(platform, &format!("{message}; {shortage}")),
            None => self.error(platform, message),
        }
    }

    /// One line, the first time only.
    pub fn note(&mut self, platform: &mut impl Platform, message: String) {
        if !self.quiet {
            self.error_once(platform, message);
        }
    }

    /// Fails with `errno`, and says why once.
    pub fn refuse<T>(
        &mut self,
        platform: &mut impl Platform,
        errno: Errno,
        why: String,
    ) -> Result<T> {
        self.note(platform, why);
        Err(errno.into())
    }

    /// One line that `--quiet` holds back.
    pub fn hint(&self, platform: &mut impl Platform, message: &str) {
        if !self.quiet {
            self.error(platform, message);
        }
    }

    pub fn error_once(&mut self, platform: &mut impl Platform, message: String) {
        if self.noted.len() < MOST_NOTES && !self.noted.contains(&message) {
            self.error(platform, &message);
            self.noted.insert(message);
        }
    }

    pub fn shows_progress(&self, platform: &mut impl Platform) -> bool {
        let args = &mut [
            Own::Int(STDERR as u64),
            Own::Int(TCGETS.into()),
            Own::Out(&mut [0; 36]),
        ];
        !self.quiet && platform.link().is_none() && call(platform, Sysno::ioctl, args, 0).is_ok()
    }

    /// Replaces the terminal's current line.
    pub fn progress(&self, platform: &mut impl Platform, line: &str) {
        self.write(platform, &format!("\r{}\x1b[K", printable(line)));
    }

    /// By now descriptor 2 may be one of the program's data files, which a line would damage.
    fn write(&self, platform: &mut impl Platform, text: &str) {
        if let Some(link) = platform.link() {
            let text = &text.as_bytes()[..text.len().min(MOST_MESSAGE)];
            _ = link.send(Kind::Stderr, text, false);
        } else if file::status(platform, STDERR).is_ok_and(|status| Some(status.id) == self.file) {
            _ = file::write_all(platform, STDERR, text.as_bytes());
        }
    }
}

/// File names stay text: no line breaks, no terminal commands.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { '?' } else { c })
        .collect()
}
