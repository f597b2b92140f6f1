//! Another program uses the job's GPU.

use crate::diagnose::finding::{Cause, Culprit, Finding, Reason, at};
use crate::diagnose::names;
use crate::diagnose::period::Period;
use crate::diagnose::run::Run;
use crate::diagnose::thresholds::SHARED;
use crate::model::units::percent;
use crate::model::{GpuUser, Metric, WHOLE, seconds};
use crate::timeline::{DeviceView, Grid};

const ADVICE: &str = "Give the job a GPU of its own with CUDA_VISIBLE_DEVICES, or stop the other program.";

pub fn find(run: &Run, device: &DeviceView) -> Option<Finding> {
    let mut users = run.timeline.all::<GpuUser>();
    users.retain(|(_, user)| Some(user.gpu) == device.gpu_id());
    let is_used = users.iter().any(|(_, user)| user.in_job == Some(true));
    users.retain(|(_, user)| is_used && user.in_job == Some(false));
    let ids: Vec<_> = users.iter().map(|&(id, _)| id).collect();
    let is_shared = |grid: Grid| {
        let window = run.window(grid, &ids);
        let taken =
            |column| ids.iter().filter_map(|&id| window.stat(id, Metric::Utilization, column).mean()).sum::<f64>();
        (0..grid.columns).map(|column| Some(f64::from(taken(column) >= SHARED * WHOLE as f64))).collect()
    };
    let span = (!ids.is_empty()).then(|| run.longest_spell(&is_shared))??;
    let period = Period::new(run.timeline, &[span]);
    users.retain(|&(id, _)| period.share(id, Metric::Utilization) > Some(SHARED / 4.0));
    let taken = users.iter().filter_map(|&(id, _)| period.share(id, Metric::Utilization)).sum::<f64>().min(1.0);
    let name = |user: &GpuUser| user.name.clone().unwrap_or_default();
    let who = names::list(users.iter().map(|(_, user)| format!("{} ({})", name(user), user.pid)).collect());
    let reason = Reason::new(
        Cause::GpuShared,
        "another program",
        format!("{who} kept it busy {} of the time", percent(taken)),
        ADVICE,
    );
    let lead = format!("From {} the job shared {} with", at(span.start), device.label());
    Some(reason.blaming(users.iter().map(|(_, user)| Culprit::named(name(user)))).finding(
        &lead,
        span,
        taken * seconds(span.length()),
    ))
}
