//! The functions of the time in view and the chosen threads. With room, the selected one's callers and callees, and a flame graph.

use std::hash::BuildHasher;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Modifier, Style};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::Extras;
use crate::model::Thread;
use crate::model::text::brief;
use crate::model::units::{counted, duration, percent};
use crate::timeline::{CUT, Calls, FunctionTotals};
use crate::ui::theme::Ink;
use crate::ui::view::View;
use crate::ui::widgets::lanes::selected;
use crate::ui::widgets::table::{self, Column, Row, number, text};
use crate::ui::widgets::{placeholder, put, put_pair, put_start};

const ORDERS: &[&str] = &["self", "total", "blocked", "name"];
const COLUMNS: &[Column] = &[
    text("name", 0, 0),
    number("self", 8, 0),
    number("error", 8, 2),
    number("share", 5, 1),
    number("total", 8, 0),
    number("blocked", 8, 3),
    text("module", 16, 4),
];

fn key(function: &FunctionTotals) -> u64 {
    FxBuildHasher.hash_one(&function.name)
}

pub fn draw(view: &View, extras: &mut Extras, area: Rect, buffer: &mut Buffer) -> Vec<String> {
    let of_finding = view.opened_finding.map(|finding| view.timeline.totals(finding.span));
    let totals = of_finding.as_ref().unwrap_or(&view.overall);
    // A filter that names threads chooses them, and any other chooses functions.
    let is_chosen = |&(id, thread): &(_, &Thread)| {
        extras.chosen_thread.map_or(!view.filter.is_empty() && view.matches(&thread.name), |chosen| chosen == id)
    };
    let threads: Vec<_> = totals.each::<Thread>().filter(is_chosen).map(|(_, thread)| thread).collect();
    let tids: FxHashSet<_> = threads.iter().map(|thread| thread.tid).collect();
    let calls = view.timeline.calls(totals, |tid| tids.is_empty() || tids.contains(&tid));
    let filters_threads = !threads.is_empty() && extras.chosen_thread.is_none();
    let mut functions: Vec<_> =
        calls.functions.iter().filter(|function| filters_threads || view.matches(&function.name)).collect();
    let order = extras.selection.order(ORDERS);
    let size = |function: &FunctionTotals| match order {
        "self" => (function.own, function.total),
        "total" => (function.total, function.own),
        "blocked" => (function.blocked, 0.0),
        _ => (0.0, 0.0),
    };
    functions.sort_by(|a, b| {
        size(b).partial_cmp(&size(a)).unwrap_or(std::cmp::Ordering::Equal).then_with(|| a.name.cmp(&b.name))
    });
    if extras.selection.is_reversed {
        functions.reverse();
    }
    let [top, flames] = Layout::vertical([
        Constraint::Fill(1),
        Constraint::Length(if extras.is_enlarged { area.height * 3 / 5 } else { 0 }),
    ])
    .areas(area);
    let beside = if area.width >= 100 {
        area.width * 3 / 10
    } else if extras.is_enlarged {
        area.width / 3
    } else {
        0
    };
    let [list, relatives] = Layout::horizontal([Constraint::Fill(1), Constraint::Length(beside)]).spacing(1).areas(top);
    let shown = &functions
        [extras.selection.show(functions.iter().map(|function| key(function)), list.height.saturating_sub(1).into())];
    let Some(&chosen) = functions.get(extras.selection.index().unwrap_or(0)) else {
        placeholder(buffer, area, "no stack was sampled in this view", view.theme);
        return Vec::new();
    };
    let row = |function: &&FunctionTotals| {
        let time = |time: f64| if time > 0.0 { duration(time) } else { String::new() };
        let shown = if order == "total" { function.total } else { function.own };
        let (error, share) =
            (time(if shown > 0.0 { calls.error(shown) } else { 0.0 }), percent(shown / calls.running.max(1.0)));
        let cells = vec![
            brief(&function.name).into_owned(),
            time(function.own),
            error,
            share,
            time(function.total),
            time(function.blocked),
            function.module.clone(),
        ];
        Row { cells, style: selected(extras.is_selected(key(function))) }
    };
    table::draw(COLUMNS, order, shown.iter().map(row), view.theme, list, buffer);
    draw_relatives(view, &calls, chosen, relatives, buffer);
    draw_flames(view, &calls, chosen, flames, buffer);
    let whose = match threads[..] {
        [] => "all threads".to_owned(),
        [only] => only.name.clone(),
        _ => counted(threads.len(), "thread"),
    };
    let cut = calls
        .functions
        .iter()
        .find(|function| function.name == CUT)
        .map(|cut| cut.total / calls.running)
        .filter(|&share| share >= 0.01);
    let remarks = [
        of_finding.as_ref().map(|_| "during the finding".to_owned()),
        cut.map(|share| format!("{} truncated", percent(share))),
    ];
    [whose]
        .into_iter()
        .chain(remarks.into_iter().flatten())
        .chain((!extras.is_enlarged).then(|| "z for a flame graph".to_owned()))
        .collect()
}

