//! What an unquoted word means. `kubectl` reads YAML 1.1, so `0644` is octal and `1_000` a number.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Scalar<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
}

impl<'a> Scalar<'a> {
    pub(super) fn of_plain(word: &'a str) -> Self {
        match word {
            "true" | "True" | "TRUE" => Self::Bool(true),
            "false" | "False" | "FALSE" => Self::Bool(false),
            _ if is_null(word) => Self::Null,
            _ => number(word).unwrap_or(Self::Text(word)),
        }
    }

    /// The value where a whole number is wanted: `3.0` and `1e3` reach the API server as integers.
    pub(crate) fn as_int(self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(value),
            Self::Float(value) if value.fract() == 0.0 && value.abs() < 2f64.powi(53) => Some(value as i64),
            _ => None,
        }
    }
}

impl super::Node<'_> {
    /// The value where a quantity is wanted, which may be a bare number.
    pub(crate) fn quantity_text(&self) -> Option<String> {
        match self.scalar()? {
            Scalar::Null => Some("0".to_owned()),
            Scalar::Int(number) => Some(number.to_string()),
            // The spelling is exact where a float is not.
            Scalar::Float(_) => Some(self.spelling()?.replace('_', "")),
            Scalar::Text(text) => Some(text.trim().to_owned()),
            Scalar::Bool(_) => None,
        }
    }

    /// The value where a boolean is wanted. Anywhere else, words such as `no` and `on` stay text.
    pub(crate) fn as_bool(&self) -> Option<bool> {
        let super::Value::Plain(word) = &self.value else { return None };
        match word.as_ref() {
            "true" | "True" | "TRUE" | "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
            "false" | "False" | "FALSE" | "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
            _ => None,
        }
    }
}

pub(super) fn is_null(word: &str) -> bool {
    matches!(word, "" | "~" | "null" | "Null" | "NULL")
}

fn number(word: &str) -> Option<Scalar<'static>> {
    if !word.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '+' | '-' | '.')) {
        return None;
    }
    let word = word.replace('_', "");
    let float = || word.parse().ok().filter(|value: &f64| value.is_finite()).map(Scalar::Float);
    integer(&word).map(Scalar::Int).or_else(float)
}

fn integer(word: &str) -> Option<i64> {
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    let (radix, digits) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, unsigned.strip_prefix(prefix).filter(|rest| !rest.is_empty())?)))
        .unwrap_or((10, unsigned));
    if digits.starts_with(['+', '-']) {
        return None;
    }
    let magnitude = i64::from_str_radix(digits, radix).ok()?;
    Some(if word.starts_with('-') { -magnitude } else { magnitude })
}

#[cfg(test)]
mod tests {
    use super::Scalar::{self, Bool, Float, Int, Null, Text};

    #[test]
    fn words_mean_what_they_mean_to_kubectl() {
        for (word, expected) in [
            ("~", Null),
            ("True", Bool(true)),
            ("0", Int(0)),
            ("-12", Int(-12)),
            ("0644", Int(420)),
            ("0x1F", Int(31)),
            ("1_000", Int(1000)),
            ("089", Float(89.0)),
            (".5", Float(0.5)),
            ("1e3", Float(1000.0)),
            ("0-5", Text("0-5")),
            ("-inf", Text("-inf")),
            ("1.2.3", Text("1.2.3")),
            ("500m", Text("500m")),
        ] {
            assert_eq!(Scalar::of_plain(word), expected, "{word}");
        }
    }
}
