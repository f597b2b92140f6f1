//! What `report --json` prints. Times are seconds from the start, and what is unknown is `null`.

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::diagnose::{self, Cause};
use crate::model::{self, Id, Machine, MarkKind, Metric, Mode, Note, Process, WHOLE, Wait, Work, seconds};
use crate::timeline::{Account, DeviceView, KernelTotals, PointResult, Results, ThreadTotals, Timeline, Totals};

const SCHEMA: u32 = 1;

#[derive(Default, Serialize)]
pub struct Summary {
    pub schema: u32,
    pub mode: Mode,
    pub title: String,
    pub host: String,
    pub started: Option<String>,
    pub duration_s: f64,
    pub complete: bool,
    /// A recorder is still writing it.
    pub growing: bool,
    pub damaged_bytes: u64,
    pub exit_code: Option<i32>,
    /// The recording was closed before the job ended.
    pub stopped_early: bool,
    pub samples: u64,
    pub lost_events: u64,
    pub thinned_spans: u64,
    /// Time in which nothing could be sampled.
    pub gap_s: f64,
    /// Time in which the quietest threads were read less often.
    pub slowed_sampling_s: f64,
    pub cpu_s: Option<f64>,
    pub job: Job,
    pub machine: MachineUse,
    pub threads: Vec<Thread>,
    pub processes: Vec<ProcessUse>,
    pub devices: Vec<Device>,
    pub kernels: Vec<Kernel>,
    /// Copies and memsets.
    pub transfers: Vec<Kernel>,
    pub warm_up: Vec<Kernel>,
    pub ranges: Vec<Range>,
    pub points: Vec<Point>,
    pub conclusions: Vec<String>,
    pub functions: Vec<super::functions::Function>,
    pub findings: Vec<Finding>,
    pub events: Vec<Event>,
    pub notes: Vec<String>,
    /// Why it is not complete.
    pub troubles: Vec<String>,
    /// The rest is for many recordings as one.
    pub recordings: Vec<Recording>,
    pub missing_ranks: Vec<u32>,
    pub clock_uncertainty_s: Option<f64>,
    #[serde(skip)]
    pub results: Results,
}

#[derive(Serialize)]
pub struct Recording {
    pub file: String,
    pub label: String,
    pub host: String,
    pub rank: Option<u32>,
    pub offset_s: f64,
    pub duration_s: f64,
    pub complete: bool,
    pub exit_code: Option<i32>,
    pub cpu_s: Option<f64>,
    pub waiting_percent: Option<f64>,
    /// Of a profile's last point.
    pub trial_s: Option<f64>,
    pub barrier_wait_s: Option<f64>,
    pub causes: Vec<Cause>,
}

/// Where something ran.
#[derive(Clone, Serialize)]
pub struct Place {
    pub host: String,
    pub rank: Option<u32>,
}

#[derive(Serialize)]
pub struct Range {
    #[serde(flatten)]
    pub place: Place,
    pub name: String,
    pub count: Option<u64>,
    pub total_s: Option<f64>,
    pub device_idle_s: f64,
}

