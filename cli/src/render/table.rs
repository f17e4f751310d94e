//! Aligned columns.

use mpi_check_model::text::printable;

use super::page;

/// Callers may indent a table by this much.
const MARGIN: usize = 2;

/// On a terminal the last column is folded to fit.
pub fn lines(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let headings = headings.iter().map(|&heading| heading.to_owned()).collect();
    let shown = |row: Vec<String>| row.iter().map(|cell| printable(cell).into_owned()).collect::<Vec<_>>();
    let rows: Vec<Vec<String>> = std::iter::once(headings).chain(rows).map(shown).collect();
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let last = widths.len().saturating_sub(1);
    let start: usize = widths[..last].iter().map(|width| width + 2).sum();
    let room = page::width().map_or(usize::MAX, |width| width.saturating_sub(start + MARGIN));
    let lines = |row: &Vec<String>| {
        let mut head: String =
            row.iter().zip(&widths[..last]).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
        let parts = page::fold(row.get(last).map_or("", String::as_str), room).into_iter();
        parts
            .map(|part| format!("{:start$}{part}", std::mem::take(&mut head)).trim_end().to_owned())
            .collect::<Vec<_>>()
    };
    rows.iter().flat_map(lines).collect()
}
