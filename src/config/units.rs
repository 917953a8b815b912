//! Sizes and durations as people write them: `128MiB`, `5s`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use toml::Value;

const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize, Serialize)]
#[serde(try_from = "Value", into = "String")]
pub(crate) struct Size(pub(crate) u64);

/// A length of time.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize, Serialize)]
#[serde(try_from = "Value", into = "String")]
pub(super) struct TimeSpan(pub(super) Duration);

impl FromStr for Size {
    type Err = Error;

    /// `128m` and `128MB` are powers of two to Hadoop and powers of ten to others, so both are
    /// refused.
    fn from_str(text: &str) -> Result<Size> {
        let number = text.trim().trim_end_matches(char::is_alphabetic);
        let unit = text.trim()[number.len()..].to_ascii_lowercase();
        let malformed = || anyhow!("{text:?} is not a size such as \"128MiB\"");
        for exact in &UNITS[1..] {
            let prefix = exact[..1].to_ascii_lowercase();
            if unit == prefix || unit == prefix + "b" {
                let meant = format!("{}{exact}", number.trim());
                bail!("{text:?} could count in 1,000s or in 1,024s; write {meant:?}, or bytes");
            }
        }
        if unit.is_empty() {
            return number.parse().map(Size).map_err(|_| malformed());
        }
        ensure!(UNITS.iter().any(|known| known.eq_ignore_ascii_case(&unit)), malformed());
        let bytes = text.trim().parse::<bytesize::ByteSize>().map_err(|_| malformed())?.0;
        ensure!(i64::try_from(bytes).is_ok(), "{text:?} is too large");
        Ok(Size(bytes))
    }
}

impl TryFrom<Value> for Size {
    type Error = Error;

    fn try_from(value: Value) -> Result<Size> {
        match value {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
    }
}

/// Writes the exact size, in the largest unit that divides it, so that it parses back unchanged.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let zeros = if self.0 == 0 { 0 } else { self.0.trailing_zeros() as usize };
        let power = (zeros / 10).min(UNITS.len() - 1);
        write!(f, "{}{}", self.0 >> (10 * power), UNITS[power])
    }
}

impl From<Size> for String {
    fn from(size: Size) -> String {
        size.to_string()
    }
}

impl TryFrom<Value> for TimeSpan {
    type Error = Error;

    fn try_from(value: Value) -> Result<TimeSpan> {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        humantime::parse_duration(text.trim()).map(TimeSpan).map_err(|_| {
            anyhow!("{text:?} is not a duration with a unit, such as \"500ms\", \"5s\" or \"10m\"")
        })
    }
}

impl fmt::Display for TimeSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl From<TimeSpan> for String {
    fn from(span: TimeSpan) -> String {
        span.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_exactly_and_written_back_the_same() {
        for (text, bytes) in [
            ("0", 0),
            ("1536", 1536),
            ("512B", 512),
            (" 128 mib ", 128 << 20),
            ("1.5GiB", 3 << 29),
            ("2048PiB", 1 << 61),
        ] {
            let size: Size = text.parse().unwrap();
            assert_eq!(size.0, bytes, "{text}");
            assert_eq!(size.to_string().parse::<Size>().unwrap(), size);
        }
    }

    #[test]
    fn an_ambiguous_size_is_refused_with_the_exact_spelling() {
        for text in ["128m", "128M", "128MB", "128 Mb"] {
            let message = text.parse::<Size>().unwrap_err().to_string();
            assert!(message.contains("\"128MiB\""), "{message}");
        }
        for text in ["", "MiB", "-1", "-1MiB", "1.5", "1,024KiB", "1 024KiB", "9999999PiB", "1é"] {
            assert!(text.parse::<Size>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_duration_needs_its_unit() {
        assert_eq!(TimeSpan::try_from(Value::from("1m 30s")).unwrap().0.as_secs(), 90);
        assert!(TimeSpan::try_from(Value::from(5)).is_err());
        assert!(TimeSpan::try_from(Value::from("5")).is_err());
    }
}