#[derive(Default, Serialize)]
pub struct Job {
    pub capacity_cpus: Option<f64>,
    pub quota_cpus: Option<f64>,
    pub throttled_s: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    pub peak_swap_bytes: Option<u64>,
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
    pub cpu_pressure_s: Option<f64>,
    pub memory_pressure_s: Option<f64>,
    pub io_pressure_s: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct MachineUse {
    pub cpus: Option<f64>,
    pub cpu_s: Option<f64>,
    pub steal_s: Option<f64>,
    pub mean_clock_mhz: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
}

#[derive(Serialize)]
pub struct Thread {
    #[serde(flatten)]
    pub place: Place,
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub cpu_s: f64,
    pub user_s: f64,
    pub system_s: f64,
    pub runqueue_s: Option<f64>,
    pub wait_s: Map<String, Value>,
    pub voluntary_switches: u64,
    pub forced_switches: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub affinity: String,
    #[serde(skip)]
    pub account: Account,
}

#[derive(Serialize)]
pub struct ProcessUse {
    #[serde(flatten)]
    pub place: Place,
    pub pid: u32,
    pub name: String,
    pub command: Option<String>,
    pub in_job: bool,
    pub cpu_s: f64,
    pub peak_memory_bytes: Option<u64>,
}

#[derive(Serialize)]
pub struct Device {
    #[serde(flatten)]
    pub place: Place,
    pub id: String,
    pub name: String,
    pub backend: String,
    pub is_cpu: bool,
    pub uuid: Option<String>,
    pub reason: Option<String>,
    pub span_s: Option<f64>,
    pub busy_s: Option<f64>,
    pub kernel_busy_s: Option<f64>,
    pub idle_s: Map<String, Value>,
    pub copy_count: Option<u64>,
    pub memset_count: Option<u64>,
    pub mean_utilization_percent: Option<f64>,
    pub peak_used_bytes: Option<u64>,
    pub peak_reserved_bytes: Option<u64>,
    pub syncs: Option<u64>,
    pub pool_misses: Option<u64>,
    pub raw_allocations: Option<u64>,
    pub blocked_launches: Option<u64>,
    pub mean_clock_mhz: Option<f64>,
    pub mean_power_w: Option<f64>,
    pub peak_temperature_c: Option<f64>,
    pub throttled_percent: Map<String, Value>,
    pub lost_at_s: Option<f64>,
    pub processes: Vec<GpuUser>,
    #[serde(skip)]
    pub label: String,
}

#[derive(Serialize)]
pub struct GpuUser {
    pub pid: u32,
    pub name: Option<String>,
    pub in_job: Option<bool>,
    pub peak_memory_bytes: Option<u64>,
    pub mean_utilization_percent: Option<f64>,
}

#[derive(Serialize)]
pub struct Kernel {
    #[serde(flatten)]
    pub place: Place,
    pub name: String,
    pub device: String,
    pub count: u64,
    pub total_s: f64,
    pub median_s: Option<f64>,
    pub p99_s: Option<f64>,
    /// In the launch calls, all together.
    pub launch_s: Option<f64>,
    pub queue_s: Option<f64>,
}

#[derive(Serialize)]
pub struct Point {
    #[serde(flatten)]
    pub place: Place,
    pub parameters: Map<String, Value>,
    pub trials: usize,
    pub launch_s: f64,
    pub elapsed_s: f64,
    pub spread_s: f64,
    pub noise_percent: Option<f64>,
    pub ending: model::Ending,
    pub outliers: usize,
    pub metrics: Map<String, Value>,
    pub facts: Map<String, Value>,
    pub each_trial: Vec<Trial>,
}

#[derive(Serialize)]
pub struct Trial {
    pub number: u32,
    pub worker: String,
    pub launch_s: f64,
    pub elapsed_s: f64,
    pub throttled: bool,
    pub raw_allocations: u64,
    pub blocked_launches: u64,
}

#[derive(Serialize)]
pub struct Finding {
    pub cause: Cause,
    /// Among many recordings, the one that it cost most.
    pub rank: Option<u32>,
    pub start_s: f64,
    pub end_s: f64,
    pub lost_s: f64,
    pub summary: String,
    pub evidence: Vec<String>,
    pub culprits: Vec<String>,
    pub culprit_tids: Vec<u32>,
    pub code: Vec<diagnose::CodeChange>,
    pub advice: &'static str,
}

#[derive(Serialize)]
pub struct Event {
    pub at_s: f64,
    pub kind: MarkKind,
    pub text: String,
}

/// The figures of one subject, in the report's units.
struct Figures<'a>(&'a Totals, Id);

impl Figures<'_> {
    fn count(&self, metric: Metric) -> u64 {
        self.0.amount(self.1, metric).round() as u64
    }

    fn sum(&self, metric: Metric) -> Option<u64> {
        self.0.stat(self.1, metric).sum().map(|sum| sum.round() as u64)
    }

    fn seconds(&self, metric: Metric) -> Option<f64> {
        self.sum(metric).map(seconds)
    }

    fn cpu_s(&self) -> f64 {
        seconds(self.count(Metric::Cpu).saturating_add(self.count(Metric::GapCpu)))
    }

    fn peak(&self, metric: Metric) -> Option<u64> {
        self.0.stat(self.1, metric).max().map(|max| max as u64)
    }

    fn mean(&self, metric: Metric, unit: u64) -> Option<f64> {
        self.0.mean(self.1, metric).map(|mean| (mean / unit as f64 * 1e6).round() / 1e6)
    }
}

impl Summary {
    pub fn new(timeline: &Timeline, damaged_bytes: u64) -> Self {
        Self::of(timeline, &timeline.totals(timeline.span()), diagnose::findings(timeline), damaged_bytes)
    }

