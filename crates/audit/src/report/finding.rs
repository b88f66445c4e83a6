//! A place in the program whose behaviour depends on the secret.

use std::{env, fmt, path::Path};

use serde::Serialize;

use super::{Object, short::short_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// Where it goes next.
    Code,
    /// Which data it touches.
    Data,
    /// How long it takes. Only taint finds this and the next.
    Time,
    /// What it asks of Linux.
    Call,
}

impl Cause {
    pub const ALL: [Self; 4] = [Self::Code, Self::Data, Self::Time, Self::Call];

    pub fn name(self) -> &'static str {
        match self {
            Self::Code => "code",
            Self::Data => "data",
            Self::Time => "time",
            Self::Call => "call",
        }
    }

    pub(super) fn plural(self) -> &'static str {
        [
            "branches",
            "addresses",
            "instructions' times",
            "system calls",
        ][self as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Place {
    pub module: String,
    /// In the module's file, as `objdump` shows it.
    pub address: u64,
    pub symbol: Option<String>,
    pub offset: Option<u64>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Place {
    pub fn module_name(&self) -> &str {
        self.module.rsplit('/').next().unwrap_or_default()
    }

    pub fn short_symbol(&self) -> Option<String> {
        self.symbol.as_deref().map(short_name)
    }

    /// Where lines are unknown, whether it is the same instruction.
    pub fn is_same_line(&self, other: &Self) -> bool {
        (&self.module, &self.file, self.line) == (&other.module, &other.file, other.line)
            && (self.line.is_some() || self.address == other.address)
    }

    /// Whether it is the C runtime's, which calls `main` or a thread's function.
    pub(super) fn is_start(&self) -> bool {
        let starts = ["__libc_start", "start_thread", "_start"];
        (self.symbol.as_ref())
            .is_some_and(|name| starts.iter().any(|start| name.starts_with(start)))
    }

    /// The source file: relative to the working folder if it lies there.
    pub fn source(&self) -> Option<&str> {
        let file = self.file.as_deref()?;
        let relative = env::current_dir()
            .ok()
            .filter(|folder| folder.parent().is_some());
        let relative = relative.and_then(|folder| Path::new(file).strip_prefix(folder).ok());
        Some(relative.and_then(Path::to_str).unwrap_or(file))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.module_name())?;
        match (self.short_symbol(), self.offset) {
            (Some(symbol), Some(offset)) => write!(f, " {symbol}+{offset:#x}")?,
            (Some(symbol), None) => write!(f, " {symbol}")?,
            (None, _) => write!(f, "+{:#x}", self.address)?,
        }
        match self.source().zip(self.line) {
            Some((file, line)) => write!(f, " ({file}:{line})"),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Frame {
    #[serde(flatten)]
    pub place: Place,
    /// Whether it was inlined into the next one.
    pub inlined: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// Module, function, cause and a count within the function. It survives a rebuild.
    pub fingerprint: String,
    pub cause: Cause,
    pub place: Place,
    /// The user's calling line for a place in the C runtime, or the nearest caller with a name.
    pub caller: Option<Place>,
    /// The nearest lines of the user's own code that lead here, busiest first. None if this is one.
    pub own_callers: Vec<Place>,
    /// The place and its busiest chain of callers.
    pub stack: Vec<Frame>,
    pub object: Option<Object>,
    /// How many secrets differ here from one that they were compared with, and how many times in all. Both are zero
    /// where a statistical test found the place.
    pub secrets: usize,
    pub times: u64,
    /// Entries that the secret chose in data which is older than it. Other differences of address
    /// are often echoes: the same work in a block that was allocated elsewhere.
    pub lookups: u64,
    /// Instructions that the finding stands for.
    pub instructions: usize,
    /// Whether the baseline has it.
    pub known: bool,
}

impl Finding {
    pub(crate) const MOST_CALLERS: usize = 16;

    /// The heaviest is listed first.
    pub(crate) fn weight(&self) -> impl Ord + use<> {
        (self.secrets, self.lookups, self.times)
    }
}
