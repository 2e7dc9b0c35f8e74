//! What the commands print, and how: formats for programs, and tables and prose for people.

pub(crate) mod table;
pub(crate) mod words;

use std::io::{self, BufWriter, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Context;
use serde::Serialize;

pub(crate) const HEADING: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();

pub(crate) const FORMAT_HELP: &str = "How to print the result";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Json,
    Yaml,
}

/// A command's result, for programs by its `Serialize` and for people by [`Report::write_text`].
pub(crate) trait Report: Serialize {
    /// Styles may be used freely: they are taken out again unless a terminal shows them.
    fn write_text(&self, out: &mut dyn Write) -> io::Result<()>;
}

pub(crate) fn print(format: Format, report: &impl Report) -> anyhow::Result<()> {
    match format {
        Format::Table => {
            let mut text = Vec::new();
            report.write_text(&mut text)?;
            finish(anstream::stdout().write_all(&text))
        }
        Format::Json => print_raw(|out| {
            serde_json::to_writer_pretty(&mut *out, report)?;
            writeln!(out)
        }),
        Format::Yaml => {
            let text = serde_saphyr::to_string(report)?;
            print_raw(|out| out.write_all(text.as_bytes()))
        }
    }
}

pub(crate) fn print_raw(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    finish(write(&mut out).and_then(|()| out.flush()))
}

/// A reader that leaves early, as `head` does, is no failure.
fn finish(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write the output"),
    }
}

/// Text from a file or a cluster, made safe to show: it cannot move the cursor or start a line.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Writes `text` indented, and wrapped where a terminal shows it. In a pipe it stays on one line, for `grep`.
pub(crate) fn paragraph(out: &mut dyn Write, indent: usize, text: &str) -> io::Result<()> {
    const WIDEST: usize = 120;
    let terminal = terminal_size::terminal_size_of(io::stdout());
    let width = terminal.map_or(usize::MAX, |(width, _)| usize::from(width.0).min(WIDEST).saturating_sub(indent));
    words::wrap(&printable(text), width).iter().try_for_each(|line| writeln!(out, "{:indent$}{line}", ""))
}