    /// `totals` are those of the whole recording.
    pub fn of(timeline: &Timeline, totals: &Totals, findings: Vec<diagnose::Finding>, damaged_bytes: u64) -> Self {
        let (about, outcome) = (timeline.job(), timeline.outcome());
        let host = timeline.get::<Machine>(Id::MACHINE).unwrap_or_default().host;
        let place = Place { host: host.clone(), rank: about.rank.as_ref().map(|rank| rank.number) };
        let trouble = match &outcome {
            _ if damaged_bytes > 0 => {
                Some(format!("{} of the file is cut or damaged", model::units::bytes(damaged_bytes as f64)))
            }
            Some(outcome) => outcome.unread.clone(),
            None => (!timeline.is_growing()).then(|| "the recording was never closed".to_owned()),
        };
        let mut ranges: Vec<_> = totals.each().map(|(id, about)| range(about, &Figures(totals, id), &place)).collect();
        ranges.sort_by(|a, b| b.device_idle_s.total_cmp(&a.device_idle_s));
        let (job, machine) = (Figures(totals, Id::JOB), Figures(totals, Id::MACHINE));
        let (views, operations) = (timeline.devices(), totals.kernels());
        let kernels = |wanted: fn(&model::Kernel) -> bool| {
            operations
                .iter()
                .filter(|totals| wanted(&totals.kernel))
                .map(|totals| kernel(totals, &views, &place))
                .collect()
        };
        let mut threads: Vec<_> = totals.threads().iter().map(|totals_of| thread(totals_of, totals, &place)).collect();
        threads.sort_by(|a, b| b.cpu_s.total_cmp(&a.cpu_s));
        let mut processes: Vec<_> =
            totals.each().map(|(id, about)| process(about, &Figures(totals, id), &place)).collect();
        processes.sort_by(|a, b| b.cpu_s.total_cmp(&a.cpu_s));
        let events = timeline.marks(timeline.span()).into_iter();
        let (results, functions) =
            (timeline.results(), super::functions::list(&timeline.calls(totals, |_| true), &place));
        let about_calls = super::functions::conclusion(&functions).filter(|_| about.mode == Mode::Run);
        Self {
            schema: SCHEMA,
            mode: about.mode,
            started: jiff::Timestamp::from_millisecond(about.started_unix_ns / 1_000_000)
                .ok()
                .filter(|_| about.started_unix_ns > 0)
                .map(|at| at.to_string()),
            title: about.title,
            duration_s: seconds(timeline.end()),
            complete: outcome.is_some() && trouble.is_none() && !timeline.met_damage(),
            growing: timeline.is_growing(),
            damaged_bytes,
            exit_code: outcome.as_ref().and_then(|outcome| outcome.exit_code),
            stopped_early: outcome.is_some_and(|outcome| outcome.stopped_early),
            samples: job.count(Metric::Samples),
            lost_events: job.count(Metric::LostEvents),
            thinned_spans: job.count(Metric::ThinnedSpans),
            gap_s: seconds(timeline.end().saturating_sub(totals.covered.round() as u64)),
            slowed_sampling_s: seconds(job.count(Metric::Deferred)),
            cpu_s: job.sum(Metric::Cpu).map(|_| job.cpu_s()),
            job: Job {
                capacity_cpus: job.mean(Metric::Capacity, WHOLE),
                quota_cpus: job.mean(Metric::Quota, WHOLE),
                throttled_s: job.seconds(Metric::Throttled),
                peak_memory_bytes: job.peak(Metric::Memory),
                peak_swap_bytes: job.peak(Metric::Swap),
                read_bytes: job.sum(Metric::ReadBytes),
                written_bytes: job.sum(Metric::WrittenBytes),
                cpu_pressure_s: job.seconds(Metric::CpuPressure),
                memory_pressure_s: job.seconds(Metric::MemoryPressure),
                io_pressure_s: job.seconds(Metric::IoPressure),
            },
            machine: MachineUse {
                cpus: machine.mean(Metric::Capacity, WHOLE),
                cpu_s: machine.seconds(Metric::Cpu),
                steal_s: machine.seconds(Metric::Steal),
                mean_clock_mhz: machine.mean(Metric::Frequency, 1),
                memory_bytes: machine.peak(Metric::MemoryLimit),
                peak_memory_bytes: machine.peak(Metric::Memory),
            },
            threads,
            processes,
            devices: views.iter().map(|view| device(view, totals, &operations, &place)).collect(),
            kernels: kernels(|kernel| !kernel.warm_up && kernel.work == Work::Kernel),
            transfers: kernels(|kernel| !kernel.warm_up && kernel.work != Work::Kernel),
            warm_up: kernels(|kernel| kernel.warm_up),
            points: results.points.iter().map(|result| point(result, &place)).collect(),
            ranges,
            conclusions: super::conclusions::draw(&results).into_iter().chain(about_calls).collect(),
            functions,
            findings: findings.into_iter().map(|found| finding(found, timeline)).collect(),
            events: events.map(|mark| Event { at_s: seconds(mark.at), kind: mark.kind, text: mark.text }).collect(),
            notes: timeline.all::<Note>().into_iter().map(|(_, note)| note.text).collect(),
            troubles: trouble.into_iter().collect(),
            host,
            results,
            ..Self::default()
        }
    }
}

