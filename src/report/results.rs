//! A profile's results as a table with a plot.

use super::conclusions::time;
use super::table;
use crate::model::seconds;
use crate::model::units::{counted, figure, figure_title};
use crate::timeline::Results;

const TRIAL_ROWS: usize = 16;
const BAR: f64 = 20.0;
/// With more waves than this, one more or less makes no difference.
const MOST_WAVES: f64 = 20.0;
const MOST_FIGURES: usize = 5;
/// What the samplers saw is shown only beside an experiment's own figures.
const OBSERVED: [&str; 4] = ["switches_per_s", "runqueue_cpus", "peak_memory_bytes", "cpus"];

/// The plotted figure, and then those that say most.
fn figures(results: &Results) -> Vec<&str> {
    let names = results.points.iter().flat_map(|point| point.metrics.keys().map(String::as_str));
    let (has_speedup, varies) = (names.clone().any(|name| name == "speedup"), |name: &&str| {
        results.points.iter().any(|point| point.get(name) != results.points[0].get(name))
    });
    let facts = ["units", "waves", "registers", "occupancy"]
        .into_iter()
        .filter(varies)
        .filter(|&name| name != "waves" || results.points.iter().all(|point| point.get(name) <= Some(MOST_WAVES)))
        .filter(|name| !results.swept().contains(name));
    let is_telling = |name: &&str| {
        !OBSERVED.contains(name) && (*name != "speedup" || names.clone().any(|name| name == "efficiency"))
    };
    let is_experiment = !has_speedup && results.points.iter().any(|point| !point.trials[0].figures.is_empty());
    let observed = OBSERVED.into_iter().filter(|_| is_experiment);
    let mut seen = std::collections::HashSet::from(["elapsed_s"]);
    let all = [results.plotted()].into_iter().chain(names.clone().filter(is_telling)).chain(facts).chain(observed);
    all.filter(|name| seen.insert(name)).take(MOST_FIGURES + usize::from(is_experiment)).collect()
}

pub fn points(results: &Results) -> String {
    let (names, figures, bars) = (results.swept(), figures(results), results.bars());
    let lead = names.iter().map(|name| format!("<{name}")).chain(["trials", "time", "noise"].map(str::to_owned));
    let plot = if bars.len() > 1 { format!("<{}", figure_title(results.plotted())) } else { "<".to_owned() };
    let titles: Vec<_> =
        lead.chain(figures.iter().map(|name| figure_title(name))).chain([plot, "<".to_owned()]).collect();
    let row = |index: usize| {
        let point = &results.points[index];
        let lead = names.iter().map(|name| point.parameter(name)).chain([
            point.times.len().to_string(),
            time(point.time.median),
            point.noise(),
        ]);
        let bar = "#".repeat(if bars.len() > 1 { (bars[index] * BAR).round() as usize } else { 0 });
        lead.chain(figures.iter().map(|name| point.get(name).map_or(String::new(), |value| figure(name, value))))
            .chain([bar, point.remark()])
            .collect()
    };
    table(&titles.iter().map(String::as_str).collect::<Vec<_>>(), results.series().concat().into_iter().map(row))
}

/// Launch time beside synchronised time, where the trials are few and a device had a part in them.
pub fn trials(results: &Results) -> Option<String> {
    let (names, all) =
        (results.swept(), results.points.iter().flat_map(|point| point.trials.iter().map(move |trial| (point, trial))));
    let is_wanted = all.clone().count() <= TRIAL_ROWS
        && all.clone().any(|(point, trial)| {
            !point.about.is_in_step && point.about.plot.is_none() && trial.launch < trial.span.length()
        });
    let rows = all.map(|(point, trial)| {
        let counts = [(trial.raw_allocations, "raw allocation"), (trial.blocked_launches, "blocked launch")];
        let mut notes: Vec<_> =
            counts.iter().filter(|(count, _)| *count > 0).map(|&(count, what)| counted(count as usize, what)).collect();
        notes.extend((point.workers() > 1).then(|| trial.worker.clone()));
        let cells = [
            trial.number.to_string(),
            time(seconds(trial.launch)),
            time(seconds(trial.span.length())),
            notes.join(", "),
        ];
        names.iter().map(|name| point.parameter(name)).chain(cells).collect()
    });
    is_wanted.then(|| table(&[&names[..], &["trial", "launch time", "synchronised", "<"]].concat(), rows))
}
