//! How many groups of a launch fit on a device at once, and which limit decides that.

use super::{Function, Shape};
use crate::model::units::{bytes, count};

/// Registers are granted to a warp in units of this many.
const REGISTER_UNIT: u32 = 256;
const SHARED_UNIT: u64 = 128;

/// What a device can hold. What it lacks, or does not tell, is absent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Multiprocessors, compute units or cores.
    pub units: u32,
    pub largest_group: u32,
    pub shared_per_group: Option<u64>,
    pub unit: Option<UnitLimits>,
    /// A CPU runs one group on each core.
    pub is_cpu: bool,
    /// Single-precision lanes in each unit.
    pub lanes: Option<u32>,
    pub clock_hz: Option<f64>,
    pub memory_bytes_per_s: Option<f64>,
}

/// What one multiprocessor of a GPU can hold.
#[derive(Clone, Copy, Debug)]
pub struct UnitLimits {
    pub warp: u32,
    pub items: u32,
    pub groups: u32,
    pub registers: u32,
    pub shared_bytes: u64,
    /// Taken from each group's shared memory by the driver.
    pub reserved_shared_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Threads,
    Blocks,
    Registers,
    SharedMemory,
    Cores,
}

impl Binding {
    pub fn name(self) -> &'static str {
        match self {
            Binding::Threads => "threads",
            Binding::Blocks => "blocks",
            Binding::Registers => "registers",
            Binding::SharedMemory => "shared memory",
            Binding::Cores => "cores",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Occupancy {
    pub groups_per_unit: u32,
    pub binding: Binding,
    /// Of the items that a unit could hold. It is a ceiling, and no measurement.
    pub share: Option<f64>,
}

impl Limits {
    /// Without tensor cores.
    pub fn peak_flops(&self) -> Option<f64> {
        Some(2.0 * f64::from(self.units * self.lanes?) * self.clock_hz?)
    }

    fn warps_by_registers(&self, function: &Function) -> Option<u32> {
        let unit = self.unit?;
        // A unit's registers are in four parts, and a warp's must all be in one.
        Some(unit.registers / 4 / (function.registers?.max(1) * unit.warp).next_multiple_of(REGISTER_UNIT) * 4)
    }

    /// The most items that a group of this function may have, and why no more.
    pub fn largest_group(&self, function: &Function) -> (u32, Binding) {
        let by_registers =
            self.warps_by_registers(function).zip(self.unit).map_or(u32::MAX, |(warps, unit)| warps * unit.warp);
        let largest = self.largest_group.min(function.largest_group).min(by_registers);
        (
            largest,
            if by_registers == largest && largest < self.largest_group { Binding::Registers } else { Binding::Threads },
        )
    }

    /// Refuses an impossible launch, with the limit and what would fit.
    pub fn check(&self, function: &Function, shape: &Shape) -> Result<(), String> {
        let ((largest, binding), shared) =
            (self.largest_group(function), function.shared_bytes + u64::from(shape.shared_bytes));
        if shape.items_each() > largest.into() {
            let why = function
                .registers
                .filter(|_| binding == Binding::Registers)
                .map_or("threads".to_owned(), |each| format!("registers, at {each} a thread"));
            return Err(format!(
                "a group of {} is too large: the limit is {why}, and the largest that fits is {}",
                count(shape.items_each() as f64),
                count(largest.into())
            ));
        }
        if let Some(most) = self.shared_per_group.filter(|&most| shared > most) {
            let [asked, room] = [shared, most].map(|size| bytes(size as f64));
            return Err(format!(
                "a group needs {asked} of shared memory: the limit is {room}, so at most {} bytes can be added",
                most.saturating_sub(function.shared_bytes)
            ));
        }
        let [x, y, z] = shape.groups;
        if self.unit.is_some() && (x > i32::MAX as u32 || y.max(z) > 65_535 || shape.group_size[2] > 64) {
            return Err(
                "the grid is too large: it may have 2,147,483,647 x 65,535 x 65,535 groups, at most 64 items deep"
                    .to_owned(),
            );
        }
        Ok(())
    }

    /// Nothing for a GPU that does not tell its limits. `by_driver` overrules the arithmetic.
    pub fn occupancy(&self, function: &Function, shape: &Shape, by_driver: Option<u32>) -> Option<Occupancy> {
        let Some(unit) = self.unit else {
            return self.is_cpu.then_some(Occupancy { groups_per_unit: 1, binding: Binding::Cores, share: None });
        };
        let warps = (shape.items_each() as u32).div_ceil(unit.warp).max(1);
        let shared = (function.shared_bytes + u64::from(shape.shared_bytes) + unit.reserved_shared_bytes)
            .next_multiple_of(SHARED_UNIT);
        let limits = [
            (Some(unit.items / unit.warp / warps), Binding::Threads),
            (Some(unit.groups), Binding::Blocks),
            (self.warps_by_registers(function).map(|most| most / warps), Binding::Registers),
            (unit.shared_bytes.checked_div(shared).map(|groups| groups as u32), Binding::SharedMemory),
        ];
        let (groups, binding) = limits
            .into_iter()
            .filter_map(|(groups, binding)| Some((groups?, binding)))
            .min_by_key(|&(groups, _)| groups)?;
        let groups_per_unit = by_driver.unwrap_or(groups).max(1);
        Some(Occupancy {
            groups_per_unit,
            binding,
            share: Some(f64::from(groups_per_unit * warps * unit.warp) / f64::from(unit.items)),
        })
    }
}

/// The share of a launch's time that units spend idle, if its last wave leaves at least half of them so.
pub fn tail_idle(groups: u64, resident: u64) -> f64 {
    let (waves, last) = (groups.div_ceil(resident), groups % resident);
    if waves > 1 && last > 0 && 2 * last <= resident { 1.0 - groups as f64 / (waves * resident) as f64 } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(units: u32, registers: u32) -> Limits {
        let unit = UnitLimits {
            warp: 32,
            items: 2048,
            groups: 16,
            registers,
            shared_bytes: 48 << 10,
            reserved_shared_bytes: 0,
        };
        Limits { units, largest_group: 1024, unit: Some(unit), ..Limits::default() }
    }

    fn using(registers: u32) -> Function {
        Function { registers: Some(registers), largest_group: 1024, ..Function::default() }
    }

    #[test]
    fn worked_examples() {
        assert_eq!(gpu(1, 32_768).largest_group(&using(63)), (512, Binding::Registers));
        assert_eq!(
            Limits { units: 48, lanes: Some(8), clock_hz: Some(1.0), ..Limits::default() }.peak_flops(),
            Some(768.0)
        );
        let fit = |shape| {
            gpu(14, 65_536).occupancy(&using(16), &shape, None).map(|fit| (fit.groups_per_unit, fit.binding)).unwrap()
        };
        assert_eq!(14 * fit(Shape::linear(7, 128)).0 / 7, 32, "32 kernels of 7 blocks fit at once");
        assert_eq!(fit(Shape::linear(1, 32)), (16, Binding::Blocks));
        assert_eq!(fit(Shape { shared_bytes: 20 << 10, ..Shape::linear(1, 128) }), (2, Binding::SharedMemory));
        assert_eq!([tail_idle(5, 4), tail_idle(8, 4), tail_idle(1, 4)], [0.375, 0.0, 0.0]);
    }
}
