//! The trials of a profile, grouped by their parameters.

use super::Timeline;
use crate::model::Trial;

/// One combination of parameters, with every worker's trials of it.
pub struct Point {
    pub trials: Vec<Trial>,
}

impl Point {
    pub fn parameters(&self) -> &serde_json::Map<String, serde_json::Value> {
        &self.trials[0].parameters
    }

    /// How many times the steps were repeated, however many workers did so.
    pub fn repeats(&self) -> usize {
        self.trials.chunk_by(|a, b| a.number == b.number).count()
    }

    pub fn median(&self, value: impl Fn(&Trial) -> f64) -> f64 {
        median(self.trials.iter().map(value).collect()).unwrap_or_default()
    }
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    let (low, high) = (values.get(values.len().checked_sub(1)? / 2)?, values[values.len() / 2]);
    Some((low + high) / 2.0)
}

impl Timeline {
    /// The trials that queries have met: all of them, after one over the whole recording.
    pub fn points(&self) -> Vec<Point> {
        let mut trials: Vec<_> = self.all::<Trial>().into_iter().map(|(_, trial)| trial).collect();
        trials.sort_by_key(|trial| (trial.point, trial.number));
        trials.chunk_by(|a, b| a.point == b.point).map(|trials| Point { trials: trials.to_vec() }).collect()
    }
}
