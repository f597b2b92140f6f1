//! Durations in fixed logarithmic buckets, so that histograms of any two intervals add up.

use std::collections::BTreeMap;

use super::Nanos;

/// 64 buckets to each doubling: a bucket's middle is within 0.8% of all that it holds.
const PRECISION_BITS: u32 = 6;

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: BTreeMap<u16, f64>,
}

impl Histogram {
    pub const BUCKETS: u16 = (65 - PRECISION_BITS as u16) << PRECISION_BITS;

    pub fn bucket_of(duration: Nanos) -> u16 {
        let shift = (duration | 1).ilog2().saturating_sub(PRECISION_BITS);
        ((shift << PRECISION_BITS) + (duration >> shift) as u32) as u16
    }

    pub fn middle_of(bucket: u16) -> Nanos {
        let shift = u32::from(bucket >> PRECISION_BITS).saturating_sub(1);
        let lowest = (Nanos::from(bucket) - (Nanos::from(shift) << PRECISION_BITS)) << shift;
        lowest + ((1 << shift) >> 1)
    }

    pub fn add(&mut self, bucket: u16, count: f64) {
        *self.counts.entry(bucket).or_default() += count;
    }

    /// Each duration seen, in rising order, with how often.
    pub fn counts(&self) -> impl Iterator<Item = (Nanos, f64)> {
        self.counts.iter().map(|(&bucket, &count)| (Self::middle_of(bucket), count))
    }

    pub fn quantile(&self, share: f64) -> Option<Nanos> {
        let mut remaining = share * self.counts.values().sum::<f64>() * (1.0 - 1e-12);
        self.counts().find_map(|(duration, count)| {
            remaining -= count;
            (remaining <= 0.0).then_some(duration)
        })
    }
}
