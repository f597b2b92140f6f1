//! What changed between two recordings, and whether that is more than noise.

use std::collections::BTreeSet;
use std::fmt::{Display, Formatter};

use serde::Serialize;

use super::conclusions::time;
use super::summary::Summary;
use super::table;
use crate::fleet::{Fleet, Member};
use crate::model::statistics::median;
use crate::model::text::{brief, printable, shorten};
use crate::model::{Id, Metric, SECOND, units};
use crate::timeline::{Account, Grid, KernelTotals, PointResult, Timeline, worker_weights};

/// Standard errors on each side of a change: about 95%.
const CONFIDENCE: f64 = 2.0;
/// One run cannot show how much runs differ, so each figure is taken to be no surer than this.
const LEAST_ERROR: f64 = 0.01;
/// The same for start-up, in seconds.
const START_UP_ERROR: f64 = 0.01;
/// Pieces into which a run is cut to see how steady it was.
const BATCHES: usize = 12;
const ROWS: usize = 8;

/// A figure with its standard error.
#[derive(Clone, Copy)]
struct Estimate {
    value: f64,
    error: f64,
}

impl Estimate {
    fn new(value: f64, error: f64) -> Self {
        Self { value, error: error.hypot(LEAST_ERROR * value) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Same,
    More,
    Less,
    OnlyInA,
    OnlyInB,
}

#[derive(Serialize)]
pub struct Change {
    pub name: String,
    pub a: Option<f64>,
    pub b: Option<f64>,
    /// Of `a`.
    pub change_percent: Option<f64>,
    /// In the unit of `a` and `b`. A smaller difference is not called a change.
    pub uncertainty: Option<f64>,
    pub verdict: Verdict,
}

impl Change {
    fn new(name: &str, a: Option<Estimate>, b: Option<Estimate>) -> Self {
        let both = a.zip(b).map(|(a, b)| (a.value, b.value - a.value, CONFIDENCE * a.error.hypot(b.error)));
        let verdict = match both {
            None if a.is_some() => Verdict::OnlyInA,
            None => Verdict::OnlyInB,
            Some((_, difference, uncertainty)) if difference.abs() <= uncertainty => Verdict::Same,
            Some((_, difference, _)) => {
                if difference > 0.0 {
                    Verdict::More
                } else {
                    Verdict::Less
                }
            }
        };
        let change_percent =
            both.filter(|&(base, ..)| base > 0.0).map(|(base, difference, _)| 100.0 * difference / base);
        Self {
            name: name.to_owned(),
            a: a.map(|a| a.value),
            b: b.map(|b| b.value),
            change_percent,
            uncertainty: both.map(|(.., uncertainty)| uncertainty),
            verdict,
        }
    }

    fn size(&self) -> f64 {
        (self.b.unwrap_or(0.0) - self.a.unwrap_or(0.0)).abs()
    }
}

type Figures = Vec<(String, Estimate)>;

/// Pairs figures by name, the real changes first.
fn changes([a, b]: [Figures; 2]) -> Vec<Change> {
    let names: BTreeSet<_> = a.iter().chain(&b).map(|(name, _)| name).collect();
    let [a, b] = [&a, &b].map(|figures| figures.iter().cloned().collect::<std::collections::HashMap<_, _>>());
    let mut changes: Vec<_> =
        names.into_iter().map(|name| Change::new(name, a.get(name).copied(), b.get(name).copied())).collect();
    changes.sort_by(|x, y| {
        (x.verdict == Verdict::Same).cmp(&(y.verdict == Verdict::Same)).then(y.size().total_cmp(&x.size()))
    });
    changes
}

#[derive(Serialize)]
pub struct Side {
    pub title: String,
    pub host: String,
    /// The job ended by itself and the recording is whole, so its length is the job's run time.
    pub ran_to_end: bool,
    pub exit_code: Option<i32>,
    pub findings: Vec<String>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub schema: u32,
    pub a: Side,
    pub b: Side,
    pub run_time_s: Change,
    /// The synchronised time of a trial, for each point of a profile.
    pub points_s: Vec<Change>,
    /// The workers' seconds in each state.
    pub states_s: Vec<Change>,
    /// The median device time of each kernel.
    pub kernels_s: Vec<Change>,
    pub kernel_counts: Vec<Change>,
    /// The time in each function's own code.
    pub functions_s: Vec<Change>,
    /// Peaks of memory and of pools.
    pub memory_bytes: Vec<Change>,
}

/// What is compared of one recording, or of many ranks.
pub struct Run {
    side: Side,
    time: Estimate,
    /// Points, states, kernel medians, kernel counts, functions and memory.
    figures: [Figures; 6],
}

impl Run {
    pub fn new(timeline: &Timeline, summary: &Summary) -> Self {
        let kernels = kernels(timeline);
        let of_kernels = |figure: fn(&KernelTotals) -> Option<Estimate>| {
            kernels.iter().filter_map(|(name, totals)| Some((name.clone(), figure(totals)?))).collect()
        };
        let counts = of_kernels(|totals| Some(Estimate { value: totals.count.round(), error: 0.0 }));
        let start_up = if summary.mode.is_import() { 0.0 } else { START_UP_ERROR };
        Self {
            side: Side {
                title: summary.title.clone(),
                host: summary.host.clone(),
                ran_to_end: summary.complete && !summary.stopped_early,
                exit_code: summary.exit_code,
                findings: summary.findings.iter().map(|finding| finding.summary.clone()).collect(),
            },
            time: Estimate::new(summary.duration_s, (unsteadiness(timeline) * summary.duration_s).hypot(start_up)),
            figures: [
                points(summary),
                states(timeline),
                of_kernels(median_time),
                counts,
                functions(summary),
                memory(summary),
            ],
        }
    }

    /// It lasts as long as its longest member, and each figure is compared with that of the same rank.
    pub fn of_fleet(fleet: Fleet<Run>) -> Self {
        let findings = fleet.findings.iter().map(|(finding, _)| finding.summary.clone()).collect();
        let (title, is_whole) = (units::counted(fleet.members.len(), "recording"), fleet.unread.is_empty());
        let side = Side { title, host: String::new(), ran_to_end: is_whole, exit_code: None, findings };
        let mut all = Run { side, time: Estimate::new(0.0, 0.0), figures: Default::default() };
        for Member { label, extra: Run { side, time, figures }, .. } in fleet.members {
            all.side.ran_to_end &= side.ran_to_end;
            all.side.exit_code = all.side.exit_code.max(side.exit_code);
            all.time = if time.value > all.time.value { time } else { all.time };
            for (all, own) in all.figures.iter_mut().zip(figures) {
                all.extend(own.into_iter().map(|(name, estimate)| (format!("{label}: {name}"), estimate)));
            }
        }
        all
    }
}

impl Comparison {
    pub fn new([mut a, mut b]: [Run; 2]) -> Self {
        let [points_s, states_s, kernels_s, kernel_counts, functions_s, memory_bytes] =
            std::array::from_fn(|which| changes([&mut a, &mut b].map(|run| std::mem::take(&mut run.figures[which]))));
        let run_time_s = Change::new("run time", Some(a.time), Some(b.time));
        Self {
            schema: 1,
            a: a.side,
            b: b.side,
            run_time_s,
            points_s,
            states_s,
            kernels_s,
            kernel_counts,
            functions_s,
            memory_bytes,
        }
    }

    /// What is slower in B by more than `percent` and more than its uncertainty. Fails if that cannot be told.
    pub fn slower_than(&self, percent: f64) -> Result<Vec<&Change>, &'static str> {
        let points: Vec<_> = self.points_s.iter().filter(|point| point.change_percent.is_some()).collect();
        let judged = match points.is_empty() {
            false => points,
            true if self.a.ran_to_end && self.b.ran_to_end => vec![&self.run_time_s],
            true => return Err("a recording ended before its job did, so the run times cannot be compared"),
        };
        if self.b.exit_code.is_some_and(|code| code != 0) && self.a.exit_code == Some(0) {
            return Err("the job failed in B, so its time says nothing");
        }
        Ok(judged
            .into_iter()
            .filter(|change| change.verdict == Verdict::More && change.change_percent > Some(percent))
            .collect())
    }
}

/// The standard error of a mean over equal batches. Differences between neighbours ignore a change of phase.
fn batch_error(batches: &[f64]) -> f64 {
    median(batches.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect()).unwrap_or(0.0)
        / 0.954
        / (batches.len().max(1) as f64).sqrt()
}

fn batches(timeline: &Timeline) -> Grid {
    Grid::over(timeline.span(), BATCHES, SECOND / 5)
}

/// How uncertain the job's mean pace is, as a share of it.
fn unsteadiness(timeline: &Timeline) -> f64 {
    let paces: Vec<_> =
        timeline.series_of(batches(timeline), &[Id::JOB]).rates(Id::JOB, Metric::Cpu).into_iter().flatten().collect();
    // A job that hardly runs is not paced by the CPU.
    batch_error(&paces) / (paces.iter().sum::<f64>() / paces.len().max(1) as f64).max(1.0)
}

fn states(timeline: &Timeline) -> Figures {
    let window = timeline.job_window(batches(timeline), &worker_weights(&timeline.totals(timeline.span()).threads()));
    let columns: Vec<Vec<_>> =
        Account::columns(&window, Id::JOB).iter().map(|account| account.scaled(1e-9).states().collect()).collect();
    let all: f64 = columns.iter().flatten().map(|&(_, time)| time).sum();
    let state = |(index, (name, _)): (usize, (&str, f64))| {
        let times: Vec<_> = columns.iter().map(|column| column[index].1).collect();
        // A state is known no better than a small share of the whole account.
        (
            name.to_owned(),
            Estimate::new(
                times.iter().sum(),
                (batch_error(&times) * times.len() as f64).hypot(LEAST_ERROR * all).hypot(START_UP_ERROR),
            ),
        )
    };
    Account::default().states().enumerate().map(state).collect()
}

fn points(summary: &Summary) -> Figures {
    let swept = summary.results.swept();
    let point = |point: &PointResult| {
        let name = if swept.is_empty() { "a trial".to_owned() } else { point.settings(&swept) };
        (name, Estimate::new(point.time.median, point.time.error))
    };
    summary.results.points.iter().filter(|point| point.times.len() > 1).map(point).collect()
}

fn kernels(timeline: &Timeline) -> Vec<(String, KernelTotals)> {
    let (all, devices) = (timeline.totals(timeline.span()).kernels(), timeline.devices());
    let is_one_device = devices.iter().filter(|device| device.device.is_some()).count() == 1;
    let name = |totals: &KernelTotals| {
        let device =
            devices.iter().find(|device| device.device_id() == Some(totals.kernel.device)).filter(|_| !is_one_device);
        format!("{}{}", totals.kernel.name, device.map_or(String::new(), |device| format!(" @{}", device.index())))
    };
    all.into_iter().filter(|totals| !totals.kernel.warm_up).map(|totals| (name(&totals), totals)).collect()
}

/// A kernel's launches are not independent of each other, so only a few count as repeats.
fn median_time(totals: &KernelTotals) -> Option<Estimate> {
    let [low, middle, high] =
        [totals.quantile(0.25)?, totals.quantile(0.5)?, totals.quantile(0.75)?].map(|time| time / 1e9);
    let error =
        if totals.count < 5.0 { middle / 2.0 } else { 0.93 * (high - low) / totals.count.min(BATCHES as f64).sqrt() };
    Some(Estimate::new(middle, error.hypot(LEAST_ERROR * middle)))
}

fn functions(summary: &Summary) -> Figures {
    let running = summary.functions.iter().filter(|function| function.self_s > 0.0);
    running
        .map(|function| (function.name.clone(), Estimate::new(function.self_s, function.self_error_s / CONFIDENCE)))
        .collect()
}

fn memory(summary: &Summary) -> Figures {
    let of_device = |device: &super::summary::Device| {
        [("used", device.peak_used_bytes), ("reserved", device.peak_reserved_bytes)]
            .map(|(what, size)| (format!("{} {what}", device.label), size))
    };
    let sizes = [("job".to_owned(), summary.job.peak_memory_bytes)]
        .into_iter()
        .chain(summary.devices.iter().flat_map(of_device));
    // Memory moves in pages and arenas, by up to a megabyte or so.
    sizes.filter_map(|(name, size)| Some((name, Estimate::new(size? as f64, (1 << 19) as f64)))).collect()
}

impl Display for Comparison {
    fn fmt(&self, out: &mut Formatter) -> std::fmt::Result {
        for (letter, side) in [("A", &self.a), ("B", &self.b)] {
            let ending = if side.ran_to_end { "" } else { " (the recording ended before the job)" };
            let host = if side.host.is_empty() { String::new() } else { format!(" on {}", printable(&side.host)) };
            writeln!(out, "{letter}: {}{host}{ending}", shorten(&side.title, 100))?;
            side.findings.iter().take(2).try_for_each(|finding| writeln!(out, "   {}", printable(finding)))?;
        }
        let percent = self.run_time_s.change_percent.unwrap_or(0.0).abs();
        match self.run_time_s.verdict {
            _ if !(self.a.ran_to_end && self.b.ran_to_end) => writeln!(out, "\nThe run times cannot be compared."),
            Verdict::More => writeln!(out, "\nB took {percent:.1}% longer than A."),
            Verdict::Less => writeln!(out, "\nB took {percent:.1}% less time than A."),
            _ => writeln!(out, "\nThe run times are the same, within noise."),
        }?;
        type Section<'a> = (&'a str, &'a [Change], fn(f64) -> String);
        let sections: [Section; 7] = [
            ("<recording", std::slice::from_ref(&self.run_time_s), time),
            ("<trial time", &self.points_s, time),
            ("<workers' time", &self.states_s, time),
            ("<kernel median", &self.kernels_s, time),
            ("<kernel count", &self.kernel_counts, units::count),
            ("<function, self", &self.functions_s, time),
            ("<peak memory", &self.memory_bytes, units::bytes),
        ];
        for (title, changes, format) in sections {
            let row = |change: &Change| {
                let verdict =
                    serde_json::to_value(change.verdict).ok().and_then(|name| Some(name.as_str()?.replace('-', " ")));
                let percent = change
                    .change_percent
                    .filter(|percent| percent.abs() < 1e4)
                    .map_or(String::new(), |percent| format!("{percent:+.1}%"));
                let [a, b, uncertainty] =
                    [change.a, change.b, change.uncertainty].map(|value| value.map_or(String::new(), format));
                vec![brief(&change.name).into_owned(), a, b, percent, uncertainty, verdict.unwrap_or_default()]
            };
            let shown: Vec<_> = changes
                .iter()
                .filter(|change| change.a > Some(0.0) || change.b > Some(0.0))
                .take(ROWS)
                .map(row)
                .collect();
            if !shown.is_empty() {
                write!(out, "\n{}", table(&[title, "A", "B", "change", "noise", "<verdict"], shown))?;
            }
        }
        Ok(())
    }
}
