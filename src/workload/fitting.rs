//! Fits a profile's launches to a device, or refuses them before anything runs.

use std::sync::Arc;

use serde_json::json;

use super::plan::{Arguments, Call, Grid, Passed};
use crate::device::{
    Argument, Buffer, Code, Device, Error, Function, Kernel, Launch, Limits, Operation, OwnLaunch, Result, Shape,
    tail_idle,
};
use crate::model::units::{bytes, counted};
use crate::model::{Effort, Figures};

/// A device, or as many of its units as a group was limited to.
pub struct Units {
    pub device: Arc<dyn Device>,
    limits: Limits,
    /// The device could not be divided, so this many persistent groups do the work of each launch.
    persistent: Option<u32>,
}

pub struct Fitted<'a> {
    call: &'a Call,
    function: Function,
    shape: Shape,
    /// The groups' worth of work, which persistent groups share.
    shares: u32,
    pub work: Effort,
    pub tail_idle: f32,
    pub facts: Figures,
}

impl Units {
    pub fn of(whole: &Arc<dyn Device>, wanted: Option<u32>) -> Result<Self> {
        let all = whole.limits()?.units;
        let part = match wanted {
            Some(wanted) if wanted > all => {
                return Err(Error::Refused(format!("{wanted} units were asked for, and the device has {all}")));
            }
            Some(wanted) if wanted < all => Some(whole.limited(wanted)?),
            _ => None,
        };
        let persistent = wanted.filter(|_| matches!(part, Some(None)));
        let device = part.flatten().unwrap_or_else(|| whole.clone());
        Ok(Self { limits: device.limits()?, device, persistent })
    }

    pub fn fit<'a>(&self, call: &'a Call) -> Result<Fitted<'a>> {
        let refuse = |why: String| Error::Refused(format!("`{}` cannot be launched: {why}", call.code.name()));
        let (limits, function) = (&self.limits, self.device.load(&call.code)?);
        let (largest, group_limit) = limits.largest_group(&function);
        let mut shape = Shape {
            groups: [1; 3],
            group_size: call.group_size.unwrap_or([largest, 1, 1]),
            shared_bytes: call.shared_bytes,
        };
        limits.check(&function, &shape).and_then(|()| check_arguments(call, &function)).map_err(refuse)?;
        let occupancy = limits.occupancy(&function, &shape, self.device.groups_per_unit(&function, &shape));
        let resident = u64::from(limits.units * occupancy.map_or(1, |occupancy| occupancy.groups_per_unit));
        let (size, linear) = (shape.group_size, |groups: u64| [groups.clamp(1, i32::MAX as u64) as u32, 1, 1]);
        let mut most_items = None;
        shape.groups = match (call.grid, &call.code, &call.arguments) {
            (Grid::Usual, Code::BuiltIn(kernel, _), Arguments::BuiltIn { n, .. }) => {
                linear(kernel.groups(*n, size[0]).into())
            }
            (Grid::Usual, ..) => [1; 3],
            (Grid::Groups(groups), ..) => groups,
            (Grid::Items(items), ..) => std::array::from_fn(|axis| items[axis].div_ceil(size[axis])),
            (Grid::Waves(waves, more), ..) => {
                linear(((waves * resident as f64).round() as u64).saturating_add_signed(more))
            }
            (Grid::FillingMemory(each), ..) => {
                let free = self.device.free_memory()?;
                if free / each < shape.items_each() {
                    return Err(refuse(format!(
                        "{} of free memory has room for {}, not a whole group",
                        bytes(free as f64),
                        counted((free / each) as usize, "thread")
                    )));
                }
                linear(*most_items.insert(free / each) / shape.items_each())
            }
        };
        limits.check(&function, &shape).map_err(refuse)?;
        let (groups, shares, work) = (shape.group_count(), shape.groups[0], work(call, &shape));
        if let Some(units) = self.persistent {
            if !matches!(call.code, Code::BuiltIn(kernel, _) if kernel.can_persist()) {
                return Err(refuse(
                    "this device cannot be divided, and the kernel cannot run as persistent groups; leave `units` out"
                        .to_owned(),
                ));
            }
            shape.groups = linear(groups.min(units.into()));
        }
        let (units, occupancy) =
            (self.persistent.unwrap_or(limits.units), occupancy.filter(|_| self.persistent.is_none()));
        let facts = [
            ("units", json!(units)),
            ("persistent_groups", json!(self.persistent)),
            ("lanes", json!(limits.lanes)),
            ("peak_gflops", json!(Limits { units, ..*limits }.peak_flops().map(|flops| flops / 1e9))),
            ("peak_gb_per_s", json!(limits.memory_bytes_per_s.map(|rate| rate / 1e9))),
            ("groups", json!(groups)),
            ("threads_per_group", json!(shape.items_each())),
            ("registers", json!(function.registers)),
            ("largest_group", json!(largest)),
            ("group_limit", json!(group_limit.name())),
            ("most_threads", json!(most_items)),
            ("resident_groups", json!(occupancy.map(|_| resident))),
            ("waves", json!(occupancy.map(|_| groups.div_ceil(resident)))),
            ("occupancy", json!(occupancy.and_then(|occupancy| occupancy.share))),
            ("occupancy_limit", json!(occupancy.map(|occupancy| occupancy.binding.name()))),
        ];
        let facts = facts
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        Ok(Fitted {
            call,
            function,
            shape,
            shares,
            work,
            tail_idle: occupancy.map_or(0.0, |_| tail_idle(groups, resident) as f32),
            facts,
        })
    }
}

