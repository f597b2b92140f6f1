//! A profile with one value for each parameter, checked and ready to run.

use crate::device::Kernel;
use crate::model::Nanos;

#[derive(Clone, Debug)]
pub struct Plan {
    pub parameters: serde_json::Map<String, serde_json::Value>,
    pub trials: u32,
    /// A trial starts as soon as the last one has been queued, without waiting for the device.
    pub overlap_trials: bool,
    pub pool_limit: PoolLimit,
    pub groups: Vec<Group>,
    /// How many named locks the steps use.
    pub locks: usize,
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
    /// Done once, before the trials, and not timed.
    pub setup: Vec<Step>,
    pub phases: Vec<Phase>,
    /// How many named buffers the steps use.
    pub buffers: usize,
    /// The most device memory that one worker holds in one pass over its steps.
    pub device_bytes: u64,
    /// The host memory that one worker's `memory` steps go through.
    pub host_bytes: u64,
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
    Memory(u64),
    Sleep(Nanos),
    Lock(usize, Vec<Step>),
    Barrier,
    Repeat(u64, Vec<Step>),
    Allocate(Slot, u64),
    Free(Slot),
    Upload(Slot),
    Download(Slot),
    Memset(Slot),
    Launch {
        kernel: Kernel,
        out: Slot,
        inputs: [Slot; 2],
        n: u32,
        scale: f32,
    },
    /// Exchanges what two names stand for.
    Swap(Slot, Slot),
    Sync,
}

impl Group {
    /// Every step, those inside others included.
    pub fn steps(&self) -> Vec<&Step> {
        let mut all: Vec<_> = self.setup.iter().chain(self.phases.iter().flat_map(|phase| &phase.steps)).collect();
        let mut index = 0;
        while let Some(&step) = all.get(index) {
            if let Step::Lock(_, inner) | Step::Repeat(_, inner) = step {
                all.extend(inner);
            }
            index += 1;
        }
        all
    }

    pub fn uses_device(&self) -> bool {
        self.device_bytes > 0
    }
}