fn thread(&ThreadTotals { id, thread, account }: &ThreadTotals, totals: &Totals, place: &Place) -> Thread {
    let figures = Figures(totals, id);
    let (cpu_s, waits) = (figures.cpu_s(), Wait::ALL.into_iter().filter(|&wait| account.wait(wait) > 0.0));
    let system_s = seconds(figures.count(Metric::SystemCpu)).min(cpu_s);
    Thread {
        place: place.clone(),
        pid: thread.pid,
        tid: thread.tid,
        name: thread.name.clone(),
        cpu_s,
        user_s: ((cpu_s - system_s) * 1e9).round() / 1e9,
        system_s,
        runqueue_s: figures.seconds(Metric::RunQueue),
        wait_s: waits.map(|wait| (wait.name().to_owned(), seconds(figures.count(wait.metric())).into())).collect(),
        voluntary_switches: figures.count(Metric::VoluntarySwitches),
        forced_switches: figures.count(Metric::ForcedSwitches),
        minor_faults: figures.count(Metric::MinorFaults),
        major_faults: figures.count(Metric::MajorFaults),
        affinity: thread.affinity.clone(),
        account,
    }
}

fn finding(found: diagnose::Finding, timeline: &Timeline) -> Finding {
    let threads = found.culprits.iter().filter_map(|culprit| timeline.get::<model::Thread>(culprit.thread?));
    let tids = threads.map(|thread| thread.tid).collect();
    Finding::new(found, tids)
}

impl Finding {
    pub fn new(found: diagnose::Finding, culprit_tids: Vec<u32>) -> Self {
        Finding {
            cause: found.cause,
            rank: None,
            start_s: seconds(found.span.start),
            end_s: seconds(found.span.end),
            lost_s: (found.lost * 1e3).round() / 1e3,
            summary: found.summary,
            evidence: found.evidence,
            culprits: found.culprits.into_iter().map(|culprit| culprit.name).unique().collect(),
            culprit_tids,
            code: found.code,
            advice: found.advice,
        }
    }
}

fn range(range: &model::Range, figures: &Figures, place: &Place) -> Range {
    let count = figures.sum(Metric::Entries);
    Range {
        place: place.clone(),
        name: range.name.clone(),
        count,
        total_s: count.map(|_| seconds(figures.count(Metric::RangeTime))),
        device_idle_s: seconds(figures.count(Metric::IdleWithin)),
    }
}

fn process(process: &Process, figures: &Figures, place: &Place) -> ProcessUse {
    ProcessUse {
        place: place.clone(),
        pid: process.pid,
        name: process.name.clone(),
        command: Some(process.command.clone()).filter(|command| !command.is_empty()),
        in_job: process.in_job,
        cpu_s: figures.cpu_s(),
        peak_memory_bytes: figures.peak(Metric::Memory),
    }
}

