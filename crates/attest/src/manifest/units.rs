//! Names, sizes and counts, which a manifest and the command line spell alike.

use abi::settings::{ExitBudget, OnAlarm, Preset, Rerandomize};

pub const PRESETS: [(&str, Preset); 5] = [
    ("none", Preset::None),
    ("pin", Preset::Pin),
    ("blur", Preset::Blur),
    ("shuffle", Preset::Shuffle),
    ("full", Preset::Full),
];
pub const MOVES: [(&str, Rerandomize); 2] = [
    ("permute", Rerandomize::Permute),
    ("evict", Rerandomize::Evict),
];
pub const RESPONSES: [(&str, OnAlarm); 2] = [("report", OnAlarm::Report), ("stop", OnAlarm::Stop)];

/// Bytes. `32M` is binary, as in `ulimit` and `dd`; `32MB` is decimal.
pub fn size(text: &str) -> Result<u64, String> {
    let decimal = text.trim_end().ends_with(['B', 'b']);
    let units = if decimal {
        parse_size::Config::new().with_decimal()
    } else {
        parse_size::Config::new().with_binary()
    };
    parse(units, &text.trim().replace(char::is_whitespace, " "))
        .ok_or_else(|| "expected a size such as 4096, 32M or \"32 MiB\"".into())
}

/// A number, which may be written `100_000`, `100k`, `2M` or `2e6`.
pub fn count(text: &str) -> Result<u64, String> {
    let plain = parse_size::Config::new()
        .with_decimal()
        .with_byte_suffix(parse_size::ByteSuffix::Deny);
    parse(plain, text.trim()).ok_or_else(|| "expected a number such as 100000, 100k or 2M".into())
}

pub fn budget(text: &str) -> Result<ExitBudget, String> {
    let (every, burst) = text
        .split_once(',')
        .ok_or("expected two numbers such as 100k,64")?;
    Ok(ExitBudget {
        every: count(every)?,
        burst: count(burst)?,
    })
}

/// `parse_size` rounds off the digits that do not fit in 64 bits, and wraps to zero if that rounds
/// `u64::MAX` up. So those digits are refused first, wherever the point stands among them.
fn parse(units: parse_size::Config, text: &str) -> Option<u64> {
    let mantissa = text.split(['e', 'E']).next()?;
    let digits: String = mantissa.matches(char::is_numeric).collect();
    let wraps = digits
        .trim_start_matches('0')
        .strip_prefix(&u64::MAX.to_string())
        .is_some_and(|rest| rest >= "5");
    if wraps {
        return None;
    }
    units.parse_size(text).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_beyond_64_bits_is_never_read_as_zero() {
        for parse in [size, count] {
            assert_eq!(parse("18446744073709551615"), Ok(u64::MAX));
            assert_eq!(parse("18446744073709551615.4"), Ok(u64::MAX));
            assert_eq!(parse("18446744073709551615e-9"), Ok(18_446_744_074));
            for text in [
                "18446744073709551616",
                "184467440737095516159",
                "18446744073709551615.5",
                "00 18_446_744_073_709_551_615_500",
                "0.184467440737095516159G",
            ] {
                assert!(parse(text).is_err(), "{text}");
            }
        }
    }
}
