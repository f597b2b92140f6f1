//! Plain-text tables.

use unicode_width::UnicodeWidthStr;

use crate::model::text::shorten;

const WIDEST_CELL: usize = 48;

/// Lines up rows under their titles. A title that starts with `<` has its column aligned left.
/// A column with nothing in it is left out.
pub fn table(titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header = titles.iter().map(|title| title.trim_start_matches('<').to_owned()).collect();
    let rows: Vec<Vec<_>> = [header]
        .into_iter()
        .chain(rows)
        .map(|row: Vec<_>| row.iter().map(|cell| shorten(cell, WIDEST_CELL)).collect())
        .collect();
    let widths: Vec<_> =
        (0..titles.len()).map(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0)).collect();
    let is_empty = |column: usize| rows.len() > 1 && rows[1..].iter().all(|row| row[column].is_empty());
    let shown: Vec<_> = (0..titles.len()).filter(|&column| !is_empty(column)).collect();
    let line = |row: &Vec<String>| {
        let cells = shown.iter().map(|&column| ((&row[column], titles[column]), widths[column])).map(
            |((cell, title), width)| {
                let padding = " ".repeat(width - cell.width());
                if title.starts_with('<') { format!("  {cell}{padding}") } else { format!("  {padding}{cell}") }
            },
        );
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
