//! A place in the program whose behaviour depends on the secret.

use std::{env, fmt, path::Path};

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// Where it goes next.
    Code,
    /// Which data it touches.
    Data,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Code => "code",
            Self::Data => "data",
        }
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
        match self.symbol.as_ref().zip(self.offset) {
            Some((symbol, offset)) => write!(f, " {symbol}+{offset:#x}")?,
            None => write!(f, "+{:#x}", self.address)?,
        }
        match self.source().zip(self.line) {
            Some((file, line)) => write!(f, " ({file}:{line})"),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// Module, function, cause and a count within the function. It survives a rebuild.
    pub fingerprint: String,
    pub cause: Cause,
    pub place: Place,
    /// The user's calling line for a place in the C runtime, or the nearest caller with a name.
    pub caller: Option<Place>,
    /// How many secrets differ here from one that they were compared with, and how many times in all. Both are zero
    /// where a statistical test found the place.
    pub secrets: usize,
    pub times: u64,
    /// Instructions that the finding stands for.
    pub instructions: usize,
    /// Whether the baseline has it.
    pub known: bool,
}

impl Finding {
    pub(crate) fn new(cause: Cause, place: Place, caller: Option<Place>) -> Self {
        Self {
            fingerprint: String::new(),
            cause,
            place,
            caller,
            secrets: 0,
            times: 0,
            instructions: 0,
            known: false,
        }
    }
}
