//! Finds the devices, spreads a profile's workers over them, and runs its plans in turn.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use parking_lot::Mutex;

use super::Report;
use super::gates::{Barrier, Stop};
use super::plan::{Group, Plan, PoolLimit};
use super::profile::{self, Hardware, Profile};
use super::tally::Tally;
use super::worker::{Shared, Worker};
use crate::device::{self, Device, Found, Pool};
use crate::model::{self, Batch, Clock, Id, Kernel, MarkKind, Nanos, Stream, Trial, Work, units};

/// A profile that fits the devices found.
pub struct Prepared {
    plans: Vec<Plan>,
    found: Found,
}

/// Everything that can refuse a run. It may take seconds, since `find` starts as many devices as it is asked for.
pub fn prepare(
    profile: &Profile,
    settings: &[String],
    find: impl FnOnce(usize) -> device::Result<Found>,
) -> anyhow::Result<Prepared> {
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    let plans = profile.plans(settings, Hardware { is_gpu: false, cpus, device_memory: None })?;
    check_room(most(&plans, |group| group.host_bytes), device::host_device().free_memory()?, "memory")?;
    let on_devices = most(&plans, |group| group.uses_device().into());
    if on_devices == 0 {
        return Ok(Prepared { plans, found: Found { devices: Vec::new(), reason: String::new() } });
    }
    let found = find(on_devices as usize)?;
    let free = found.devices.iter().map(|device| device.free_memory()).collect::<Result<Vec<_>, _>>()?;
    let is_gpu = found.devices.iter().any(|device| device.describe().backend != "host");
    let plans = profile.plans(settings, Hardware { is_gpu, cpus, device_memory: free.iter().min().copied() })?;
    check_room(most(&plans, |group| group.device_bytes), free.iter().sum(), "device memory")?;
    Ok(Prepared { plans, found })
}

/// The most that all the workers of any one plan need together.
fn most(plans: &[Plan], need: fn(&Group) -> u64) -> u64 {
    let together = |plan: &Plan| {
        plan.groups.iter().map(|group| need(group).saturating_mul(group.workers as u64)).fold(0, u64::saturating_add)
    };
    plans.iter().map(together).max().unwrap_or(0)
}

fn check_room(needed: u64, free: u64, what: &str) -> Result<(), profile::Error> {
    let [shown, spare] = [needed, free].map(|bytes| units::bytes(bytes as f64));
    let message =
        format!("the workers need {shown} of {what} together, and {spare} is free; use fewer workers or smaller sizes");
    if needed > free { Err(profile::Error(message)) } else { Ok(()) }
}

/// A device, and what the recording calls the things on it.
pub struct Site {
    pub id: Id,
    pub device: Arc<dyn Device>,
    pool: Arc<Pool>,
    kernels: Mutex<HashMap<Kernel, Id>>,
    streams: Mutex<HashMap<String, Id>>,
}

impl Site {
    pub fn pool(&self) -> Arc<Pool> {
        self.pool.clone()
    }

    /// Each worker defines what it uses, since its report may be the first to arrive.
    pub fn kernel_id(&self, name: &str, work: Work, warm_up: bool, out: &mut Batch) -> Id {
        let kernel = Kernel { device: self.id, name: name.to_owned(), work, warm_up };
        let id = *self.kernels.lock().entry(kernel.clone()).or_insert_with(Id::fresh);
        out.define(id, kernel);
        id
    }

    pub fn stream_id(&self, stream: Stream, out: &mut Batch) -> Id {
        *self.streams.lock().entry(stream.name.clone()).or_insert_with(|| out.introduce(stream))
    }
}

pub struct Runner {
    pub reports: Sender<Report>,
    pub stop: Stop,
    pub clock: Clock,
    /// How long a finished worker stays alive while others work, so that its last CPU time is sampled.
    pub linger: Nanos,
}

