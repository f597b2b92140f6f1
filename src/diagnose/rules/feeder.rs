//! How a device's work is launched is what holds it up. This needs its operations to be timed.

use crate::diagnose::finding::{Cause, Culprit, Finding, Reason, at};
use crate::diagnose::period::Period;
use crate::diagnose::run::Run;
use crate::diagnose::thresholds::{DEVICE_STARVED, FEEDER_SHARE, GAPS_EXPLAIN, STEADY};
use crate::model::text::shorten;
use crate::model::units::{count, duration, or_unknown, percent};
use crate::model::{Device, Histogram, Id, Idle, Metric, Range, Work, seconds};
use crate::timeline::DeviceView;

const TRANSFER_ADVICE: &str = "Keep data on the device between kernels, copy less and from pinned memory, and overlap copies with kernels on a second stream.";
pub const INPUT_ADVICE: &str = "Prepare input ahead of the device: more loader workers, prefetching, and no logging or other waits between launches.";
const RAW_ADVICE: &str =
    "Reuse buffers, or take them from a pool that is large enough and is not emptied between steps.";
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

/// Why a device runs no kernels for much of a period, by what its gaps were put down to.
pub fn explain_idle(period: &Period, device: &DeviceView) -> Option<Reason> {
    let id = device.device_id()?;
    let (busy, in_kernels) = (period.rate(id, Metric::Busy), period.rate(id, Metric::KernelBusy));
    let (copying, gaps) = (busy - in_kernels, period.totals.idle(id));
    let time = |kinds: &[Idle]| {
        gaps.iter().filter(|(why, _)| kinds.contains(why)).map(|(_, time)| time / period.time).sum::<f64>()
    };
    let kernels = period.totals.kernels();
    let mut durations = Histogram::default();
    for totals in kernels.iter().filter(|totals| totals.kernel.device == id && totals.kernel.work == Work::Kernel) {
        totals.histogram.counts().for_each(|(time, count)| durations.add(Histogram::bucket_of(time), count));
    }
    let usual = or_unknown(durations.quantile(0.5), |time| duration(time as f64));
    let often = |metric| count(period.totals.amount(id, metric));
    let of_idle = |kinds: &[Idle]| format!("{} of the idle time", percent(time(kinds) / time(&Idle::ALL)));
    let staging = if time(&[Idle::Copy]) >= 0.01 {
        format!(", and staging them {}", percent(time(&[Idle::Copy])))
    } else {
        String::new()
    };
    let candidates = [
        (
            copying + time(&[Idle::Copy]),
            Reason::new(
                Cause::TransferBound,
                "copies",
                format!("they fill {} of its time{staging}", percent(copying)),
                TRANSFER_ADVICE,
            ),
        ),
        (
            time(&[Idle::Input]),
            Reason::new(
                Cause::GpuStarved,
                "a lack of input",
                format!("{} goes to loading it", of_idle(&[Idle::Input])),
                INPUT_ADVICE,
            ),
        ),
        (
            time(&[Idle::Launch]),
            Reason::new(
                Cause::LaunchBound,
                "tiny kernels",
                format!(
                    "the median one takes {usual}, and {} is in short gaps between launches",
                    of_idle(&[Idle::Launch])
                ),
                LAUNCH_ADVICE,
            ),
        ),
        (
            time(&[Idle::Sync]),
            Reason::new(
                Cause::SyncStall,
                "synchronisations",
                format!("{} follows one that emptied its queue", of_idle(&[Idle::Sync])),
                SYNC_ADVICE,
            ),
        ),
        (
            time(&[Idle::Allocation]),
            Reason::new(
                Cause::RawAllocation,
                "raw allocations",
                format!(
                    "{} goes to {} calls that the driver has to serve",
                    of_idle(&[Idle::Allocation]),
                    often(Metric::RawAllocations)
                ),
                RAW_ADVICE,
            ),
        ),
        (
            time(&[Idle::FirstUse]),
            Reason::new(
                Cause::WarmUp,
                "first-use costs",
                format!("{} comes just before a kernel's first run", of_idle(&[Idle::FirstUse])),
                super::warm_up::ADVICE,
            ),
        ),
    ];
    let (most, reason) = candidates.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    (most >= GAPS_EXPLAIN * (1.0 - in_kernels)).then_some(reason)
}

/// Where the idle time went, and the named ranges that it fell in.
pub fn gap_evidence(period: &Period, device: &DeviceView) -> Vec<String> {
    let gaps = device.device_id().map_or(Vec::new(), |id| period.totals.idle(id));
    if gaps.iter().map(|(_, time)| time).sum::<f64>() < period.time / 20.0 {
        return Vec::new();
    }
    let mut ranges: Vec<_> = period
        .totals
        .each::<Range>()
        .map(|(id, range)| (range.name.as_str(), period.totals.amount(id, Metric::IdleWithin)))
        .collect();
    ranges.sort_by(|a, b| b.1.total_cmp(&a.1));
    let all_devices =
        period.totals.each::<Device>().flat_map(|(id, _)| period.totals.idle(id)).map(|(_, time)| time).sum();
    let listed = |lead: &str, parts: Vec<(&str, f64)>, whole: f64| {
        let large = parts.into_iter().filter(|&(_, time)| time >= whole / 20.0 && time > 0.0).take(4);
        let parts: Vec<_> =
            large.map(|(name, time)| format!("{} {}", shorten(name, 70), percent(time / whole))).collect();
        (!parts.is_empty()).then(|| format!("{lead}: {}.", parts.join(", ")))
    };
    let by_cause = gaps.iter().map(|&(why, time)| (why.in_words(), time)).collect();
    let lines = [
        listed("Idle time by what the launching thread did", by_cause, gaps.iter().map(|(_, time)| time).sum()),
        listed("By the range that it was in", ranges, all_devices),
    ];
    lines.into_iter().flatten().collect()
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
