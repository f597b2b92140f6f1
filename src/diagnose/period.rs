//! The job over some stretches of time, as rates.

use super::finding::Culprit;
use crate::model::{Id, Metric, Process, Span, WHOLE};
use crate::timeline::{Timeline, Totals};

pub struct Period {
    pub totals: Totals,
    pub spans: Vec<Span>,
    /// The nanoseconds that were sampled.
    pub time: f64,
}

impl Period {
    pub fn new(timeline: &Timeline, spans: &[Span]) -> Self {
        let totals = timeline.totals_over(spans);
        let time =
            if timeline.job().mode.is_import() { totals.covered } else { totals.amount(Id::JOB, Metric::Sampled) };
        Self { time: time.max(1.0), totals, spans: spans.to_vec() }
    }

    /// A counter's increase for each nanosecond: CPUs, for a time.
    pub fn rate(&self, subject: Id, metric: Metric) -> f64 {
        self.totals.amount(subject, metric) / self.time
    }

    pub fn each_second(&self, subject: Id, metric: Metric) -> f64 {
        self.rate(subject, metric) * 1e9
    }

    /// A gauge that is stored in millionths.
    pub fn share(&self, subject: Id, metric: Metric) -> Option<f64> {
        self.totals.mean(subject, metric).map(|millionths| millionths / WHOLE as f64)
    }

    pub fn running(&self) -> f64 {
        self.rate(Id::JOB, Metric::Cpu)
    }

    /// Running, but for spinning.
    pub fn working(&self) -> f64 {
        (self.running() - self.rate(Id::JOB, Metric::Spinning)).max(0.0)
    }

    pub fn capacity(&self) -> f64 {
        self.share(Id::JOB, Metric::Capacity).unwrap_or(1.0)
    }

    /// The CPUs that other programs used.
    pub fn outside(&self) -> f64 {
        (self.rate(Id::MACHINE, Metric::Cpu) - self.running()).max(0.0)
    }

    /// The CPUs of the machine that nobody used.
    pub fn idle(&self) -> f64 {
        let all = self.share(Id::MACHINE, Metric::Capacity).unwrap_or(0.0);
        (all - self.rate(Id::MACHINE, Metric::Cpu) - self.rate(Id::MACHINE, Metric::Steal)).max(0.0)
    }

    /// The processes outside the job, each with its id and CPUs, the busiest first.
    pub fn neighbours(&self) -> Vec<(Id, &Process, f64)> {
        let outside = self.totals.each::<Process>().filter(|(_, process)| !process.in_job);
        let mut all: Vec<_> = outside.map(|(id, process)| (id, process, self.rate(id, Metric::Cpu))).collect();
        all.sort_by(|a, b| b.2.total_cmp(&a.2));
        all
    }
}

impl From<&Process> for Culprit {
    fn from(process: &Process) -> Self {
        Culprit::named(&process.name)
    }
}
