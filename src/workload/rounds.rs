//! Keeps workers in step, and decides when a point has been repeated enough.

use parking_lot::Mutex;

use super::gates::Barrier;
use crate::model::statistics::Repeats;
use crate::model::{Ending, Nanos, Span};

/// The standard error of the median, as a share of it.
const NOISE_GOAL: f64 = 0.005;
/// Fewer trials can agree by chance.
const FEWEST_TO_SETTLE: usize = 7;
const FEWEST: usize = 3;
const MOST: usize = 2000;

pub struct Rounds {
    /// Every worker of the point is a member.
    pub barrier: Barrier,
    /// Each from its first worker's start to its last one's end.
    spans: Mutex<Vec<Span>>,
}

impl Rounds {
    pub fn new(barrier: Barrier) -> Self {
        Self { barrier, spans: Mutex::default() }
    }

    /// Waits for the others to end this round too. All get the same answer.
    pub fn end(&self, round: usize, span: Span, time_limit: Nanos) -> Option<Ending> {
        match &mut *self.spans.lock() {
            spans if spans.len() > round => spans[round] = spans[round].hull(span),
            spans => spans.push(span),
        }
        let now = self.barrier.wait();
        let (began, times) = {
            let spans = self.spans.lock();
            (spans[0].start, spans[..=round].iter().map(|span| span.length() as f64).collect::<Vec<_>>())
        };
        const ENDINGS: [Option<Ending>; 4] =
            [None, Some(Ending::Settled), Some(Ending::TimeLimit), Some(Ending::Counted)];
        let vote = match times.len() {
            FEWEST_TO_SETTLE.. if Repeats::of(&times)?.noise() < NOISE_GOAL => 1,
            FEWEST.. if now.saturating_sub(began) >= time_limit => 2,
            MOST.. => 3,
            _ => 0,
        };
        ENDINGS[self.barrier.agree(vote) as usize]
    }
}
