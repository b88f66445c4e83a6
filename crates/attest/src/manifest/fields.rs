//! Typed values out of TOML, with errors that name their line.

use std::ops::Range;

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{Digest, Invalid, MAX_SIZE};

pub type Result<T> = std::result::Result<T, Invalid>;

/// A value, and the key that it stands under.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    text: &'a str,
    pub key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

/// A table whose keys are all known.
pub struct Table<'a>(Vec<Field<'a>>);

pub fn decode(bytes: &[u8]) -> Result<String> {
    if bytes.len() > MAX_SIZE {
        return Err(Invalid::new("it can be at most 16 MiB"));
    }
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(Invalid::new("it is UTF-16; save it as UTF-8"));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let good = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
        at(&good, Some(good.len()..good.len()), "it is not UTF-8")
    })?;
    // A string of several lines must measure the same whichever system saved the file.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

pub fn document(text: &str) -> Result<Spanned<DeValue<'_>>> {
    let table = DeTable::parse(text).map_err(|error| at(text, error.span(), error.message()))?;
    Ok(Spanned::new(
        table.span(),
        DeValue::Table(table.into_inner()),
    ))
}

fn at(text: &str, span: Option<Range<usize>>, why: impl ToString) -> Invalid {
    let line = |span: Range<usize>| {
        let before = text.bytes().take(span.start);
        1 + before.filter(|&byte| byte == b'\n').count()
    };
    Invalid {
        line: span.map(line),
        ..Invalid::new(why)
    }
}

/// The end of a sentence about a `name` that is none of `known`.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const FEW: usize = 16;
    let known = Vec::from_iter(known);
    let name: String = name.to_lowercase().chars().take(64).collect();
    let likeness = |other: &&str| strsim::jaro_winkler(&name, other);
    let best = known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match best {
        Some(best) if likeness(best) > 0.75 => format!("; did you mean `{best}`?"),
        _ if known.len() <= FEW => format!("; expected one of: {}", known.join(", ")),
        _ => String::new(),
    }
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.0.iter().find(|field| field.key == key).copied()
    }

    /// Leaves `place` as it is if the key is absent.
    pub fn set<T>(
        &self,
        key: &str,
        place: &mut T,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<()> {
        if let Some(field) = self.get(key) {
            *place = read(field)?;
        }
        Ok(())
    }
}

impl<'a> Field<'a> {
    pub fn root(text: &'a str, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self {
            text,
            key: "",
            value,
        }
    }

    pub fn invalid(&self, why: impl std::fmt::Display) -> Invalid {
        let why = format!("`{:.200}`: {why}", self.key.escape_debug());
        at(self.text, Some(self.value.span()), why)
    }

    fn expected(&self, what: &str) -> Invalid {
        let found = self.value.get_ref().type_str();
        self.invalid(format_args!("expected {what}, found {found}"))
    }

    /// A table with keys of the owner's choice.
    pub fn entries(self) -> Result<Vec<Self>> {
        let table = self.value.get_ref().as_table();
        let table = table.ok_or_else(|| self.expected("a table"))?;
        let mut entries = Vec::from_iter(table.iter().map(|(key, value)| Self {
            key: key.get_ref(),
            value,
            ..self
        }));
        entries.sort_by_key(|entry| entry.value.span().start);
        Ok(entries)
    }

    pub fn table(self, keys: &[&str]) -> Result<Table<'a>> {
        let entries = self.entries()?;
        let Some(unknown) = entries.iter().find(|entry| !keys.contains(&entry.key)) else {
            return Ok(Table(entries));
        };
        let place = match self.key {
            "" => String::new(),
            table => format!(" in `{:.200}`", table.escape_debug()),
        };
        let why = format!(
            "unknown key `{:.200}`{place}{}",
            unknown.key.escape_debug(),
            suggestion(unknown.key, keys.iter().copied())
        );
        Err(at(self.text, Some(unknown.value.span()), why))
    }

    pub fn list<T, C: FromIterator<T>>(self, read: impl Fn(Self) -> Result<T>) -> Result<C> {
        let items = self.value.get_ref().as_array();
        let items = items.ok_or_else(|| self.expected("a list in [ ]"))?;
        items
            .iter()
            .map(|value| read(Self { value, ..self }))
            .collect()
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn flag(self) -> Result<bool> {
        let flag = self.value.get_ref().as_bool();
        flag.ok_or_else(|| self.expected("true or false"))
    }

    pub fn string(self) -> Result<String> {
        match self.value.get_ref().as_str() {
            Some(text) if text.contains('\0') => Err(self.invalid("it cannot hold a NUL")),
            Some(text) => Ok(text.into()),
            None => Err(self.expected("a string in quotes")),
        }
    }

    pub fn digest(self) -> Result<Digest> {
        self.digits(self.string()?.trim())
    }

    /// As Docker or Podman prints it.
    pub fn container_id(self) -> Result<Digest> {
        self.digits(self.string()?.trim().trim_start_matches("sha256:"))
    }

    fn digits(self, text: &str) -> Result<Digest> {
        let mut digest = Digest::default();
        hex::decode_to_slice(text, &mut digest.0)
            .map_err(|_| self.invalid("expected 64 hexadecimal digits"))?;
        Ok(digest)
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        let name = self.string()?;
        let chosen = choices.iter().find(|(own, _)| *own == name);
        chosen.map(|&(_, value)| value).ok_or_else(|| {
            let hint = suggestion(&name, choices.iter().map(|(own, _)| *own));
            self.invalid(format_args!("unknown value {name:?}{hint}"))
        })
    }

    /// An integer, or a string that `spelled` reads.
    pub fn number<T: TryFrom<u64>>(
        self,
        spelled: fn(&str) -> std::result::Result<u64, String>,
    ) -> Result<T> {
        let number = match self.value.get_ref() {
            DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix()).ok(),
            DeValue::String(text) => Some(spelled(text).map_err(|why| self.invalid(why))?),
            _ => return Err(self.expected("a whole number")),
        };
        number
            .and_then(|number| T::try_from(number).ok())
            .ok_or_else(|| self.invalid("the number is out of range"))
    }

    pub fn real(self) -> Result<f64> {
        let real: f64 = match self.value.get_ref() {
            DeValue::Float(real) => real.as_str().parse().map_err(|why| self.invalid(why))?,
            DeValue::Integer(_) => self.number::<u64>(super::units::count)? as f64,
            _ => return Err(self.expected("a number")),
        };
        // The sum gives zero one form.
        Ok(real + 0.0)
    }
}
