//! What a profile's trials showed, worked out from what was measured.

use super::curves::Curve;
use crate::model::units::{self, figure};
use crate::timeline::{PointResult, Results};

/// A launch time under this share of the true time would mislead.
const MISLEADING: f64 = 0.5;
/// Conclusions are drawn one by one only for this many points or curves.
const MOST: usize = 12;

pub fn time(seconds: f64) -> String {
    units::duration(seconds * 1e9)
}

pub fn draw(results: &Results) -> Vec<String> {
    let (names, against, plotted) = (results.swept(), results.against().unwrap_or_default(), results.plotted());
    let others: Vec<_> = names.iter().copied().filter(|&name| name != against).collect();
    let rules = [launch_time, limits, theory, budget, falling_use, barrier];
    let about_point = |point: &PointResult| {
        let lead = if names.is_empty() { "Here".to_owned() } else { format!("With {}", point.settings(&names)) };
        rules.iter().find_map(|rule| rule(point)).map(|text| format!("{lead}, {text}"))
    };
    let mut all: Vec<_> =
        results.points.iter().filter(|_| results.points.len() <= MOST).filter_map(about_point).collect();
    // A figure that was not timed has no curve worth a word.
    let is_fact = results.points.first().is_some_and(|point| point.about.facts.contains_key(plotted));
    for series in results.series().into_iter().take(MOST).filter(|_| !is_fact) {
        let curve = Curve { points: series.iter().map(|&index| &results.points[index]).collect(), against, plotted };
        let (lead, text) = (curve.points[0].settings(&others), curve.conclusions().join(" "));
        all.extend((!text.is_empty()).then(|| if lead.is_empty() { text } else { format!("{lead}: {text}") }));
    }
    let asked = results.points.first().and_then(|point| point.about.plot.as_deref());
    all.extend(
        asked
            .filter(|&asked| asked != plotted)
            .map(|asked| format!("No `{asked}` was measured, so time is plotted instead.")),
    );
    all
}

fn launch_time(point: &PointResult) -> Option<String> {
    let (is_short, trials) = (point.launch_time() < MISLEADING * point.time.median, &point.trials);
    let (launch, elapsed) = (time(point.launch_time()), time(point.time.median));
    let raw: u64 = trials.iter().map(|trial| trial.raw_allocations).sum();
    let blocked: u64 = trials.iter().map(|trial| trial.blocked_launches).sum();
    if point.about.is_in_step || point.about.plot.is_some() {
        None
    } else if is_short && blocked == 0 {
        Some(format!(
            "a timer around the launches reads {launch}, but a trial takes {elapsed}: it measures only the queueing."
        ))
    } else if raw > 0 && !is_short {
        let raw = units::counted(raw as usize, "allocation");
        Some(format!(
            "the timer reads {launch} and a trial takes {elapsed}, but it times a wait: {raw} missed the pool, and each first waited for the work queued before it."
        ))
    } else {
        let launches = units::counted(blocked as usize, "launch");
        (blocked > 0).then(|| format!("the queue filled and {launches} had to wait, so the timer reads {launch} of the {elapsed} that a trial takes."))
    }
}

fn limits(point: &PointResult) -> Option<String> {
    let [threads, largest, groups, size] =
        ["most_threads", "largest_group", "groups", "threads_per_group"].map(|name| point.get(name).map(units::count));
    let word = |name: &str| point.about.facts.get(name)?.as_str();
    let registers = point.get("registers").map_or("this device has no register limit to report".to_owned(), |each| {
        format!("a thread has {each} registers")
    });
    let residency = word("occupancy_limit")
        .zip(point.get("resident_groups"))
        .map_or(String::new(), |(limit, groups)| format!(" {} fit at once, limited by {limit}.", units::count(groups)));
    Some(format!(
        "the largest group is {}, limited by {}; {registers}. Free memory holds {} threads, and {} groups of {} ran.{residency}",
        largest?,
        word("group_limit")?,
        threads?,
        groups?,
        size?
    ))
}

fn theory(point: &PointResult) -> Option<String> {
    let theory = point
        .get("theory_share")
        .map_or(String::new(), |share| format!(", and theory gives {}", figure("share", share)));
    Some(format!("{} of the core did useful work{theory}.", figure("share", point.get("useful_share")?)))
}

fn budget(point: &PointResult) -> Option<String> {
    let (peak, budget) = (point.get("peak_task_bytes")?, point.get("budget_bytes")?);
    let verdict = if peak <= budget { "within" } else { "over" };
    Some(format!("the tasks peak at {}, {verdict} the budget of {}.", units::bytes(peak), units::bytes(budget)))
}

fn falling_use(point: &PointResult) -> Option<String> {
    Some(format!(
        "the workers used {:.1} CPUs at first, and {:.1} at the end.",
        point.get("cpus_at_first")?,
        point.get("cpus_at_last")?
    ))
}

fn barrier(point: &PointResult) -> Option<String> {
    let (wait, workers) = (point.get("barrier_wait_s").filter(|_| point.about.plot.is_some())?, point.workers());
    Some(format!(
        "a trial takes {}, of which a worker spends {} at barriers.",
        time(point.time.median),
        time(wait / workers as f64)
    ))
}
