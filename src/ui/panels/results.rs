//! A sweep's points, filled in as they are measured.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::Extras;
use crate::model::Ending;
use crate::model::units::{duration, figure, figure_title};
use crate::ui::theme::Ink;
use crate::ui::view::View;
use crate::ui::widgets::lanes::selected;
use crate::ui::widgets::put;
use crate::ui::widgets::table::{self, Row, number, text};

pub fn draw(view: &View, extras: &mut Extras, area: Rect, buffer: &mut Buffer) -> Vec<String> {
    let (results, room) = (view.results, area.height.saturating_sub(1).into());
    let (names, plotted, bars) = (results.swept(), results.plotted(), results.bars());
    let mut order = results.series().concat();
    order.retain(|&index| view.matches(&results.points[index].settings(&names)));
    let shown = &order[extras.selection.show_last(order.iter().map(|&index| index as u64), room)];
    let columns = [
        text("point", 0, 0),
        number("trials", 6, 2),
        number("time", 8, 0),
        number("noise", 6, 1),
        text("", 10, 3),
        number("", 9, 0),
    ];
    let row = |&index: &usize| {
        let point = &results.points[index];
        let (values, state) = (names.iter().map(|name| point.parameter(name)), point.remark());
        let state = if point.about.ending == Ending::Unfinished && view.timeline.is_growing() {
            "running"
        } else {
            state.split(',').next().unwrap_or_default()
        };
        let value = point.get(plotted).map_or(String::new(), |value| figure(plotted, value));
        let cells = vec![
            values.collect::<Vec<_>>().join(" "),
            point.times.len().to_string(),
            duration(point.time.median * 1e9),
            point.noise(),
            state.to_owned(),
            value,
        ];
        Row { cells, style: selected(extras.is_selected(index as u64)) }
    };
    let left = Rect { width: (area.width * 3 / 4).min(76), ..area };
    table::draw(&columns, "", shown.iter().map(row), view.theme, left, buffer);
    let plot = Rect { x: left.right(), width: area.width - left.width, ..area };
    let mut rows = plot.rows();
    rows.next().inspect(|&row| put(buffer, row, &figure_title(plotted), view.theme.quiet()));
    for (&index, row) in shown.iter().zip(rows) {
        let bar = view.theme.either("━", "#").repeat((bars[index] * f64::from(plot.width)).round() as usize);
        put(buffer, row, &bar, view.theme.style(Ink::KERNEL));
    }
    let done = results.points.iter().filter(|point| point.about.ending != Ending::Unfinished).count();
    let progress = format!("{done} of {} points", results.points.first().map_or(0, |point| point.about.of));
    [progress].into_iter().chain((!names.is_empty()).then(|| format!("by {}", names.join(", ")))).collect()
}
