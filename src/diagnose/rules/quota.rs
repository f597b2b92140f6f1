//! A cgroup's quota throttles the job.

use super::HeldBack;
use crate::diagnose::finding::{Cause, Reason, cpus};
use crate::diagnose::shift::Shift;
use crate::diagnose::thresholds::{AT_LIMIT, HELD_BACK, THROTTLED_PERIODS};
use crate::model::units::percent;
use crate::model::{Id, Metric};

const ADVICE: &str = "Raise the CPU limit of the container or cgroup, or use no more threads than the quota has CPUs.";

/// The reason and the quota, if one binds.
fn binding(shift: &Shift) -> Option<(Reason, f64)> {
    let (after, quota) = (shift.after, shift.after.share(Id::JOB, Metric::Quota)?);
    let throttled =
        after.totals.amount(Id::JOB, Metric::ThrottledPeriods) / after.totals.amount(Id::JOB, Metric::Periods).max(1.0);
    let whose = if after.running() < AT_LIMIT * quota { ", which it shares with other programs" } else { "" };
    let reason =
        Reason::new(Cause::CpuQuota, "a CPU quota", format!("its cgroup allows {}{whose}", cpus(quota)), ADVICE);
    let evidence = format!(
        "{} of the quota's periods ended in throttling, while the machine had {} idle.",
        percent(throttled),
        cpus(after.idle())
    );
    (throttled >= THROTTLED_PERIODS).then(|| (reason.shown_by([evidence]), quota))
}

pub fn explain(shift: &Shift) -> Option<Reason> {
    let throttled = |period: &crate::diagnose::period::Period| period.rate(Id::JOB, Metric::Throttled);
    let has_tightened = |quota: f64| {
        shift.before.running() > quota / AT_LIMIT.sqrt() || throttled(shift.after) > 2.0 * throttled(shift.before)
    };
    binding(shift).filter(|&(_, quota)| has_tightened(quota)).map(|(reason, _)| reason)
}

pub fn held_back(shift: &Shift) -> HeldBack {
    let (running, allowed) = (shift.after.running(), shift.after.totals.mean(Id::JOB, Metric::AllowedCpus)?);
    let could_use = shift.demand().max(running + shift.after.rate(Id::JOB, Metric::Throttled)).min(allowed);
    binding(shift).filter(|_| running <= (1.0 - HELD_BACK / 2.0) * could_use).map(|(reason, _)| (reason, could_use))
}
