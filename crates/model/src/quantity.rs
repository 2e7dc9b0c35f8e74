//! Kubernetes quantities, held exactly.

use std::{fmt, str::FromStr};

const NANO: i128 = 1_000_000_000;
/// The API server caps magnitudes here.
const LARGEST: i128 = i64::MAX as i128 * NANO;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Leaves room in an `i128` for the largest binary suffix.
const SIGNIFICANT_DIGITS: usize = 20;

/// An amount such as `500m` or `16Gi`, in billionths. Finer amounts round away from zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity; write a number with an optional suffix, such as 500m, 2G or 2Gi")]
pub struct NotAQuantity(String);

impl Quantity {
    pub const ZERO: Self = Self(0);

    pub fn from_nanos(nanos: i128) -> Self {
        Self(nanos.clamp(-LARGEST, LARGEST))
    }

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis as i128 * 1_000_000)
    }

    pub const fn from_units(units: i64) -> Self {
        Self(units as i128 * NANO)
    }

    pub fn from_mebibytes(mebibytes: i64) -> Self {
        Self::from_units(mebibytes.saturating_mul(1 << 20))
    }

    pub const fn nanos(self) -> i128 {
        self.0
    }

    /// Thousandths, rounded up.
    pub fn millis(self) -> i64 {
        self.rounded_up_to(1_000_000)
    }

    /// Whole units, rounded up.
    pub fn units(self) -> i64 {
        self.rounded_up_to(NANO)
    }

    pub const fn is_integer(self) -> bool {
        self.0 % NANO == 0
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / NANO as f64
    }

    fn rounded_up_to(self, step: i128) -> i64 {
        let steps = self.0.div_euclid(step) + i128::from(self.0 % step != 0);
        steps.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

impl std::ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_nanos(self.0 + other.0)
    }
}

impl std::ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::from_nanos(self.0 - other.0)
    }
}

impl FromStr for Quantity {
    type Err = NotAQuantity;

    fn from_str(text: &str) -> Result<Self, NotAQuantity> {
        parse(text).ok_or_else(|| NotAQuantity(text.chars().take(64).collect()))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let (twos, tens) = scale(suffix)?;

    let digits = || whole.bytes().chain(fraction.bytes()).map(|digit| u128::from(digit - b'0')).skip_while(|&d| d == 0);
    let leading = digits().take(SIGNIFICANT_DIGITS).fold(0, |sum, digit| sum * 10 + digit);
    let mantissa = (leading + u128::from(digits().skip(SIGNIFICANT_DIGITS).any(|digit| digit != 0))) << twos;
    let dropped = digits().count().saturating_sub(SIGNIFICANT_DIGITS);
    let exponent = tens + 9 + dropped as i64 - fraction.len() as i64;

    let power = u32::try_from(exponent.unsigned_abs()).ok().and_then(|power| 10_u128.checked_pow(power));
    let power = power.unwrap_or(u128::MAX);
    let nanos = if exponent >= 0 { mantissa.saturating_mul(power) } else { mantissa.div_ceil(power) };
    Some(Quantity::from_nanos(sign * i128::try_from(nanos).unwrap_or(LARGEST)))
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(usize, i64)> {
    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((10 * (index + 1), 0));
    }
    if let Some(index) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((0, 3 * index as i64 - 9));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((0, exponent.into()))
}

/// The shortest exact spelling.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.pad("0");
        }
        let decimal = DECIMAL_SUFFIXES.iter().zip(0..).map(|(suffix, power)| (1000_i128.pow(power), suffix));
        let binary = BINARY_SUFFIXES.iter().zip(1..).map(|(suffix, power)| (NANO * 1024_i128.pow(power), suffix));
        let (unit, suffix) = decimal.chain(binary).filter(|(unit, _)| self.0 % unit == 0).max().unwrap_or((1, &"n"));
        f.pad(&format!("{}{suffix}", self.0 / unit))
    }
}

impl serde::Serialize for Quantity {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Quantity {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_notation_is_read_exactly() {
        for (text, nanos) in [
            ("0", 0),
            ("1", NANO),
            ("+.5", NANO / 2),
            ("2.", 2 * NANO),
            ("-250m", -NANO / 4),
            ("1.5Gi", 3 * (1 << 29) * NANO),
            ("2G", 2_000_000_000 * NANO),
            ("12e3", 12_000 * NANO),
            ("1E-3", 1_000_000),
            ("1E", 1_000_000_000_000_000_000 * NANO),
            ("0.0000000001", 1),
            ("1.000000000000000000000000000001", NANO + 1),
            ("9e999", LARGEST),
            ("0e999", 0),
            ("99999999999999999999999999Ei", LARGEST),
        ] {
            assert_eq!(text.parse(), Ok(Quantity(nanos)), "{text}");
        }
    }

    #[test]
    fn what_the_api_server_refuses_is_refused() {
        for text in ["", "2GB", "200K", "1 Gi", "1.2.3", "1e", "1e1.5", "--1", "1gi", "１"] {
            assert_eq!(text.parse::<Quantity>(), Err(NotAQuantity(text.to_owned())));
        }
    }

    #[test]
    fn the_shortest_spelling_is_shown() {
        for (text, shown) in [("1024Mi", "1Gi"), ("23034Mi", "23034Mi"), ("0.1", "100m"), ("2000", "2k"), ("7", "7")] {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), shown);
        }
    }

    proptest! {
        #[test]
        fn whatever_parses_survives_display(text in "[-+]?[0-9]{0,9}\\.?[0-9]{0,9}([numkMG]|[KM]i|[eE]-?[0-9]{1,12})?") {
            if let Ok(quantity) = text.parse::<Quantity>() {
                prop_assert!((quantity.to_string().parse::<Quantity>()? - quantity).0.abs() <= quantity.0.abs() >> 60);
            }
        }

        #[test]
        fn near_misses_parse_or_fail_without_a_panic(text in "[-+.0-9eEiKMGé ]{0,60}") {
            prop_assert!(text.parse::<Quantity>().is_err() || text.contains(|c: char| c.is_ascii_digit()));
        }
    }
}
