//! What a profile's trials showed, worked out from their times.

use super::summary::{Point, Summary};
use crate::model::units;

/// A launch time under this share of the true time would mislead.
const MISLEADING: f64 = 0.5;
/// How far from proportional a time may grow and still be called so.
const PROPORTIONAL_WITHIN: f64 = 0.2;
/// Conclusions are drawn point by point only for this many.
const MOST_POINTS: usize = 8;

pub fn time(seconds: f64) -> String {
    units::duration(seconds * 1e9)
}

/// The parameters whose values differ between points.
pub fn swept(points: &[Point]) -> Vec<&str> {
    let differs =
        |name: &&String| points.iter().any(|point| point.parameters.get(*name) != points[0].parameters.get(*name));
    points.first().into_iter().flat_map(|first| first.parameters.keys()).filter(differs).map(String::as_str).collect()
}

pub fn value_of(point: &Point, name: &str) -> String {
    point
        .parameters
        .get(name)
        .map_or(String::new(), |value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

pub fn draw(summary: &Summary) -> Vec<String> {
    let (points, names) = (&summary.points, swept(&summary.points));
    let about = |point: &Point| {
        let settings: Vec<_> = names.iter().map(|name| format!("{name}={}", value_of(point, name))).collect();
        let lead = if settings.is_empty() { "Here".to_owned() } else { format!("With {}", settings.join(", ")) };
        launch_time(point).map(|text| format!("{lead}, {text}"))
    };
    let each = points.iter().filter(|_| points.len() <= MOST_POINTS).filter_map(about);
    each.chain(scaling(points, &names)).collect()
}

fn launch_time(point: &Point) -> Option<String> {
    let (launch, elapsed, trials) = (time(point.launch_s), time(point.elapsed_s), &point.each_trial);
    let raw: u64 = trials.iter().map(|trial| trial.raw_allocations).sum();
    let blocked: u64 = trials.iter().map(|trial| trial.blocked_launches).sum();
    if point.launch_s < MISLEADING * point.elapsed_s && blocked == 0 {
        Some(format!(
            "a timer around the launches reads {launch}, but a trial takes {elapsed}: it measures only the queueing."
        ))
    } else if raw > 0 && point.launch_s >= MISLEADING * point.elapsed_s {
        let raw = units::counted(raw as usize, "allocation");
        Some(format!(
            "the timer reads {launch} and a trial takes {elapsed}, but it times a wait: {raw} missed the pool, and each first waited for the work queued before it."
        ))
    } else if blocked > 0 {
        let blocked = units::counted(blocked as usize, "launch");
        Some(format!(
            "the queue filled and {blocked} had to wait, so the timer reads {launch} of the {elapsed} that a trial takes."
        ))
    } else {
        None
    }
}

fn scaling(points: &[Point], swept: &[&str]) -> Option<String> {
    let &[name] = swept else { return None };
    let (first, last) = (points.first()?, points.last()?);
    let factor = last.parameters.get(name)?.as_f64()? / first.parameters.get(name)?.as_f64()?;
    let slowdown = last.elapsed_s / first.elapsed_s;
    let verdict =
        if (slowdown / factor - 1.0).abs() <= PROPORTIONAL_WITHIN { "in proportion" } else { "not in proportion" };
    (factor.is_normal() && slowdown.is_normal()).then(|| {
        format!(
            "{} times the {name} took {} times the synchronised time: {verdict}.",
            units::significant(factor),
            units::significant(slowdown)
        )
    })
}
