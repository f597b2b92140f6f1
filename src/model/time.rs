//! The recording's clock, and intervals on it.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A duration, or a time since the start of the recording.
pub type Nanos = u64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

pub fn seconds(time: Nanos) -> f64 {
    time as f64 / 1e9
}

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// Time since boot: it ignores steps of the wall clock and shows a suspend as a gap.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub origin: Nanos,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: since_boot() }
    }

    pub fn now(self) -> Nanos {
        since_boot().saturating_sub(self.origin)
    }
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu_time() -> Nanos {
    read(ClockId::ThreadCPUTime)
}

fn since_boot() -> Nanos {
    read(ClockId::Boottime)
}

fn read(clock: ClockId) -> Nanos {
    let time = clock_gettime(clock);
    time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
}

/// The half-open interval from `start` to `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub start: Nanos,
    pub end: Nanos,
}

impl Span {
    pub fn new(start: Nanos, end: Nanos) -> Self {
        Self { start, end: end.max(start) }
    }

    pub fn ending(end: Nanos, length: Nanos) -> Self {
        Self::new(end.saturating_sub(length), end)
    }

    pub fn length(self) -> Nanos {
        self.end.saturating_sub(self.start)
    }

    pub fn middle(self) -> Nanos {
        self.start + self.length() / 2
    }

    pub fn overlap(self, other: Span) -> Nanos {
        self.end.min(other.end).saturating_sub(self.start.max(other.start))
    }

    pub fn contains(self, time: Nanos) -> bool {
        (self.start..self.end).contains(&time)
    }

    pub fn encloses(self, other: Span) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn hull(self, other: Span) -> Span {
        Span::new(self.start.min(other.start), self.end.max(other.end))
    }

    /// The part of `amount`, spread evenly over this span, that falls before `time`.
    pub fn portion_before(self, time: Nanos, amount: u64) -> u64 {
        if time >= self.end {
            return amount;
        }
        let elapsed = u128::from(time.saturating_sub(self.start));
        (u128::from(amount) * elapsed / u128::from(self.length().max(1))) as u64
    }
}
