//! What a diagnosis says.

use serde::Serialize;

use crate::model::{Id, SECOND, Span, units};
use crate::timeline::Account;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    LockContention,
    Straggler,
    WorkersExited,
    Sleeping,
    DiskWait,
    PipeWait,
    NetworkWait,
    CpuContention,
    Affinity,
    CpuQuota,
    Steal,
    Oversubscription,
    SpinWait,
    CpuFrequency,
    Stopped,
    Hung,
    MemoryGrowth,
    MemoryPressure,
    GpuStarved,
    LaunchBound,
    SyncStall,
    TransferBound,
    RawAllocation,
    PoolGrowth,
    QueueFull,
    GpuThrottle,
    GpuShared,
    TailWave,
    WarmUp,
    RankStraggler,
    Unexplained,
}

impl std::fmt::Display for Cause {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(out)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Culprit {
    pub name: String,
    /// Where it is one of the job's threads.
    pub thread: Option<Id>,
}

impl Culprit {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), thread: None }
    }
}

/// The workers' time by state, in threads, before a drop and after it.
#[derive(Clone, Copy, Debug)]
pub struct Contrast {
    pub before: Account,
    pub after: Account,
}

/// The workers' time at one place in the code, in threads, before a drop and after it.
#[derive(Clone, Debug, Serialize)]
pub struct CodeChange {
    pub place: String,
    pub blocked: bool,
    pub before: f64,
    pub after: f64,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub cause: Cause,
    pub span: Span,
    /// The seconds that the job would have saved at its earlier pace.
    pub lost: f64,
    pub summary: String,
    pub evidence: Vec<String>,
    pub culprits: Vec<Culprit>,
    pub advice: &'static str,
    pub contrast: Option<Contrast>,
    pub code: Vec<CodeChange>,
}

impl Finding {
    /// Whether it goes on up to the end of a recording.
    pub fn holds_at(&self, end: u64) -> bool {
        self.span.end + 2 * SECOND >= end
    }

    /// Takes in a lesser finding of the same cause.
    pub(super) fn absorb(&mut self, other: Finding) {
        const ALSO: &str = "Also ";
        if self.evidence.iter().filter(|line| line.starts_with(ALSO)).count() < 3 {
            let (first, rest) = other.summary.split_at(other.summary.ceil_char_boundary(1));
            let is_word = rest.starts_with(|c: char| c.is_lowercase());
            self.evidence
                .push(format!("{ALSO}{}{rest}", if is_word { first.to_lowercase() } else { first.to_owned() }));
        }
        (self.span, self.lost) = (self.span.hull(other.span), self.lost + other.lost);
        let new: Vec<_> = other.culprits.into_iter().filter(|culprit| !self.culprits.contains(culprit)).collect();
        self.culprits.extend(new);
    }
}

/// A cause with its grounds, before it is set in time.
pub(super) struct Reason {
    pub cause: Cause,
    /// Completes "the job lost 2 CPUs to".
    pub lost_to: String,
    /// A clause that says who does what.
    pub because: String,
    pub evidence: Vec<String>,
    pub culprits: Vec<Culprit>,
    pub advice: &'static str,
}

impl Reason {
    pub fn new(cause: Cause, lost_to: impl Into<String>, because: String, advice: &'static str) -> Self {
        Self { cause, lost_to: lost_to.into(), because, evidence: Vec::new(), culprits: Vec::new(), advice }
    }

    pub fn shown_by(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    pub fn blaming(mut self, culprits: impl IntoIterator<Item = Culprit>) -> Self {
        self.culprits.extend(culprits);
        self
    }

    /// `lead` says when, and what was lost, as in "From 0:31 the job lost 2.9 of 6 CPUs to".
    pub fn finding(self, lead: &str, span: Span, lost: f64) -> Finding {
        let Reason { cause, lost_to, because, evidence, culprits, advice } = self;
        Finding {
            cause,
            span,
            lost,
            summary: format!("{lead} {lost_to}: {because}."),
            evidence,
            culprits,
            advice,
            contrast: None,
            code: Vec::new(),
        }
    }
}

/// A time as findings give it: to the nearest second.
pub(super) fn at(time: u64) -> String {
    units::clock(time + SECOND / 2, SECOND)
}

/// CPUs or threads, with one decimal unless that is a zero.
pub(super) fn amount(count: f64) -> String {
    if count < 0.095 {
        format!("{count:.2}").replace("0.00", "0")
    } else {
        format!("{count:.1}").trim_end_matches(".0").to_owned()
    }
}

pub(super) fn cpus(count: f64) -> String {
    let amount = amount(count);
    format!("{amount} CPU{}", if amount == "1" { "" } else { "s" })
}
