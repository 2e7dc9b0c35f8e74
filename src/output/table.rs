//! Aligned columns.

use std::io::{self, Write};

use super::{FAINT, printable};

#[derive(Clone, Copy)]
pub(crate) enum Column {
    Left(&'static str),
    Right(&'static str),
}

impl Column {
    fn title(self) -> &'static str {
        let (Self::Left(title) | Self::Right(title)) = self;
        title
    }
}

/// Writes a header and the rows. A column in which no row has anything is left out.
pub(crate) fn write<const N: usize>(
    out: &mut dyn Write,
    indent: usize,
    columns: [Column; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [Option<usize>; N] = std::array::from_fn(|index| {
        let widest = rows.iter().map(|row| row[index].chars().count()).max().filter(|widest| *widest > 0)?;
        Some(widest.max(columns[index].title().len()))
    });
    let line = |cells: [&str; N]| {
        let shown = cells.into_iter().zip(columns).zip(widths).filter_map(|((cell, column), width)| {
            let (cell, width) = (if cell.is_empty() { "-" } else { cell }, width?);
            Some(match column {
                Column::Left(_) => format!("{cell:<width$}"),
                Column::Right(_) => format!("{cell:>width$}"),
            })
        });
        format!("{:indent$}{}", "", shown.collect::<Vec<_>>().join("  ").trim_end())
    };
    writeln!(out, "{FAINT}{}{FAINT:#}", line(columns.map(Column::title)))?;
    rows.iter().try_for_each(|row| writeln!(out, "{}", line(row.each_ref().map(String::as_str))))
}
