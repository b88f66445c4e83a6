//! Results that the user declares public.

use std::{fmt, path::Path};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Public {
    /// What it returns in registers.
    Function(String),
    /// All that a line computes, and which way it branches.
    Line(String, u32),
}

impl Public {
    /// `FILE:LINE`, or else a function's name.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        match text
            .rsplit_once(':')
            .filter(|(file, _)| !file.ends_with(':'))
        {
            Some((file, line)) => match line.parse() {
                Ok(line @ 1..) if !file.is_empty() => Ok(Self::Line(file.into(), line)),
                _ => Err("expected a function, or FILE:LINE"),
            },
            None if text.is_empty() => Err("expected a function, or FILE:LINE"),
            None => Ok(Self::Function(text.into())),
        }
    }

    /// Its file may leave out folders.
    pub(super) fn is_line(&self, (file, line): &(String, u32)) -> bool {
        matches!(self, Self::Line(own, number)
            if number == line && Path::new(file).ends_with(own.trim_start_matches("./")))
    }
}

impl fmt::Display for Public {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Function(name) => f.write_str(name),
            Self::Line(file, line) => write!(f, "{file}:{line}"),
        }
    }
}
