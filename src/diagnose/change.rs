//! Cuts a signal into stretches of constant level: the optimal partition by least squares, found
//! with PELT (Killick, Fearnhead and Eckley, 2012).

use super::thresholds::{CHANGE_PENALTY, LEAST_NOISE};
use crate::model::Span;
use crate::model::statistics::median;

/// A value over a span: one column, or the mean of many.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stretch {
    pub span: Span,
    pub level: f64,
}

impl Stretch {
    pub fn mean_of(parts: &[Stretch]) -> Stretch {
        let time: f64 = parts.iter().map(|part| part.span.length() as f64).sum();
        let area: f64 = parts.iter().map(|part| part.level * part.span.length() as f64).sum();
        Stretch {
            span: parts.iter().map(|part| part.span).reduce(Span::hull).unwrap_or_default(),
            level: area / time.max(1.0),
        }
    }
}

pub fn partition(samples: &[Stretch]) -> Vec<Stretch> {
    // Differences between neighbours measure the noise, and their median ignores the changes.
    let differences = samples.windows(2).map(|pair| (pair[1].level - pair[0].level).abs()).collect();
    let highest = samples.iter().map(|sample| sample.level).fold(1e-6, f64::max);
    let noise = (median(differences).unwrap_or(0.0) / 0.954).max(LEAST_NOISE * highest);
    let penalty = CHANGE_PENALTY * noise * noise * (samples.len().max(8) as f64).ln();

    let sums: Vec<_> = std::iter::once(0.0)
        .chain(samples.iter().scan(0.0, |sum, sample| (*sum += sample.level, Some(*sum)).1))
        .collect();
    // The sum of squares is the same for every partition, and is left out of the cost.
    let cost = |from: usize, to: usize| -(sums[to] - sums[from]).powi(2) / (to - from) as f64;
    let (mut best, mut cuts, mut candidates) = (vec![0.0], vec![0], vec![(0, 0.0)]);
    for end in 1..=samples.len() {
        candidates.iter_mut().for_each(|(start, total)| *total = best[*start] + cost(*start, end));
        let &(start, total) =
            candidates.iter().min_by(|a, b| a.1.total_cmp(&b.1)).expect("the last end is always kept");
        best.push(total + penalty);
        cuts.push(start);
        candidates.retain(|&(_, other)| other <= total + penalty);
        candidates.push((end, 0.0));
    }
    let ends = std::iter::successors(Some(samples.len()), |&end| Some(cuts[end])).take_while(|&end| end > 0);
    let mut stretches: Vec<_> = ends.map(|end| Stretch::mean_of(&samples[cuts[end]..end])).collect();
    stretches.reverse();
    stretches
}

/// The start of the sample at which the signal falls the most.
pub fn sharpest_fall(samples: &[Stretch]) -> Option<u64> {
    let gain = |&cut: &usize| {
        let (before, after) = samples.split_at(cut);
        (Stretch::mean_of(before).level - Stretch::mean_of(after).level) * ((before.len() * after.len()) as f64).sqrt()
    };
    (1..samples.len()).max_by(|a, b| gain(a).total_cmp(&gain(b))).map(|cut| samples[cut].span.start)
}