impl Runner {
    /// Returns a message for each worker that failed.
    pub fn run(&self, Prepared { plans, found }: Prepared) -> Vec<String> {
        let mut first = Report::default();
        let site = |device: Arc<dyn Device>| {
            let id = first.readings.introduce(model::Device { reason: found.reason.clone(), ..device.describe() });
            let site = Site { id, device, pool: Arc::default(), kernels: Mutex::default(), streams: Mutex::default() };
            first.pools.push((id, site.pool()));
            Arc::new(site)
        };
        let sites: Vec<_> = found.devices.into_iter().map(site).collect();
        // It fails only if the recording has already been closed.
        let _ = self.reports.send(first);
        let plans = plans.iter().enumerate().take_while(|_| !self.stop.is_requested());
        plans
            .map(|(point, plan)| self.run_plan(plan, point as u32, &sites))
            .find(|failures| !failures.is_empty())
            .unwrap_or_default()
    }

    fn run_plan(&self, plan: &Plan, point: u32, sites: &[Arc<Site>]) -> Vec<String> {
        let mut next_site = sites.iter().cycle();
        let mut places = Vec::new();
        for (index, group) in plan.groups.iter().enumerate() {
            places.extend(
                (0..group.workers)
                    .map(|number| (index, number, group.uses_device().then(|| next_site.next()).flatten())),
            );
        }
        for site in sites {
            let here = places.iter().filter(|(.., place)| place.is_some_and(|place| place.id == site.id));
            let share = |share: f64| (site.device.describe().memory.unwrap_or(0) as f64 * share) as u64;
            site.pool.set_limit(match plan.pool_limit {
                PoolLimit::Bytes(bytes) => bytes,
                PoolLimit::ShareOfDevice(part) => share(part),
                PoolLimit::OneTrial => here
                    .map(|&(group, ..)| plan.groups[group].device_bytes)
                    .sum::<u64>()
                    .min(share(PoolLimit::DEFAULT_SHARE)),
            });
        }
        let locks = (0..plan.locks).map(|_| Mutex::new(())).collect();
        let shared =
            Shared { plan, locks, ready: Barrier::new(places.len(), self.clock), stop: &self.stop, clock: self.clock };
        let barriers: Vec<_> = plan.groups.iter().map(|group| Barrier::new(group.workers, self.clock)).collect();
        let (working, all_done) = crossbeam_channel::bounded::<()>(0);
        std::thread::scope(|scope| {
            let start = |(index, number, site): (usize, usize, _)| {
                let (group, barrier, shared, working, all_done) =
                    (&plan.groups[index], &barriers[index], &shared, working.clone(), &all_done);
                let name = format!("{}-{number}", group.name);
                let trial = Trial {
                    point,
                    parameters: plan.parameters.clone(),
                    number: 1,
                    worker: name.clone(),
                    ..Trial::default()
                };
                let work = move || {
                    let mut worker = Worker::new(
                        shared,
                        group,
                        barrier,
                        number == 0,
                        Tally::new(trial, self.reports.clone(), self.stop.clone(), self.clock),
                    );
                    let error = worker.run(site).err().filter(|error| !matches!(error, device::Error::Stopped));
                    let failure = error.map(|error| format!("{}: {error}", worker.tally.trial.worker));
                    failure
                        .iter()
                        .for_each(|text| worker.tally.report.readings.mark(self.clock.now(), MarkKind::Error, text));
                    worker.tally.send_rest();
                    drop(working);
                    // Returns at once when the last worker is done.
                    let _ = all_done.recv_timeout(Duration::from_nanos(self.linger));
                    failure
                };
                std::thread::Builder::new().name(thread_name(&group.name, number)).spawn_scoped(scope, work).map_err(
                    |error| {
                        shared.ready.leave();
                        barrier.leave();
                        format!("{name} could not start: {error}")
                    },
                )
            };
            let threads: Vec<_> = places.into_iter().map(start).collect();
            drop(working);
            let outcome = |thread: Result<std::thread::ScopedJoinHandle<'_, _>, String>| match thread {
                Ok(thread) => thread.join().unwrap_or_else(|_| Some("a worker panicked".to_owned())),
                Err(failure) => Some(failure),
            };
            threads.into_iter().filter_map(outcome).collect()
        })
    }
}

/// The kernel keeps 15 bytes of a name, and the number matters most.
fn thread_name(group: &str, number: usize) -> String {
    let (group, ending) = (model::text::printable(group), format!("-{number}"));
    format!("{}{ending}", &group[..group.floor_char_boundary(15 - ending.len())])
}
