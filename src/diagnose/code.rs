//! Where in the code the time went, before a drop and after it.

use std::collections::BTreeMap;

use super::finding::{CodeChange, amount};
use super::period::Period;
use crate::model::text::shorten;
use crate::timeline::{Timeline, worker_weights};

/// Threads' worth of change, under which a place is not named.
const LEAST: f64 = 0.1;
const MOST: usize = 6;

/// For each place and whether it is asleep there, the threads' worth of time.
pub fn places(timeline: &Timeline, period: &Period, threads: &[u32]) -> BTreeMap<(String, bool), f64> {
    let (calls, mut places) = (timeline.calls(&period.totals, |tid| threads.contains(&tid)), BTreeMap::new());
    for path in &calls.paths {
        for (is_blocked, time) in
            [(false, path.running), (true, path.blocked)].into_iter().filter(|&(_, time)| time > 0.0)
        {
            *places.entry((calls.site(path), is_blocked)).or_default() += time / period.time;
        }
    }
    places
}

/// The workers' largest changes first.
pub fn changes(timeline: &Timeline, periods: [&Period; 2]) -> Vec<CodeChange> {
    if timeline.job().stack_period.is_none() {
        return Vec::new();
    }
    let workers = |period: &Period| {
        let threads = period.totals.threads();
        let weights = worker_weights(&threads);
        threads
            .iter()
            .filter(|thread| weights.get(&thread.id) > Some(&0.5))
            .map(|thread| thread.thread.tid)
            .collect::<Vec<_>>()
    };
    let threads = periods.map(workers).concat();
    let [before, after] = periods.map(|period| places(timeline, period, &threads));
    let change = |key: &(String, bool)| {
        let [before, after] = [&before, &after].map(|places| (places.get(key).unwrap_or(&0.0) * 100.0).round() / 100.0);
        CodeChange { place: key.0.clone(), blocked: key.1, before, after }
    };
    let mut changes: Vec<_> =
        before.keys().chain(after.keys().filter(|key| !before.contains_key(key))).map(change).collect();
    changes.retain(|change| (change.after - change.before).abs() >= LEAST);
    changes.sort_by(|a, b| (b.after - b.before).abs().total_cmp(&(a.after - a.before).abs()));
    changes.truncate(MOST);
    changes
}

pub fn in_words(changes: &[CodeChange]) -> Option<String> {
    let part = |change: &CodeChange| {
        let state = if change.blocked { "blocked" } else { "running" };
        format!("{state} in {} {} -> {}", shorten(&change.place, 70), amount(change.before), amount(change.after))
    };
    let parts: Vec<_> = changes.iter().take(3).map(part).collect();
    (!parts.is_empty()).then(|| format!("Threads by place in the code: {}.", parts.join(", ")))
}
