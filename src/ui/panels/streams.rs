//! Each stream over time: how busy it is or, zoomed in, its single operations. Named ranges lie beneath.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::Extras;
use crate::model::units::{duration, percent};
use crate::model::{Activity, Id, Kernel, MILLISECOND, Metric, Nanos, Range, Stream};
use crate::ui::theme::Ink;
use crate::ui::view::View;
use crate::ui::widgets::lanes::{self, Cell, Lane};

/// With columns this short, operations are drawn one by one.
const SINGLY_UP_TO: Nanos = 20 * MILLISECOND;

pub fn lane_count(view: &View) -> usize {
    subjects(view).len()
}

/// The streams, and then the host's named ranges, those with the most idle time first.
fn subjects(view: &View) -> Vec<(Id, String, Metric)> {
    let timed: Vec<_> = view.devices.iter().filter(|device| device.is_traced()).collect();
    let stream = |(id, stream): (Id, Stream)| {
        let device = timed.iter().find(|device| timed.len() > 1 && device.device_id() == Some(stream.device));
        (
            id,
            format!("{}{}", stream.name, device.map_or(String::new(), |device| format!(" @{}", device.index()))),
            Metric::Busy,
        )
    };
    let mut ranges: Vec<_> =
        view.overall.each::<Range>().filter(|&(id, _)| view.overall.amount(id, Metric::RangeTime) > 0.0).collect();
    ranges.sort_by_key(|&(id, _)| -view.overall.amount(id, Metric::IdleWithin) as i64);
    let ranges = ranges.into_iter().map(|(id, range)| (id, range.name.clone(), Metric::RangeTime));
    view.timeline.all().into_iter().map(stream).chain(ranges).filter(|(_, name, _)| view.matches(name)).collect()
}

pub fn draw(view: &View, extras: &mut Extras, area: Rect, buffer: &mut Buffer) -> Vec<String> {
    let subjects = subjects(view);
    let shown = &subjects[extras.selection.show(subjects.iter().map(|(id, ..)| id.0.into()), area.height.into())];
    let window = view.series_of(&shown.iter().map(|&(id, ..)| id).collect::<Vec<_>>());
    let activities = (view.grid.step <= SINGLY_UP_TO).then(|| view.timeline.activities(view.span()));
    let lane = |&(id, ref name, metric): &(Id, String, Metric)| Lane {
        name: name.clone(),
        value: percent(view.now.rate(id, metric).min(1.0)),
        cells: match (&activities, if metric == Metric::Busy { Ink::KERNEL } else { Ink::RUNNING }) {
            (Some(activities), Ink::KERNEL) => singly(view, activities.iter().filter(|activity| activity.stream == id)),
            (_, ink) => window.rates(id, metric).into_iter().map(|share| Some((share?, ink))).collect(),
        },
        style: lanes::selected(extras.is_selected(id.0.into())),
    };
    lanes::draw(view, shown.iter().map(lane), area, buffer);

    let Some(activities) = activities else { return vec!["+ zooms in to single kernels".to_owned()] };
    let column = view.grid.column(view.grid.column_at(view.time).unwrap_or(0));
    let here = activities.iter().filter(|activity| {
        Some(activity.stream.0.into()) == extras.selection.current() && activity.span.overlap(column) > 0
    });
    let at_cursor = here.max_by_key(|activity| (activity.span.contains(view.time), activity.span.overlap(column)));
    let describe = |activity: &Activity| {
        let kernel = view.timeline.get::<Kernel>(activity.kernel).unwrap_or_default();
        format!(
            "{}{}: {}",
            kernel.name,
            if kernel.warm_up { " (warm-up)" } else { "" },
            duration(activity.span.length() as f64)
        )
    };
    let is_thinned = view.overall.amount(Id::JOB, Metric::ThinnedSpans) > 0.0;
    at_cursor
        .map(describe)
        .into_iter()
        .chain(is_thinned.then(|| "thinned: not every operation is drawn".to_owned()))
        .collect()
}

fn singly<'a>(view: &View, activities: impl Iterator<Item = &'a Activity>) -> Vec<Cell> {
    let mut columns = vec![(0.0, 0.0, Ink::QUIET); view.grid.columns];
    for activity in activities {
        for (column, share) in view.grid.shares(activity.span) {
            let ((busy, longest, ink), part) =
                (&mut columns[column], share * activity.span.length() as f64 / view.grid.step as f64);
            // A notch where an operation starts parts it from the one before.
            let is_notched = share < 0.34 && view.grid.column(column).contains(activity.span.start);
            *busy += if is_notched { part - 0.4 } else { part };
            if part > *longest {
                (*longest, *ink) = (part, Ink::of_kernel(activity.kernel.0));
            }
        }
    }
    columns
        .into_iter()
        .map(|(busy, longest, ink)| Some((if longest > 0.0 { f64::max(busy, 0.1) } else { 0.0 }, ink)))
        .collect()
}
