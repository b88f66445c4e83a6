//! Reads evidence as people save it: binary, hex or base64, from any editor.

use std::{
    borrow::Cow,
    fmt::Display,
    fs::File,
    io::{self, Read},
    path::Path,
};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

/// The largest report, certificate file, revocation list, collateral or bundle.
pub const MAX_SIZE: usize = 256 << 10;

/// Input on which no verdict can be given, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(String);

impl Unusable {
    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }

    pub fn at(path: &Path, cause: impl Display) -> Self {
        Self(format!("{}: {cause}", path.display()))
    }
}

macro_rules! unusable {
    ($($message:tt)*) => { $crate::input::Unusable::new(format_args!($($message)*)) };
}
pub(crate) use unusable;

/// Parses a file, or standard input for `-`, and names it in errors.
pub fn load<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, Unusable>,
) -> Result<T, Unusable> {
    let bytes = read(path).map_err(|error| Unusable::at(path, error))?;
    parse(&bytes).map_err(|error| Unusable::at(path, error))
}

/// Stops one byte past [`MAX_SIZE`].
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) enum Content<'a> {
    Binary(&'a [u8]),
    Text(String),
}

impl<'a> Content<'a> {
    pub fn of(bytes: &'a [u8]) -> Result<Self, Unusable> {
        if bytes.len() > MAX_SIZE {
            return Err(unusable!("larger than the limit of {} KiB", MAX_SIZE >> 10));
        }
        match text(bytes) {
            Some(text) if text.is_empty() => Err(unusable!("empty")),
            Some(text) => Ok(Self::Text(text)),
            None => Ok(Self::Binary(bytes)),
        }
    }

    /// Text is taken for hex, or else for base64.
    pub fn decode(self) -> Result<Cow<'a, [u8]>, Unusable> {
        match self {
            Self::Binary(bytes) => Ok(bytes.into()),
            Self::Text(text) => from_hex_or_base64(&text).map(Cow::from),
        }
    }

    /// The text, if it begins as a JSON object does.
    pub fn json(self) -> Option<String> {
        match self {
            Self::Text(text) if text.starts_with('{') => Some(text),
            _ => None,
        }
    }
}

pub(crate) fn from_hex_or_base64(text: &str) -> Result<Vec<u8>, Unusable> {
    (from_hex(text).or_else(|_| from_base64(text)))
        .map_err(|_| unusable!("text, but neither hex nor base64"))
}

/// Allows capitals, a leading `0x`, colons and white space.
pub fn from_hex(text: &str) -> Result<Vec<u8>, Unusable> {
    let digits = text.replace(|c: char| c == ':' || c.is_whitespace(), "");
    let digits = digits.to_ascii_lowercase();
    hex::decode(digits.strip_prefix("0x").unwrap_or(&digits))
        .map_err(|error| unusable!("not hex: {}", error.to_string().to_lowercase()))
}

/// Allows either alphabet, white space and missing padding.
pub(crate) fn from_base64(text: &str) -> Result<Vec<u8>, base64::DecodeError> {
    let letters = text.replace(char::is_whitespace, "");
    let config =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    GeneralPurpose::new(&alphabet::STANDARD, config)
        .decode(&letters)
        .or_else(|_| GeneralPurpose::new(&alphabet::URL_SAFE, config).decode(&letters))
}

/// UTF-8, or UTF-16 after a byte order mark, as PowerShell writes it.
fn text(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).ok()?.into(),
    };
    let printable = text.chars().all(|c| c.is_whitespace() || !c.is_control());
    printable.then(|| text.replace('\u{feff}', "").trim().into())
}
