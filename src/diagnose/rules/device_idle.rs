//! A device idles. If the threads that feed it show why, that is the finding, and this its symptom.

use super::{feeder, waiting};
use crate::diagnose::finding::{Cause, Culprit, Finding, Reason};
use crate::diagnose::names;
use crate::diagnose::period::Period;
use crate::diagnose::run::Run;
use crate::diagnose::shift::{Shift, culprits};
use crate::diagnose::thresholds::{DEVICE_HEALTHY, DEVICE_STARVED, MOSTLY, NEVER_WAITS, STEADY, TAKING_PART, WORKING};
use crate::model::units::percent;
use crate::model::{GpuUser, Metric, Span, WHOLE, Wait, seconds};
use crate::timeline::{DeviceView, Grid};

const ADVICE: &str = "Prepare input ahead of the device: more loader workers, prefetching, and no logging or other waits between launches.";

fn users(run: &Run, device: &DeviceView) -> Vec<GpuUser> {
    run.timeline
        .all::<GpuUser>()
        .into_iter()
        .map(|(_, user)| user)
        .filter(|user| Some(user.gpu) == device.gpu_id())
        .collect()
}

/// False only for a GPU whose users are all known to be other programs.
pub fn is_the_jobs(run: &Run, device: &DeviceView) -> bool {
    let users = users(run, device);
    // Most machines have such a GPU only for their display.
    let is_drm = device.gpu.as_ref().is_some_and(|(_, gpu)| gpu.drm_driver.is_some());
    device.device.is_some() || (users.is_empty() && !is_drm) || users.iter().any(|user| user.in_job != Some(false))
}

/// Causes that say no more than that threads wait, which they also do for a device.
pub fn is_mere_waiting(cause: Cause) -> bool {
    matches!(cause, Cause::Sleeping | Cause::PipeWait | Cause::Unexplained)
}

/// The share of each column in which kernels ran.
fn busy(run: &Run, device: &DeviceView, grid: Grid) -> Vec<Option<f64>> {
    match (device.device_id(), device.gpu_id()) {
        (Some(id), _) => run.window(grid, &[id]).rates(id, Metric::KernelBusy),
        (_, Some(id)) => {
            run.window(grid, &[id]).values(id, Metric::Utilization, |stat| Some(stat.mean()? / WHOLE as f64))
        }
        _ => Vec::new(),
    }
}

fn mean_busy(run: &Run, device: &DeviceView, span: Span) -> Option<f64> {
    busy(run, device, Grid::single(span)).pop()?
}

/// A timed device is judged only up to its last finished operation while another is under way.
fn known_span(run: &Run, device: &DeviceView) -> Option<Span> {
    let Some((id, about)) = &device.device else { return Some(Span::new(run.steady.start, run.timeline.end())) };
    let (worked, end) = (about.worked?, run.timeline.end());
    let latest = run.window(Grid::single(Span::ending(end, run.interval)), &[*id]);
    let is_idle = latest.stat(*id, Metric::InFlight, 0).max() == Some(0.0) && run.steady.end == end;
    Some(Span::new(worked.start.max(run.steady.start), if is_idle { end } else { worked.end.min(end) }))
}

