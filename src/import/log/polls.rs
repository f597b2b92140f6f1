//! Gathers a log's rows into polls, each of which holds until the next.

use std::collections::{BTreeMap, BTreeSet};

use crate::import::Output;
use crate::model::statistics::median;
use crate::model::units::clock;
use crate::model::{Batch, Gpu, Id, Job, MILLISECOND, Metric, Mode, Nanos, SECOND};
use crate::timeline::Timeline;

/// The GPUs of one poll are stamped a few milliseconds apart at most.
const SAME_POLL: i64 = 20 * MILLISECOND as i64;
/// A pause this many times the usual step is a gap in the log.
const LONGEST_PAUSE: u64 = 10;
const MOST_GPUS: usize = 1024;
/// Before 2001 a timestamp is a count from the logger's start.
const SINCE_1970: i64 = 1_000_000_000 * SECOND as i64;

#[derive(Default)]
pub struct Row {
    pub time: Option<i64>,
    pub index: Option<u32>,
    pub uuid: Option<String>,
    pub bus: Option<String>,
    pub name: Option<String>,
    pub figures: Vec<(Metric, Option<u64>)>,
}

struct Known {
    id: Id,
    index: String,
    /// When it was last busy, and whether it has read 0% since.
    last_busy: Option<(Nanos, bool)>,
}

pub struct Polls {
    output: Output,
    gpus: BTreeMap<String, Known>,
    /// The poll being gathered, and the GPUs in it.
    poll: Batch,
    polled: BTreeSet<Id>,
    /// The stamps of the first row, of this poll's first, and of the last.
    first: Option<i64>,
    began: Option<i64>,
    latest: Option<i64>,
    /// The first steps from poll to poll, and their median.
    steps: Vec<f64>,
    usual: Option<Nanos>,
    steps_back: usize,
    has_identities: bool,
}

impl Polls {
    pub fn new() -> anyhow::Result<Self> {
        let (gpus, poll, polled, (first, began, latest), steps, usual) = Default::default();
        Ok(Self {
            output: Output::new()?,
            gpus,
            poll,
            polled,
            first,
            began,
            latest,
            steps,
            usual,
            steps_back: 0,
            has_identities: false,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.gpus.is_empty()
    }

    pub fn add(&mut self, row: Row) {
        let identity = row.index.map(|index| index.to_string()).or(row.uuid.clone()).or(row.bus);
        let is_close = row.time.zip(self.latest).is_some_and(|(time, latest)| (time - latest).abs() < SAME_POLL);
        let is_same_poll = match &identity {
            Some(identity) => self.gpus.get(identity).is_none_or(|gpu| !self.polled.contains(&gpu.id)),
            None => is_close && self.polled.len() < MOST_GPUS,
        };
        if !is_same_poll && !self.polled.is_empty() {
            self.end_poll(row.time.zip(self.began).map(|(time, began)| time - began));
        }
        if self.polled.is_empty() {
            self.began = row.time;
        }
        (self.first, self.latest, self.has_identities) = (self.first.or(row.time), row.time, identity.is_some());
        let (identity, count) = (identity.unwrap_or_else(|| self.polled.len().to_string()), self.gpus.len());
        if count >= MOST_GPUS && !self.gpus.contains_key(&identity) {
            return self.poll.add(Id::JOB, Metric::LostEvents, 1);
        }
        let gpu = self.gpus.entry(identity).or_insert_with(|| {
            let (index, name) = (
                row.index.map_or(count, |index| index as usize).to_string(),
                row.name.unwrap_or_else(|| "model unknown".to_owned()),
            );
            let about = Gpu { index: index.clone(), uuid: row.uuid.unwrap_or_default(), name, ..Gpu::default() };
            Known { id: self.poll.introduce(about), index, last_busy: None }
        });
        self.polled.insert(gpu.id);
        self.poll.add(Id::JOB, Metric::Samples, 1);
        // Where two columns give one figure, the first that has a value counts.
        let mut figures = BTreeMap::new();
        for (metric, value) in row.figures {
            let known: &mut Option<u64> = figures.entry(metric).or_default();
            *known = known.or(value);
        }
        if let Some(&Some(share)) = figures.get(&Metric::Utilization) {
            self.poll.add(gpu.id, Metric::Polls, 1);
            self.poll.add(gpu.id, Metric::PolledUtilization, share);
            let now = self.output.writer.reached();
            gpu.last_busy = if share > 0 {
                Some((now, false))
            } else {
                gpu.last_busy.map(|(at, rests)| (if rests { at } else { now }, true))
            };
        }
        figures.into_iter().for_each(|(metric, value)| self.poll.set(gpu.id, metric, value));
    }

    /// `step` is the time to the next poll, where that is known.
    fn end_poll(&mut self, step: Option<i64>) {
        self.steps_back += usize::from(step < Some(0) && step.is_some());
        let step = step.and_then(|step| Nanos::try_from(step).ok());
        if let Some(step) = step.filter(|&step| step > 0 && self.steps.len() < 101) {
            self.steps.push(step as f64);
            self.usual = median(self.steps.clone()).map(|usual| usual as Nanos);
        }
        let (start, usual) = (self.output.writer.reached(), self.usual.unwrap_or(SECOND));
        let step = step.unwrap_or(usual).min((1u64 << 60).saturating_sub(start));
        let holds = if step / LONGEST_PAUSE > usual { usual } else { step };
        self.output.slice(start + holds, true, self.poll.take());
        if holds < step {
            self.output.slice(start + step, false, Batch::default());
        }
        self.polled.clear();
    }

    pub fn close(mut self, title: String, has_dates: bool, unread: Option<String>) -> anyhow::Result<Timeline> {
        self.end_poll(None);
        let mut last = Batch::default();
        if self.first.is_none() {
            let gpus = if self.has_identities { "" } else { ", and to be of one GPU" };
            last.note(format!("the log has no timestamps, so its polls are taken to be 1 s apart{gpus}"));
        }
        if self.steps_back > 0 {
            last.note(format!(
                "the log's clock goes back {}; its rows are kept in the order of the file",
                crate::model::units::counted(self.steps_back, "time")
            ));
        }
        let interval = self.usual.unwrap_or(SECOND);
        for Known { index, last_busy, .. } in self.gpus.into_values() {
            if let Some((since, _)) =
                last_busy.filter(|&(since, rests)| rests && self.output.writer.reached() - since > 10 * interval)
            {
                last.note(format!(
                    "GPU {index} reads 0% from {} to the end: the log outlived the job, or the job hung",
                    clock(since, SECOND)
                ));
            }
        }
        let started_unix_ns = self.first.filter(|&first| has_dates && first > SINCE_1970).unwrap_or(0);
        self.output.close(
            last,
            Job { mode: Mode::Log, title, started_unix_ns, interval, ..Job::default() },
            String::new(),
            unread,
        )
    }
}
