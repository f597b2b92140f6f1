//! A GPU reads busy, but power or heat has lowered its clock.

use crate::diagnose::finding::{Cause, Culprit, Finding, Reason, at};
use crate::diagnose::period::Period;
use crate::diagnose::run::Run;
use crate::diagnose::thresholds::{CLOCK_LOWERED, DEVICE_STARVED};
use crate::model::units::percent;
use crate::model::{Metric, WHOLE, seconds, throttle};
use crate::timeline::{DeviceView, Grid};

const ADVICE: &str = "Check the cooling and the airflow, and the power limit (`nvidia-smi -q -d PERFORMANCE,POWER`). Compare with the machine's other GPUs.";

pub fn find(run: &Run, device: &DeviceView) -> Option<Finding> {
    let gpu = device.gpu_id()?;
    let whole = run.window(Grid::single(run.timeline.span()), &[gpu]);
    let best = whole.stat(gpu, Metric::MaxFrequency, 0).max().or(whole.stat(gpu, Metric::Frequency, 0).max())?;
    // An idle GPU lowers its clock too, and for none of these reasons.
    let is_slowed = |grid: Grid| {
        let window = run.window(grid, &[gpu]);
        let judge = |column| {
            let mean = |metric| window.stat(gpu, metric, column).mean();
            let lowered_by = |(reason, _): (Metric, _)| {
                let limit = if reason == Metric::ThrottlePower { CLOCK_LOWERED.1 } else { CLOCK_LOWERED.0 };
                mean(reason) > Some(0.5 * WHOLE as f64)
                    && mean(Metric::Frequency).is_some_and(|clock| clock < limit * best)
            };
            Some(f64::from(
                mean(Metric::Utilization)? >= DEVICE_STARVED * WHOLE as f64 && throttle().into_iter().any(lowered_by),
            ))
        };
        (0..grid.columns).map(judge).collect()
    };
    let span = run.longest_spell(&is_slowed)?;
    let period = Period::new(run.timeline, &[span]);
    let (_, why) = throttle().into_iter().find(|&(reason, _)| period.share(gpu, reason) > Some(0.3))?;
    let (mean, clock) = (|metric| period.totals.mean(gpu, metric), period.totals.mean(gpu, Metric::Frequency)?);
    let because = format!(
        "it runs at {clock:.0} of {best:.0} MHz, though it reads {} busy",
        percent(period.share(gpu, Metric::Utilization)?)
    );
    let heat = mean(Metric::Temperature).map(|celsius| format!("It is at {celsius:.0} C."));
    let power = mean(Metric::Power)
        .zip(mean(Metric::PowerLimit))
        .map(|(power, limit)| format!("It draws {:.0} of {:.0} W.", power / 1e3, limit / 1e3));
    let reason = Reason::new(Cause::GpuThrottle, why, because, ADVICE)
        .shown_by(heat.into_iter().chain(power))
        .blaming([Culprit::named(device.label())]);
    Some(reason.finding(
        &format!("From {} {} was slowed by", at(span.start), device.label()),
        span,
        (1.0 - clock / best) * seconds(span.length()),
    ))
}
