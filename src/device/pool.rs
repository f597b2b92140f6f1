//! The allocation policy of array libraries, above any back end: reuse pooled blocks, and past the
//! pool's limit wait for the device and allocate raw.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::PoolUsage;

/// How an allocation was served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocation {
    Reused,
    /// The pool had to grow.
    Miss,
    Raw,
}

#[derive(Default)]
struct Gauge {
    now: AtomicU64,
    peak: AtomicU64,
}

impl Gauge {
    fn change(&self, from: u64, to: u64) {
        let change = to.wrapping_sub(from);
        self.peak.fetch_max(self.now.fetch_add(change, Relaxed).wrapping_add(change), Relaxed);
    }

    fn take_peak(&self) -> u64 {
        let now = self.now.load(Relaxed);
        self.peak.swap(now, Relaxed).max(now)
    }
}

/// What all the streams of one device hold together.
#[derive(Default)]
pub struct Pool {
    limit: AtomicU64,
    /// The part of `used` that came from the pool.
    pooled: AtomicU64,
    used: Gauge,
    reserved: Gauge,
    in_flight: Gauge,
}

impl Pool {
    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub fn set_limit(&self, bytes: u64) {
        self.limit.store(bytes, Relaxed);
    }

    /// The most memory that was held since the last call.
    pub fn take_peak(&self) -> PoolUsage {
        PoolUsage { used: self.used.take_peak(), reserved: self.reserved.take_peak() }
    }

    /// The most operations that were in flight since the last call.
    pub fn take_peak_in_flight(&self) -> u64 {
        self.in_flight.take_peak()
    }

    /// Claims room under the limit, if there is any.
    pub(super) fn admit(&self, bytes: u64) -> bool {
        self.pooled
            .fetch_update(Relaxed, Relaxed, |held| held.checked_add(bytes).filter(|&sum| sum <= self.limit()))
            .is_ok()
    }

    pub(super) fn give_back(&self, bytes: u64) {
        self.pooled.fetch_sub(bytes, Relaxed);
    }

    /// Replaces one stream's share.
    pub(super) fn update(&self, from: PoolUsage, to: PoolUsage) {
        self.reserved.change(from.reserved, to.reserved);
        self.used.change(from.used, to.used);
    }

    pub(super) fn update_in_flight(&self, from: usize, to: usize) {
        self.in_flight.change(from as u64, to as u64);
    }
}