pub fn find(run: &Run, device: &DeviceView, findings: &mut Vec<Finding>) {
    let Some(span) = known_span(run, device).filter(|_| is_the_jobs(run, device)) else { return };
    let has_own_work = device.device.is_some() || !users(run, device).is_empty();
    // Threads may well rest while the device that they feed is busy.
    let is_harmless = |finding: &Finding| {
        let is_rest = is_mere_waiting(finding.cause)
            || matches!(finding.cause, Cause::LockContention | Cause::Straggler | Cause::WorkersExited);
        is_rest && mean_busy(run, device, finding.span) >= Some(DEVICE_HEALTHY)
    };
    findings.retain(|finding| !(has_own_work && !device.is_cpu() && is_harmless(finding)));

    let drops = run.drops(&|grid| busy(run, device, grid), span);
    for drop in drops.iter().filter(|drop| drop.low < DEVICE_HEALTHY) {
        let lead = format!(
            "{} {} fell from {} to {} busy",
            drop.when(),
            device.label(),
            percent(drop.high.min(1.0)),
            percent(drop.low)
        );
        let periods = [&drop.before, &drop.after].map(|spans| Period::new(run.timeline, spans));
        account_for(run, device, &periods, (&lead, drop.span, drop.lost), findings);
    }
    let first =
        Span::new(span.start, drops.iter().find(|drop| !drop.recovers).map_or(span.end, |drop| drop.span.start));
    let is_starved = |&busy: &f64| busy < DEVICE_STARVED && first.length() >= STEADY && has_own_work;
    if let Some(busy) = mean_busy(run, device, first).filter(is_starved) {
        let (lead, periods) = (
            format!("From the start {} was only {} busy", device.label(), percent(busy)),
            [(); 2].map(|()| Period::new(run.timeline, &[first])),
        );
        // A program that holds a GPU and does nothing at all is a server at rest.
        let is_at_work = busy >= WORKING / 10.0
            || periods[1].running() >= WORKING
            || periods[1].rate(crate::model::Id::JOB, Metric::ReadBytes) > 0.0;
        if is_at_work {
            account_for(
                run,
                device,
                &periods,
                (&lead, Span::new(0, first.end), (1.0 - busy) * seconds(first.length())),
                findings,
            );
        }
    }
}

fn account_for(
    run: &Run,
    device: &DeviceView,
    [before, after]: &[Period; 2],
    (lead, span, lost): (&str, Span, f64),
    findings: &mut Vec<Finding>,
) {
    let coincides = |finding: &Finding| {
        finding.span.overlap(span) > span.length().max(finding.span.length()) / 2 && finding.lost > 0.0
    };
    let own = feeder::explain_idle(after, device);
    // The host device's own thread idles with it, and looks like any other that waits.
    let is_symptom = |finding: &Finding| {
        is_mere_waiting(finding.cause)
            || (own.is_some() && matches!(finding.cause, Cause::LockContention | Cause::Straggler))
    };
    findings.retain(|finding| !(coincides(finding) && is_symptom(finding)));
    if let Some(root) = findings.iter_mut().find(|finding| coincides(finding) && finding.cause != Cause::GpuStarved) {
        root.evidence.push(format!("{lead}, for want of work."));
        root.lost = root.lost.max(lost);
        return;
    }
    let reason = own
        .unwrap_or_else(|| starved(&Shift::new(run.timeline, before, after)))
        .blaming([Culprit::named(device.label())]);
    findings.push(reason.finding(&format!("{lead} because of"), span, lost));
}

fn starved(shift: &Shift) -> Reason {
    let takes_part = |actor: &crate::diagnose::shift::Actor| actor.is_worker || actor.after.wakeups >= 1.0;
    let mostly =
        |wait| shift.those(|actor| takes_part(actor) && actor.after.wait(wait) >= MOSTLY * actor.after.account.total());
    // Idle helpers wait on sockets too, so only a change counts against the network.
    let roots = [(Wait::Disk, mostly(Wait::Disk)), (Wait::Network, waiting::slowed_by(shift, Wait::Network))];
    if let Some(reason) =
        roots.iter().find(|(_, slow)| !slow.is_empty()).and_then(|(wait, slow)| waiting::reason(shift, *wait, slow))
    {
        return reason;
    }
    let computing = shift.those(|actor| actor.after.active() >= NEVER_WAITS);
    let asleep: Vec<_> = mostly(Wait::Timer)
        .into_iter()
        .filter(|actor| actor.is_worker || actor.after.wakeups < TAKING_PART.1 * actor.before.wakeups)
        .collect();
    let (feeders, because) = match (&computing[..], &asleep[..]) {
        ([_, ..], _) => {
            (&computing, format!("{} on the CPU meanwhile", names::doing(&computing, "computes", "compute")))
        }
        (_, [_, ..]) => (&asleep, format!("{} meanwhile", names::doing(&asleep, "sleeps", "sleep"))),
        _ => (&computing, "the job's threads launch too little, and none of them is busy".to_owned()),
    };
    Reason::new(Cause::GpuStarved, "a lack of input", because, ADVICE).blaming(culprits(feeders))
}
