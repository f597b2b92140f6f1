//! Finds a profile's devices, and refuses what they cannot do before any work starts.

use super::fitting::Units;
use super::plan::{Group, Plan};
use super::profile::{self, Hardware, Profile};
use crate::device::{self, Backend, Code, Found};
use crate::model::units;

/// A profile that fits the devices found.
pub struct Prepared {
    pub(super) plans: Vec<Plan>,
    pub(super) found: Found,
}

/// It may take seconds, since `find` starts as many devices as it is asked for, and kernels are compiled.
pub fn prepare(
    profile: &Profile,
    settings: &[String],
    backend: Backend,
    find: impl FnOnce(Backend, usize) -> device::Result<Found>,
) -> anyhow::Result<Prepared> {
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    let plans = profile.plans(settings, Hardware { is_gpu: false, cpus, units: cpus as u32, device_memory: None })?;
    let host_bytes = |group: &Group| group.needs.host_bytes + group.needs.experiment_bytes;
    check_room(most(&plans, host_bytes), device::host_device().free_memory()?, "memory")?;
    let on_devices = most(&plans, |group| group.uses_device().into()) as usize;
    if on_devices == 0 {
        return Ok(Prepared { plans, found: Found { devices: Vec::new(), reason: String::new() } });
    }
    let mut calls = plans.iter().flat_map(|plan| &plan.groups).flat_map(|group| &group.needs.calls);
    let needed =
        calls.find_map(|call| if let Code::Own(own) = &call.code { Some(own.language.backend()) } else { None });
    let wanted = on_devices.min(plans.iter().map(|plan| plan.devices).max().unwrap_or(1));
    let found = find(needed.filter(|_| backend == Backend::Auto).unwrap_or(backend), wanted)?;
    let (mut free, mut units) = (Vec::new(), u32::MAX);
    for device in &found.devices {
        free.push(device.free_memory()?);
        units = units.min(device.limits()?.units);
    }
    let is_gpu = found.devices.iter().any(|device| !device.describe().is_cpu);
    let plans = profile.plans(settings, Hardware { is_gpu, cpus, units, device_memory: free.iter().min().copied() })?;
    check_room(most(&plans, |group| group.needs.device_bytes), free.iter().sum(), "device memory")?;
    for plan in &plans {
        let groups = plan.groups.iter().filter(|group| group.uses_device());
        for (group, device) in
            groups.flat_map(|group| found.devices.iter().take(plan.devices).map(move |device| (group, device)))
        {
            let fitted = Units::of(device, group.units)
                .and_then(|units| group.needs.calls.iter().try_for_each(|call| units.fit(call).map(drop)));
            match fitted {
                Err(device::Error::Refused(why)) => return Err(profile::Error(why).into()),
                other => other?,
            }
        }
    }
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