fn work(call: &Call, shape: &Shape) -> Effort {
    let items = match call.grid {
        Grid::Items(items) => items.iter().map(|&side| f64::from(side)).product(),
        _ => shape.group_count() as f64 * shape.items_each() as f64,
    };
    match (&call.code, &call.arguments) {
        (Code::BuiltIn(kernel, _), &Arguments::BuiltIn { n, .. }) => {
            Effort { flops: kernel.flops(n, items as u64), bytes: kernel.bytes(n), copied: 0.0 }
        }
        (_, Arguments::Own(_, each)) => Effort { flops: each.flops * items, bytes: each.bytes * items, copied: 0.0 },
        _ => Effort::default(),
    }
}

/// A driver would read whatever lies behind a wrong argument.
fn check_arguments(call: &Call, function: &Function) -> std::result::Result<(), String> {
    let (Arguments::Own(given, _), Some(wanted)) = (&call.arguments, &function.parameters) else { return Ok(()) };
    if given.len() != wanted.len() {
        return Err(format!("it takes {}, and `arguments` has {}", counted(wanted.len(), "argument"), given.len()));
    }
    let size = |passed: &Passed| if matches!(passed, Passed::Value(Argument::Four(_))) { 4 } else { 8 };
    let wrong = (1..).zip(given.iter().zip(wanted)).find_map(|(place, (given, wanted))| {
        Some((place, size(given), wanted.filter(|&wanted| wanted != size(given))?))
    });
    wrong.map_or(Ok(()), |(place, given, wanted)| {
        Err(format!("argument {place} takes {wanted} bytes, and was given {given}; check its type"))
    })
}

impl Fitted<'_> {
    /// A built-in kernel's launch. `seed` varies its random numbers.
    pub fn built_in(&self, buffers: &[Buffer], seed: u32) -> Option<Launch> {
        let (&Code::BuiltIn(kernel, _), &Arguments::BuiltIn { out, inputs, n, scale }) =
            (&self.call.code, &self.call.arguments)
        else {
            return None;
        };
        let mut launch = Launch::new(kernel, &self.function, n, buffers[out], inputs.map(|slot| buffers[slot]));
        (launch.shape, launch.scale, launch.seed) =
            (self.shape, scale, if kernel == Kernel::MultiplyAdd { self.shares } else { seed });
        Some(launch)
    }

    pub fn operation(&self, buffers: &[Buffer], seed: u32) -> Operation {
        let own = || {
            let passed = if let Arguments::Own(passed, _) = &self.call.arguments { &passed[..] } else { &[] };
            let argument = |passed: &Passed| match *passed {
                Passed::Buffer(slot) => Argument::Buffer(buffers[slot]),
                Passed::Value(value) => value,
            };
            Operation::Own(OwnLaunch::new(&self.function, self.shape, passed.iter().map(argument).collect()))
        };
        self.built_in(buffers, seed).map_or_else(own, Operation::Kernel)
    }
}
