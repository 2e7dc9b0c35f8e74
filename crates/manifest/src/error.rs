//! What is wrong with the input, and where.

use std::fmt;
use std::sync::Arc;

use tenon_model::{Invalid, ObjectRef};

/// Input that cannot be read, or that the API server would refuse.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    /// The file's path as the user gave it.
    pub file: String,
    /// Counted from 1. Absent when the whole file is at fault.
    pub line: Option<u32>,
    /// `Kind/name`, once that much could be read.
    pub object: Option<String>,
    /// The field, if there is one, and what is wrong with it.
    pub cause: String,
}

impl Error {
    pub(crate) fn in_file(file: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self { file: file.to_string(), line: None, object: None, cause: cause.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if let Some(object) = &self.object {
            write!(f, ": {object}")?;
        }
        write!(f, ": {}", self.cause)
    }
}

impl std::error::Error for Error {}

/// Something in the input that was read, but is unlikely to be what its author meant.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    pub object: ObjectRef,
    pub reason: &'static str,
    pub message: String,
}

/// Where an object was read.
#[derive(Debug, Clone)]
pub(crate) struct Origin {
    pub file: Arc<str>,
    pub line: u32,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// An [`Error`] on its way up, before its file and object are known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Fault {
    line: Option<u32>,
    cause: String,
}

impl Fault {
    pub(crate) fn at(line: u32, cause: impl fmt::Display) -> Self {
        Self { line: Some(line), cause: cause.to_string() }
    }

    pub(crate) fn in_field(line: u32, field: impl fmt::Display, cause: impl fmt::Display) -> Self {
        match field.to_string().as_str() {
            "" => Self::at(line, cause),
            field => Self::at(line, format_args!("{field}: {cause}")),
        }
    }

    /// The innermost place wins: a fault that has one already keeps it.
    pub(crate) fn or_in_field(self, line: u32, field: impl fmt::Display) -> Self {
        if self.line.is_some() { self } else { Self::in_field(line, field, self.cause) }
    }

    pub(crate) fn with_note(self, note: impl fmt::Display) -> Self {
        Self { cause: format!("{} ({note})", self.cause), ..self }
    }

    pub(crate) fn into_invalid(self) -> Invalid {
        match self.cause.split_once(": ") {
            Some((field, cause)) => Invalid::new(field, cause),
            None => Invalid::new("spec", self.cause),
        }
    }

    pub(crate) fn into_error(self, file: &str, object: Option<String>) -> Error {
        Error { file: file.to_owned(), line: self.line, object, cause: self.cause }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Fault {}

impl serde::de::Error for Fault {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self { line: None, cause: cause.to_string() }
    }
}

/// The name among `known` that `written` is most likely a slip for.
pub fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_NAME: usize = 100;
    if written.len() > LONGEST_NAME {
        return None;
    }
    let written = written.to_lowercase();
    let allowed = (written.len() / 3).clamp(1, 4);
    known
        .into_iter()
        .map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, name)| name)
}

/// A user's text for a message: quoted, on one line, and cut short.
pub(crate) fn quoted(text: &str) -> String {
    const SHOWN: usize = 80;
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
