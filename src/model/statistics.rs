//! Summaries of repeated measurements that outliers do not sway.

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    let (low, high) = (values.get(values.len().checked_sub(1)? / 2)?, values[values.len() / 2]);
    Some((low + high) / 2.0)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Repeats {
    pub median: f64,
    /// The median absolute deviation, scaled to be the standard deviation of normal values.
    pub spread: f64,
    /// The standard error of the median.
    pub error: f64,
}

impl Repeats {
    pub fn of(values: &[f64]) -> Option<Self> {
        let middle = median(values.to_vec())?;
        let spread = 1.4826 * median(values.iter().map(|value| (value - middle).abs()).collect())?;
        Some(Self { median: middle, spread, error: 1.2533 * spread / (values.len() as f64).sqrt() })
    }

    /// The error as a share of the median.
    pub fn noise(&self) -> f64 {
        self.error / self.median.max(f64::MIN_POSITIVE)
    }

    /// Over 3.5 deviations out, and over 1%, since very steady values have hardly any deviation.
    pub fn is_outlier(&self, value: f64) -> bool {
        (value - self.median).abs() > (3.5 * self.spread).max(self.median / 100.0)
    }
}
