//! How a device's work is launched is what holds it up. This needs its operations to be timed.

use crate::diagnose::finding::{Cause, Culprit, Finding, Reason, at};
use crate::diagnose::period::Period;
use crate::diagnose::run::Run;
use crate::diagnose::thresholds::{DEVICE_STARVED, FEEDER_SHARE, STEADY, TINY_KERNEL};
use crate::model::units::{count, duration, percent};
use crate::model::{Id, Metric, Work, seconds};
use crate::timeline::DeviceView;

const TRANSFER_ADVICE: &str = "Keep data on the device between kernels, copy less or in a smaller type, and overlap copies with kernels on a second stream.";
const RAW_ADVICE: &str = "Release buffers so that the pool can reuse them, or raise the pool's limit.";
const SYNC_ADVICE: &str =
    "Synchronise once after many launches, and not after each. Reading a result back is a synchronisation too.";
const LAUNCH_ADVICE: &str = "Fuse the kernels, give each more work, or launch them as a graph.";
const QUEUE_ADVICE: &str =
    "The device is the bottleneck, so speed up its kernels. Do not read a timer around launches as their run time.";

fn raw_allocation(period: &Period, device: Id) -> Option<Reason> {
    let (stalled, number) =
        (period.rate(device, Metric::RawAllocationTime), period.totals.amount(device, Metric::RawAllocations));
    let because = format!(
        "{} allocations passed the pool's limit, and waited for the device {} of the time",
        count(number),
        percent(stalled.min(1.0))
    );
    (stalled >= FEEDER_SHARE).then(|| Reason::new(Cause::RawAllocation, "raw allocations", because, RAW_ADVICE))
}

/// Why a device runs no kernels for much of a period, where the way that it is fed explains that.
pub fn explain_idle(period: &Period, device: &DeviceView) -> Option<Reason> {
    let id = device.device_id()?;
    let (busy, in_kernels) = (period.rate(id, Metric::Busy), period.rate(id, Metric::KernelBusy));
    if busy - in_kernels >= (1.0 - in_kernels) / 2.0 {
        return Some(Reason::new(
            Cause::TransferBound,
            "copies",
            format!("they fill {} of its time", percent(busy - in_kernels)),
            TRANSFER_ADVICE,
        ));
    }
    let kernels = period.totals.kernels();
    let launches: f64 = kernels
        .iter()
        .filter(|totals| totals.kernel.device == id && totals.kernel.work == Work::Kernel)
        .map(|totals| totals.count)
        .sum();
    let (each, gap) = (in_kernels * period.time / launches.max(1.0), (1.0 - busy) * period.time / launches.max(1.0));
    let syncs = period.totals.amount(id, Metric::Syncs);
    // Longer gaps than a launch or a wake-up can take are the feeder's own doing.
    let sync_stall =
        syncs >= launches / 4.0 && period.rate(id, Metric::SyncTime) >= FEEDER_SHARE && gap < 10.0 * TINY_KERNEL;
    let because = format!("its kernels take {} each, with {} between them", duration(each), duration(gap));
    raw_allocation(period, id).or(match () {
        () if launches == 0.0 => None,
        () if sync_stall => {
            Some(Reason::new(Cause::SyncStall, "a synchronisation after nearly every launch", because, SYNC_ADVICE))
        }
        () if each < TINY_KERNEL && gap < 3.0 * TINY_KERNEL => {
            Some(Reason::new(Cause::LaunchBound, "tiny kernels", because, LAUNCH_ADVICE))
        }
        () => None,
    })
}

/// The feeder is held up, though the device may be busy. That costs the job no time that can be seen.
pub fn find(run: &Run, device: &DeviceView) -> Option<Finding> {
    let (id, about) = device.device.as_ref()?;
    let span = about.worked.filter(|worked| worked.length() >= STEADY / 3)?;
    let period = Period::new(run.timeline, &[span]);
    let (blocked, number) = (period.rate(*id, Metric::BlockedTime), period.totals.amount(*id, Metric::BlockedLaunches));
    let because = format!("{} launches waited for room, {} of the time", count(number), percent(blocked.min(1.0)));
    let is_device_slower = period.rate(*id, Metric::Busy) >= DEVICE_STARVED;
    let full = (blocked >= FEEDER_SHARE && is_device_slower)
        .then(|| Reason::new(Cause::QueueFull, "a full queue", because, QUEUE_ADVICE));
    let reason =
        raw_allocation(&period, *id).filter(|_| is_device_slower).or(full)?.blaming([Culprit::named(device.label())]);
    let lost = if reason.cause == Cause::RawAllocation {
        (1.0 - period.rate(*id, Metric::Busy)).max(0.0) * seconds(span.length())
    } else {
        0.0
    };
    Some(reason.finding(
        &format!("From {} the threads that feed {} were held up by", at(span.start), device.label()),
        span,
        lost,
    ))
}
