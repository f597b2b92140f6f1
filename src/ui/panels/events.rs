//! What happened, up to the cursor.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::Extras;
use crate::model::units::clock;
use crate::model::{MarkKind, Note, SECOND};
use crate::ui::theme::Ink;
use crate::ui::view::View;
use crate::ui::widgets::lanes::selected;
use crate::ui::widgets::{indent, placeholder, put, put_start};

/// An event's selection key is its time, so that opening it can go there.
pub fn draw(view: &View, extras: &mut Extras, area: Rect, buffer: &mut Buffer) -> Vec<String> {
    let notes = view.timeline.all::<Note>().into_iter().map(|(_, note)| (0, MarkKind::Other, note.text));
    let is_shown = |at| extras.is_focused || at <= view.time;
    let marks =
        extras.marks.iter().filter(|mark| is_shown(mark.at)).map(|mark| (mark.at, mark.kind, mark.text.clone()));
    let mut events: Vec<_> =
        notes.chain(marks).filter(|(_, kind, text)| view.matches(text) || view.matches(kind.label())).collect();
    for index in 1..events.len() {
        events[index].0 = events[index].0.max(events[index - 1].0 + 1);
    }
    if events.is_empty() {
        placeholder(buffer, area, "nothing yet", view.theme);
    }
    let shown = &events[extras.selection.show_last(events.iter().map(|&(at, ..)| at), area.height.into())];
    let width = clock(view.span().end, SECOND / 10).len();
    for ((at, kind, text), row) in shown.iter().zip(area.rows()) {
        let style = match kind {
            _ if kind.is_trouble() => view.theme.strong(Ink::TROUBLE),
            MarkKind::Phase | MarkKind::Exit => view.theme.style(Ink::ACCENT),
            _ => view.theme.quiet(),
        };
        put(buffer, row, &format!("{:>width$} {}", clock(*at, SECOND / 10), kind.label()), style);
        put_start(buffer, indent(row, width as u16 + 11), text, Style::new());
        buffer.set_style(row, selected(extras.is_selected(*at)));
    }
    Vec::new()
}