fn draw_relatives(view: &View, calls: &Calls, function: &FunctionTotals, area: Rect, buffer: &mut Buffer) {
    let mut rows = area.rows();
    for (title, times) in [("called by", &function.callers), ("calls", &function.callees)]
        .into_iter()
        .filter(|(_, times)| !times.is_empty())
    {
        rows.next().inspect(|&row| put(buffer, row, &format!("{} {title}", brief(&function.name)), view.theme.quiet()));
        for ((name, time), row) in
            calls.named(times).into_iter().take((area.height / 2).saturating_sub(1).max(1).into()).zip(&mut rows)
        {
            put_pair(
                buffer,
                row,
                &format!(" {}", brief(name)),
                &format!("{} {:>4}", duration(time), percent(time / function.total)),
                Style::new(),
            );
        }
    }
}

/// Callers lie above their callees. Where that is too deep, the frames that every stack shares are left out.
fn draw_flames(view: &View, calls: &Calls, chosen: &FunctionTotals, area: Rect, buffer: &mut Buffer) {
    let flames = calls.flames(1.0 / f64::from(area.width.max(1)));
    let depth = flames.iter().map(|flame| flame.depth + 1).max().unwrap_or(0);
    let deepest_chosen = flames
        .iter()
        .filter(|flame| calls.functions[flame.function].name == chosen.name)
        .max_by(|a, b| a.width.total_cmp(&b.width));
    let height = usize::from(area.height.saturating_sub(1));
    let first =
        deepest_chosen.map_or(0, |flame| flame.depth.saturating_sub(height * 2 / 3)).min(depth.saturating_sub(height));
    area.rows().next().inspect(|&row| {
        put(
            buffer,
            row,
            &if first > 0 { format!("flame graph, from depth {first}") } else { "flame graph".to_owned() },
            view.theme.quiet(),
        )
    });
    for flame in flames.iter().filter(|flame| (first..first + height).contains(&flame.depth)) {
        let [left, right] = [flame.start, flame.start + flame.width]
            .map(|share| area.x + (share * f64::from(area.width)).round() as u16);
        let place = Rect {
            x: left,
            y: area.y + 1 + (flame.depth - first) as u16,
            width: right.saturating_sub(left + 1),
            height: 1,
        }
        .intersection(area);
        let function = &calls.functions[flame.function];
        let ink = match () {
            () if function.name == chosen.name => Ink::COPY,
            () if function.name == CUT => Ink::SPARE,
            () if function.module.starts_with("lib") => Ink::ACCENT,
            () => Ink::RUNNING,
        };
        let style = view.theme.style(ink).add_modifier(Modifier::REVERSED);
        buffer.set_style(place, style);
        if place.width > 2 {
            put_start(buffer, place, &brief(&function.name), style);
        }
    }
}
