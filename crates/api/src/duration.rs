//! Durations that are written back as their author spelled them, so that GitOps tools see no difference.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Go's longest duration, some 292 years. Longer ones are cut to it, so adding one to today cannot overflow.
const LONGEST: Duration = Duration::from_nanos(i64::MAX as u64);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration such as 30s, 10m or 1h30m")]
pub struct InvalidDuration(String);

/// Reads a duration in Go's syntax (`250ms`, `1.5h`, `1h30m`), which flags and annotations use. None is negative.
pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    let invalid = || InvalidDuration(text.to_owned());
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut total = Duration::ZERO;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(invalid)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let seconds_per_unit = match unit {
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return Err(invalid()),
        };
        let seconds = number.parse::<f64>().map_err(|_| invalid())? * seconds_per_unit;
        total = total.saturating_add(Duration::try_from_secs_f64(seconds).unwrap_or(LONGEST)).min(LONGEST);
        if tail.is_empty() {
            return Ok(total);
        }
        rest = tail;
    }
}

/// Spells a duration for a message: `1h30m`, `45s`, and `250ms` only below one second.
pub fn spell(duration: Duration) -> String {
    let seconds = duration.as_secs();
    if seconds == 0 {
        return if duration.is_zero() { "0s".to_owned() } else { format!("{}ms", duration.as_millis()) };
    }
    let parts = [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect()
}

/// Whole hours, minutes and seconds, such as `1h30m`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SpelledDuration {
    text: String,
    value: Duration,
}

impl SpelledDuration {
    pub fn get(&self) -> Duration {
        self.value
    }
}

impl From<Duration> for SpelledDuration {
    fn from(duration: Duration) -> Self {
        let value = Duration::from_secs(duration.min(LONGEST).as_secs());
        Self { text: spell(value), value }
    }
}

impl FromStr for SpelledDuration {
    type Err = InvalidDuration;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_group = |group: &str| {
            let digits = group.strip_suffix(['h', 'm', 's']);
            digits.is_some_and(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
        };
        if !text.split_inclusive(['h', 'm', 's']).all(is_group) {
            return Err(InvalidDuration(text.to_owned()));
        }
        Ok(Self { text: text.to_owned(), value: parse(text)? })
    }
}

impl TryFrom<String> for SpelledDuration {
    type Error = InvalidDuration;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<SpelledDuration> for String {
    fn from(duration: SpelledDuration) -> Self {
        duration.text
    }
}

impl fmt::Display for SpelledDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl JsonSchema for SpelledDuration {
    fn schema_name() -> Cow<'static, str> {
        "SpelledDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^([0-9]+[smh])+$"})
    }
}

/// A [`SpelledDuration`], or the word `Never`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum DurationOrNever {
    After(SpelledDuration),
    Never,
}

impl DurationOrNever {
    pub fn after(duration: Duration) -> Self {
        Self::After(duration.into())
    }

    /// `None` for `Never`.
    pub fn get(&self) -> Option<Duration> {
        match self {
            Self::After(duration) => Some(duration.get()),
            Self::Never => None,
        }
    }
}

impl TryFrom<String> for DurationOrNever {
    type Error = InvalidDuration;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text == "Never" { Ok(Self::Never) } else { text.parse().map(Self::After) }
    }
}

impl From<DurationOrNever> for String {
    fn from(duration: DurationOrNever) -> Self {
        match duration {
            DurationOrNever::After(duration) => duration.text,
            DurationOrNever::Never => "Never".to_owned(),
        }
    }
}

impl JsonSchema for DurationOrNever {
    fn schema_name() -> Cow<'static, str> {
        "DurationOrNever".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^(Never|([0-9]+[smh])+)$"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_syntax_is_read_and_the_rest_refused() {
        for (text, millis) in [("0", 0), ("250ms", 250), ("1.5s", 1500), ("1h30m", 5_400_000), ("+2m0s", 120_000)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "5", "s", "-1s", "1d", "1h 30m", "1..2s", "1s5"] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert_eq!(parse(&format!("{}h", "9".repeat(400))), Ok(LONGEST));
    }

    #[test]
    fn a_field_is_written_back_as_it_was_spelled() {
        for text in ["\"720h\"", "\"90m0s\"", "\"Never\""] {
            let duration: DurationOrNever = serde_json::from_str(text).unwrap();
            assert_eq!(serde_json::to_string(&duration).unwrap(), text);
        }
        for text in ["", "0", "500ms", "1.5h", "Never"] {
            assert!(text.parse::<SpelledDuration>().is_err(), "{text}");
        }
    }
}
