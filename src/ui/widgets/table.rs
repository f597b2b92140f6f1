//! A table whose least important columns give way as it narrows.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Modifier, Style};

use super::{put, put_right};
use crate::ui::theme::Theme;

/// The name column is at least this wide before any other is dropped.
const NARROWEST_NAME: u16 = 14;

#[derive(Clone, Copy)]
pub struct Column {
    pub title: &'static str,
    /// Zero for the one column that takes the room that is left.
    pub width: u16,
    pub is_text: bool,
    /// Columns with higher numbers are dropped first.
    pub optional: u8,
}

pub const fn number(title: &'static str, width: u16, optional: u8) -> Column {
    Column { title, width, is_text: false, optional }
}

pub const fn text(title: &'static str, width: u16, optional: u8) -> Column {
    Column { title, width, is_text: true, optional }
}

pub struct Row {
    pub cells: Vec<String>,
    pub style: Style,
}

pub fn draw(
    columns: &[Column],
    order: &str,
    rows: impl IntoIterator<Item = Row>,
    theme: Theme,
    area: Rect,
    buffer: &mut Buffer,
) {
    let fixed = |level: u8| {
        columns.iter().filter(|column| column.optional <= level).map(|column| column.width + 1).sum::<u16>()
    };
    let level = (0..=9).rev().find(|&level| fixed(level) + NARROWEST_NAME <= area.width).unwrap_or(0);
    let header = Row { cells: columns.iter().map(|column| column.title.to_owned()).collect(), style: theme.quiet() };
    for (index, (row, line)) in [header].into_iter().chain(rows).zip(area.rows()).enumerate() {
        buffer.set_style(line, row.style);
        let mut x = line.x;
        for (column, cell) in columns.iter().zip(&row.cells).filter(|(column, _)| column.optional <= level) {
            let width = if column.width == 0 { area.width.saturating_sub(fixed(level)) } else { column.width };
            let place = Rect { x, width, ..line }.intersection(line);
            let style = if index == 0 && column.title == order {
                Style::reset().add_modifier(Modifier::BOLD | Modifier::UNDERLINED)
            } else {
                row.style
            };
            if column.is_text {
                put(buffer, place, cell, style)
            } else {
                put_right(buffer, place, cell, style)
            }
            x = x.saturating_add(width + 1);
        }
    }
}
