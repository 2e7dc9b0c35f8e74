//! The result of one check.

use std::fmt::Display;

use serde::Serialize;

/// Fields may be added here, and never changed or removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Finding {
    pub level: Level,
    /// What was checked: `CRDs`, `NodePool/gpu`.
    pub subject: String,
    pub message: String,
    /// Present unless all is well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Ok,
    /// It may be meant, or could not be checked.
    Warning,
    /// Something will not work until it is mended.
    Fault,
}

impl Finding {
    pub(super) fn ok(subject: impl Display, message: impl Display) -> Self {
        Self { level: Level::Ok, subject: subject.to_string(), message: message.to_string(), fix: None }
    }

    pub(super) fn warning(subject: impl Display, message: impl Display, fix: impl Display) -> Self {
        Self { level: Level::Warning, fix: Some(fix.to_string()), ..Self::ok(subject, message) }
    }

    pub(super) fn fault(subject: impl Display, message: impl Display, fix: impl Display) -> Self {
        Self { level: Level::Fault, ..Self::warning(subject, message, fix) }
    }
}
