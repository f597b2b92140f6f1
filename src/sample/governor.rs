//! Keeps the cost of sampling bounded, however many threads the job has.

use crate::model::{Nanos, SECOND, thread_cpu_time};

/// The sampler's share of one core, which leaves room for recording and drawing within 2%.
const BUDGET: f64 = 0.01;
const LONGEST_STRIDE: u64 = 64;

#[derive(Default)]
pub struct Governor {
    doublings: u32,
    /// When the cost was last judged, and this thread's CPU time then.
    judged: Option<(Nanos, Nanos)>,
    ticks: u64,
}

impl Governor {
    /// Over how many ticks the reads of the quietest threads are to be spread.
    pub fn stride(&mut self, now: Nanos) -> u64 {
        self.ticks += 1;
        // The first sample, which finds every thread, says nothing about later ones.
        if self.ticks > 1 && self.judged.is_none_or(|(at, _)| now >= at + SECOND) {
            let used = thread_cpu_time();
            if let Some((at, before)) = self.judged.replace((now, used)) {
                let excess = used.saturating_sub(before) as f64 / (now - at) as f64 / BUDGET;
                self.doublings = match excess {
                    1.0.. => (self.doublings + excess.log2() as u32 + 1).min(LONGEST_STRIDE.ilog2()),
                    ..0.25 => self.doublings.saturating_sub(2),
                    0.25..0.5 => self.doublings.saturating_sub(1),
                    _ => self.doublings,
                };
            }
        }
        1 << self.doublings
    }
}
