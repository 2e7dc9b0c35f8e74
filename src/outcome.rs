//! How a command ends: the exit codes.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use crate::output::{BAD, printable};

/// A command that did its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Fine,
    /// Pods were left unplaced, or a fault was found.
    NeedsAttention,
}

/// A request that cannot be met as it was put, however often it is tried.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct BadUsage(String);

pub(crate) fn bad_usage(message: impl Display) -> anyhow::Error {
    BadUsage(message.to_string()).into()
}

pub(crate) fn exit_code(outcome: anyhow::Result<Verdict>) -> ExitCode {
    ExitCode::from(match outcome {
        Ok(Verdict::Fine) => 0,
        Ok(Verdict::NeedsAttention) => 3,
        Err(error) => {
            // With standard error closed too, the exit code is all that is left to say it.
            let _ = writeln!(anstream::stderr(), "{BAD}error:{BAD:#} {}", printable(&format!("{error:#}")));
            if error.is::<BadUsage>() || error.is::<tenon_manifest::Error>() { 2 } else { 1 }
        }
    })
}
