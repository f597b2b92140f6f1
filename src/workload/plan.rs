//! A profile with one value for each parameter, checked and ready to run.

use super::experiments::Experiment;
use crate::device::{Argument, Code, HostMemory};
use crate::model::{Effort, Figures, Nanos};

#[derive(Clone, Debug)]
pub struct Plan {
    pub parameters: Figures,
    pub trials: Trials,
    /// Trials that come first, and do not count.
    pub warm_up: u32,
    /// A trial starts as soon as the last one has been queued, without waiting for the device.
    pub overlap_trials: bool,
    /// Under MPI, its barriers span all ranks and its locks each node.
    pub across_ranks: bool,
    pub pool_limit: PoolLimit,
    /// The most devices to spread the workers over.
    pub devices: usize,
    pub against: Option<String>,
    pub plot: Option<String>,
    pub groups: Vec<Group>,
    /// How many named locks the steps use.
    pub locks: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Trials {
    Count(u32),
    /// All workers in step, until the noise is low or this time has passed.
    UntilSettled(Nanos),
}

#[derive(Clone, Copy, Debug)]
pub enum PoolLimit {
    Bytes(u64),
    ShareOfDevice(f64),
    /// What one trial needs, up to the default share.
    OneTrial,
}

impl PoolLimit {
    pub const DEFAULT_SHARE: f64 = 0.25;
}

#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub workers: usize,
    /// The compute units to which its kernels are limited.
    pub units: Option<u32>,
    /// Done once, before the trials, and not timed.
    pub setup: Vec<Step>,
    pub phases: Vec<Phase>,
    pub needs: Needs,
}

/// What the steps of one worker need.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub calls: Vec<Call>,
    /// How many named buffers they use.
    pub buffers: usize,
    /// The most device memory that they hold in one pass.
    pub device_bytes: u64,
    /// The host memory that `memory` steps go through.
    pub host_bytes: u64,
    /// The most that experiments take for themselves.
    pub experiment_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Phase {
    pub name: Option<String>,
    /// The steps repeat for this long, or are done once.
    pub duration: Option<Nanos>,
    pub steps: Vec<Step>,
}

/// The index of a named buffer within its group.
pub type Slot = usize;

#[derive(Clone, Debug)]
pub enum Step {
    /// Arithmetic until the thread has had this much CPU time.
    CpuTime(Nanos),
    CpuOperations(u64),
    /// With the core's widest vectors.
    CpuFlops(u64),
    Memory(u64),
    Sleep(Nanos),
    Lock(usize, Vec<Step>),
    Barrier,
    Repeat(u64, Vec<Step>),
    /// The best rates of these steps are kept under a name, for trials to be held against.
    Measure(String, Vec<Step>),
    Experiment(Experiment),
    Allocate(Slot, u64),
    Free(Slot),
    Upload(Slot, HostMemory),
    Download(Slot, HostMemory),
    Memset(Slot),
    /// The index of a call.
    Launch(usize),
    /// Exchanges what two names stand for.
    Swap(Slot, Slot),
    Sync,
}

/// A launch as a profile describes it, before a device has been asked what fits.
#[derive(Clone, Debug)]
pub struct Call {
    pub code: Code,
    pub arguments: Arguments,
    pub grid: Grid,
    /// Without one, the largest that fits.
    pub group_size: Option<[u32; 3]>,
    pub shared_bytes: u32,
}

#[derive(Clone, Debug)]
pub enum Arguments {
    BuiltIn {
        out: Slot,
        inputs: [Slot; 2],
        n: u32,
        scale: f32,
    },
    /// With the work of one item.
    Own(Vec<Passed>, Effort),
}

#[derive(Clone, Copy, Debug)]
pub enum Passed {
    Buffer(Slot),
    Value(Argument),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grid {
    /// What a built-in kernel needs for its `n`.
    Usual,
    Groups([u32; 3]),
    /// Rounded up to whole groups.
    Items([u32; 3]),
    /// So many times what the device holds at once, and then some more groups or fewer.
    Waves(f64, i64),
    /// As many items as free memory has room for, at this many bytes each.
    FillingMemory(u64),
}

impl Group {
    /// Every step, those inside others included.
    pub fn steps(&self) -> Vec<&Step> {
        let mut all: Vec<_> = self.setup.iter().chain(self.phases.iter().flat_map(|phase| &phase.steps)).collect();
        let mut index = 0;
        while let Some(&step) = all.get(index) {
            if let Step::Lock(_, inner) | Step::Repeat(_, inner) | Step::Measure(_, inner) = step {
                all.extend(inner);
            }
            index += 1;
        }
        all
    }

    pub fn uses_device(&self) -> bool {
        self.needs.device_bytes > 0 || !self.needs.calls.is_empty()
    }
}
