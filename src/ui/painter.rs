//! Sends a frame's changes in few bytes. A live chart changes by a column, for which going row by row, as ratatui's
//! own back end does, takes a full move and two changes of colour for each cell.

use std::io::{self, Write};

use crossterm::cursor::{MoveRight, MoveTo, MoveToColumn};
use crossterm::style::{Attribute, SetAttribute, SetStyle};
use crossterm::terminal::{BeginSynchronizedUpdate, Clear, ClearType, EndSynchronizedUpdate};
use crossterm::{execute, queue};
use ratatui::backend::IntoCrossterm;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use unicode_width::UnicodeWidthStr;

/// A vertical tab, which unlike a line feed keeps its column in any mode of the terminal.
const DOWN: &str = "\x0b";
const LEFT: &str = "\x08";

#[derive(Default)]
pub struct Painter {
    shown: Buffer,
    next: Buffer,
}

impl Painter {
    pub fn paint(&mut self, out: &mut impl Write, area: Rect, draw: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        queue!(out, BeginSynchronizedUpdate)?;
        if self.shown.area != area {
            (self.shown, self.next) = (Buffer::empty(area), Buffer::empty(area));
            queue!(out, Clear(ClearType::All))?;
        }
        self.next.reset();
        draw(&mut self.next);

        let mut by_look: Vec<(_, Vec<_>)> = Vec::new();
        for (x, y, cell) in self.shown.diff(&self.next) {
            let look = (cell.fg, cell.bg, cell.modifier);
            match by_look.iter_mut().find(|(known, _)| *known == look) {
                Some((_, cells)) => cells.push((x, y, cell.symbol())),
                None => by_look.push((look, vec![(x, y, cell.symbol())])),
            }
        }
        let mut cursor = None;
        for ((fg, bg, add_modifier), cells) in by_look {
            let [fg, bg] = [fg, bg].map(|colour| Some(colour).filter(|&colour| colour != Color::Reset));
            let style = Style { fg, bg, add_modifier, ..Style::new() };
            queue!(out, SetStyle(style.into_crossterm()))?;
            for (x, y, symbol) in cells {
                go(out, cursor, x, y)?;
                out.write_all(symbol.as_bytes())?;
                // Terminals disagree on where the cursor is after a wide character or the last column.
                cursor = (symbol.width() == 1 && x + 1 < area.width).then_some((x + 1, y));
            }
            if style != Style::new() {
                queue!(out, SetAttribute(Attribute::Reset))?;
            }
        }
        std::mem::swap(&mut self.shown, &mut self.next);
        execute!(out, EndSynchronizedUpdate)
    }
}

fn go(out: &mut impl Write, from: Option<(u16, u16)>, x: u16, y: u16) -> io::Result<()> {
    let Some((column, row)) = from.filter(|&(_, row)| (row..row + 3).contains(&y)) else {
        return queue!(out, MoveTo(x, y));
    };
    (row..y).try_for_each(|_| out.write_all(DOWN.as_bytes()))?;
    match x {
        _ if x > column => queue!(out, MoveRight(x - column)),
        _ if column - x < 5 => (x..column).try_for_each(|_| out.write_all(LEFT.as_bytes())),
        _ => queue!(out, MoveToColumn(x)),
    }
}
