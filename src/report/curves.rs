//! The shape of a sweep: a plateau, a knee, a staircase, and the ceiling that it meets.

use crate::model::units::{self, figure, figure_title, significant};
use crate::timeline::PointResult;

/// Within this share of the best, a figure is as good as the best.
const PLATEAU: f64 = 0.1;
/// How far from proportional a time may grow and still be called so.
const PROPORTIONAL_WITHIN: f64 = 0.2;
/// A ceiling binds from this share of it up.
const BINDS: f64 = 0.6;

/// Points that differ in one parameter.
pub struct Curve<'a> {
    pub points: Vec<&'a PointResult>,
    pub against: &'a str,
    pub plotted: &'a str,
}

impl Curve<'_> {
    pub fn conclusions(&self) -> Vec<String> {
        let shape = self
            .staircase()
            .or_else(|| self.scaling())
            .or_else(|| self.proportion())
            .or_else(|| self.knee())
            .or_else(|| self.ranking());
        [shape, self.ceiling()].into_iter().flatten().collect()
    }

    fn x(&self, point: &PointResult) -> Option<f64> {
        point.about.parameters.get(self.against)?.as_f64()
    }

    fn at(&self, point: &PointResult) -> String {
        point.settings(&[self.against])
    }

    fn y(&self, point: &PointResult) -> f64 {
        point.get(self.plotted).unwrap_or(f64::NAN)
    }

    fn is_more_better(&self) -> bool {
        self.plotted.ends_with("_per_s") || !(self.plotted.ends_with("_s") || self.plotted.ends_with("_bytes"))
    }

    fn ranked(&self) -> Vec<&PointResult> {
        let mut ranked: Vec<_> = self.points.iter().copied().filter(|point| self.y(point).is_finite()).collect();
        let sign = if self.is_more_better() { -1.0 } else { 1.0 };
        ranked.sort_by(|a, b| (sign * self.y(a)).total_cmp(&(sign * self.y(b))));
        ranked
    }

    fn staircase(&self) -> Option<String> {
        let step = |pair: &[&PointResult]| {
            let [groups, waves, time] =
                ["groups", "waves", "elapsed_s"].map(|name| pair[0].get(name).zip(pair[1].get(name)));
            let (groups, waves, time) = (groups?, waves?, time?);
            (groups.1 == groups.0 + 1.0 && waves.1 > waves.0).then_some((groups.0, time.1 / time.0, waves.1 / waves.0))
        };
        let steps: Vec<_> = self.points.windows(2).filter_map(step).collect();
        let rise = steps.iter().map(|(_, measured, predicted)| (measured - 1.0) / (predicted - 1.0)).sum::<f64>()
            / steps.len() as f64;
        let verdict = match rise {
            0.6.. => "A staircase",
            0.2.. => "A shallow staircase",
            _ => "No staircase shows",
        };
        let each = |&(groups, measured, predicted): &(f64, f64, f64)| {
            format!("{measured:.2}x after {} ({predicted:.2}x predicted)", units::count(groups))
        };
        let resident =
            units::counted(self.points[0].get("resident_groups").filter(|_| !steps.is_empty())? as usize, "group");
        Some(format!(
            "{verdict}: the device holds {resident} at once, and one more takes {}.",
            steps.iter().take(4).map(each).collect::<Vec<_>>().join(", ")
        ))
    }

    fn scaling(&self) -> Option<String> {
        let (first, last) = (self.points.first()?, self.points.last()?);
        let (speedup, efficiency) = (last.get("speedup")?, last.get("efficiency")?);
        let by_units = first.get("units") != last.get("units");
        let size = |point: &PointResult| {
            if by_units {
                units::counted(point.get("units").unwrap_or(0.0) as usize, "unit")
            } else {
                units::counted(point.workers(), "worker")
            }
        };
        let mut text = format!(
            "{} do {speedup:.2} times the work of {}: an efficiency of {}.",
            size(last),
            size(first),
            units::percent(efficiency)
        );
        let room =
            last.get("resident_groups").zip(last.get("groups")).map(|(resident, groups)| (resident / groups).floor());
        if let Some(room) = room.filter(|&room| !by_units && room > 1.0) {
            text += &format!(" A device has room for {} of these kernels at once.", units::count(room));
        }
        if first.get("persistent_groups").is_some() {
            text += " The device cannot be divided, so each unit is one persistent group.";
        }
        Some(text)
    }

    fn proportion(&self) -> Option<String> {
        let (first, last) = (self.points.first().filter(|_| self.plotted == "elapsed_s")?, self.points.last()?);
        let (factor, slowdown) = (self.x(last)? / self.x(first)?, last.time.median / first.time.median);
        let is_proportional = (slowdown / factor - 1.0).abs() <= PROPORTIONAL_WITHIN;
        let [times, slower] = [factor, slowdown].map(significant);
        let verdict = if is_proportional { "in proportion" } else { "not in proportion" };
        (factor.is_normal() && slowdown.is_normal() && factor != 1.0 && (is_proportional || slowdown > 1.0 + PLATEAU))
            .then(|| {
                format!("{times} times the {} took {slower} times the synchronised time: {verdict}.", self.against)
            })
    }

    fn knee(&self) -> Option<String> {
        let mut points = self
            .points
            .iter()
            .map(|&point| Some((self.x(point)?, point)))
            .collect::<Option<Vec<_>>>()
            .filter(|points| points.len() > 2)?;
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (best, title) = (self.y(self.ranked().first()?), figure_title(self.plotted));
        let is_good = |(_, point): &(f64, &PointResult)| (self.y(point) / best - 1.0).abs() <= PLATEAU;
        let (from, to, last) = (points.iter().position(is_good)?, points.iter().rposition(is_good)?, points.len() - 1);
        let ([start, end], best) = ([from, to].map(|index| self.at(points[index].1)), figure(self.plotted, best));
        Some(match (from, to) {
            _ if points.iter().all(is_good) => {
                format!("A plateau: {title} stays within 10% of {best}, whatever the {}.", self.against)
            }
            _ if !points[from..=to].iter().all(is_good) => return None,
            _ if from == last => format!("No knee: {title} is still improving at {end}, where it is {best}."),
            (0, _) => format!("A knee at {end}: {title} is near {best} up to there, and worse beyond."),
            _ if to == last => format!("A knee at {start}: from there on, {title} stays within 10% of {best}."),
            _ if from == to => format!("A peak at {start}: {title} is {best}, and worse on both sides."),
            _ => format!("A plateau from {start} to {end}: {title} is near {best}, and worse on both sides."),
        })
    }

    fn ranking(&self) -> Option<String> {
        let (ranked, title) = (self.ranked(), figure_title(self.plotted));
        let &[best, .., worst] = &ranked[..] else { return None };
        let [high, low] = [best, worst].map(|point| figure(self.plotted, self.y(point)));
        let noise = 2.0 * best.time.noise().hypot(worst.time.noise());
        Some(if (self.y(worst) / self.y(best) - 1.0).abs() <= noise.max(0.01) {
            format!("The {} makes no difference to {title}, which is {high}.", self.against)
        } else {
            format!("For {title}, {} is best with {high}, and {} worst with {low}.", self.at(best), self.at(worst))
        })
    }

    fn ceiling(&self) -> Option<String> {
        let ranked = self.ranked();
        let shares = ranked
            .first()?
            .metrics
            .iter()
            .filter_map(|(name, share)| Some((name.strip_prefix("share_of_")?.replace('_', " "), share.as_f64()?)));
        let mut shares: Vec<_> = shares.collect();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        // What a run clearly passes is a yardstick, and no ceiling.
        let is_yardstick = |share: f64| share > 1.0 + 2.0 * PLATEAU;
        let verdict = match shares.iter().find(|(_, share)| !is_yardstick(*share)) {
            Some((name, BINDS..)) => format!(", so the limit is `{name}`"),
            Some(_) => ", so no measured limit binds".to_owned(),
            None => String::new(),
        };
        let each = |(name, share): &(String, f64)| {
            if is_yardstick(*share) {
                format!("{} times `{name}`", significant(*share))
            } else {
                format!("{} of `{name}`", units::percent(*share))
            }
        };
        (!shares.is_empty()).then(|| {
            format!("At best it reaches {}{verdict}.", shares.iter().map(each).collect::<Vec<_>>().join(" and "))
        })
    }
}