fn device(view: &DeviceView, totals: &Totals, operations: &[KernelTotals], place: &Place) -> Device {
    let (work, gpu) = (view.device_id().map(|id| Figures(totals, id)), view.gpu_id().map(|id| Figures(totals, id)));
    let (work, gpu, about) = (work.as_ref(), gpu.as_ref(), view.device.as_ref().map(|(_, device)| device));
    let count_of = |kind: Work| {
        let is_counted =
            |totals: &&KernelTotals| Some(totals.kernel.device) == view.device_id() && totals.kernel.work == kind;
        work.map(|_| operations.iter().filter(is_counted).map(|totals| totals.count.round() as u64).sum())
    };
    let mean = |metric, unit| gpu?.mean(metric, unit);
    let idle = view.device_id().map_or(Vec::new(), |id| totals.idle(id));
    // A log's rows count alike, however evenly they came.
    let of_rows = gpu.and_then(|gpu| Some(gpu.sum(Metric::PolledUtilization)? as f64 / gpu.sum(Metric::Polls)? as f64));
    let own_work = work.filter(|_| !view.is_traced());
    let users = totals.each::<model::GpuUser>().filter(|(_, user)| Some(user.gpu) == view.gpu_id());
    let user = |(id, user): (Id, &model::GpuUser)| GpuUser {
        pid: user.pid,
        name: user.name.clone(),
        in_job: user.in_job,
        peak_memory_bytes: Figures(totals, id).peak(Metric::Memory),
        mean_utilization_percent: Figures(totals, id).mean(Metric::Utilization, WHOLE / 100),
    };
    Device {
        place: place.clone(),
        id: view.index().to_owned(),
        name: view.name().to_owned(),
        backend: view.backend().to_owned(),
        is_cpu: view.is_cpu(),
        uuid: view
            .gpu
            .as_ref()
            .map(|(_, gpu)| gpu.uuid.clone())
            .filter(|uuid| !uuid.is_empty())
            .or(about.and_then(|device| device.uuid.clone())),
        reason: about.map(|device| device.reason.clone()),
        span_s: about.and_then(|device| device.worked).map(|span| seconds(span.length())),
        busy_s: work.map(|work| seconds(work.count(Metric::Busy))),
        kernel_busy_s: work.map(|work| seconds(work.count(Metric::KernelBusy))),
        idle_s: idle
            .into_iter()
            .map(|(why, time)| (why.name().to_owned(), seconds(time.round() as u64).into()))
            .collect(),
        copy_count: count_of(Work::Copy),
        memset_count: count_of(Work::Memset),
        mean_utilization_percent: of_rows
            .map(|mean| (mean * 100.0).round() / 1e6)
            .or(mean(Metric::Utilization, WHOLE / 100)),
        peak_used_bytes: work
            .and_then(|work| work.peak(Metric::PoolUsed))
            .or(gpu.and_then(|gpu| gpu.peak(Metric::Memory))),
        peak_reserved_bytes: work.and_then(|work| work.peak(Metric::PoolReserved)),
        syncs: work.map(|work| work.count(Metric::Syncs)),
        pool_misses: own_work.map(|work| work.count(Metric::PoolMisses)),
        raw_allocations: work.map(|work| work.count(Metric::RawAllocations)),
        blocked_launches: own_work.map(|work| work.count(Metric::BlockedLaunches)),
        mean_clock_mhz: mean(Metric::Frequency, 1),
        mean_power_w: mean(Metric::Power, 1000),
        peak_temperature_c: gpu.and_then(|gpu| gpu.peak(Metric::Temperature)).map(|celsius| celsius as f64),
        throttled_percent: model::throttle()
            .into_iter()
            .map(|(metric, why)| (why.to_owned(), mean(metric, WHOLE / 100).into()))
            .collect(),
        lost_at_s: view.gpu.as_ref().and_then(|(_, gpu)| gpu.lost_at).map(seconds),
        processes: users.map(user).collect(),
        label: view.label(),
    }
}

fn kernel(totals: &KernelTotals, devices: &[DeviceView], place: &Place) -> Kernel {
    let in_seconds = |nanos: f64| nanos.round() / 1e9;
    Kernel {
        place: place.clone(),
        name: totals.kernel.name.clone(),
        device: devices
            .iter()
            .find(|view| view.device_id() == Some(totals.kernel.device))
            .map_or("", DeviceView::index)
            .to_owned(),
        count: totals.count.round() as u64,
        total_s: in_seconds(totals.device_time),
        median_s: totals.quantile(0.5).map(in_seconds),
        p99_s: totals.quantile(0.99).map(in_seconds),
        launch_s: totals.launch_time.map(in_seconds),
        queue_s: totals.queue_delay.map(in_seconds),
    }
}

fn point(point: &PointResult, place: &Place) -> Point {
    let trial = |trial: &model::Trial| Trial {
        number: trial.number,
        worker: trial.worker.clone(),
        launch_s: seconds(trial.launch),
        elapsed_s: seconds(trial.span.length()),
        throttled: point.is_throttled(trial),
        raw_allocations: trial.raw_allocations,
        blocked_launches: trial.blocked_launches,
    };
    Point {
        place: place.clone(),
        parameters: point.about.parameters.clone(),
        trials: point.times.len(),
        launch_s: point.launch_time(),
        elapsed_s: point.time.median,
        spread_s: point.time.spread,
        noise_percent: (point.times.len() > 1).then(|| 100.0 * point.time.noise()),
        ending: point.about.ending,
        outliers: point.outliers(),
        metrics: point.metrics.clone(),
        facts: point.about.facts.clone(),
        each_trial: point.trials.iter().map(trial).collect(),
    }
}
