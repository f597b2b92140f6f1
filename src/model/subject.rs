//! The things that are measured. Each has a number of its own within a recording.

use std::sync::atomic::{AtomicU32, Ordering};

use serde::{Deserialize, Serialize};

use super::{Nanos, Span};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(pub u32);

static NEXT_ID: AtomicU32 = AtomicU32::new(16);

impl Id {
    /// The job as a whole.
    pub const JOB: Id = Id(0);
    pub const MACHINE: Id = Id(1);
    /// Defined only when a recording is closed properly.
    pub const OUTCOME: Id = Id(2);

    pub fn fresh() -> Id {
        Id(NEXT_ID.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
pub enum Subject {
    Job(Job),
    Machine(Machine),
    Outcome(Outcome),
    Note(Note),
    Core(Core),
    Process(Process),
    Thread(Thread),
    Gpu(Gpu),
    GpuUser(GpuUser),
    Device(Device),
    Stream(Stream),
    Kernel(Kernel),
    Trial(Trial),
    #[serde(other)]
    Other,
}

/// One of the types inside [`Subject`].
pub trait Kind: Clone {
    fn of(subject: &Subject) -> Option<&Self>;
}

macro_rules! kinds {
    ($($kind:ident)*) => {$(
        impl Kind for $kind {
            fn of(subject: &Subject) -> Option<&Self> {
                if let Subject::$kind(inner) = subject { Some(inner) } else { None }
            }
        }

        impl From<$kind> for Subject {
            fn from(inner: $kind) -> Self {
                Subject::$kind(inner)
            }
        }
    )*};
}

kinds!(Job Machine Outcome Note Core Process Thread Gpu GpuUser Device Stream Kernel Trial);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub mode: Mode,
    /// The profile's name, or the command with its secrets masked.
    pub title: String,
    pub started_unix_ms: i64,
    pub interval: Nanos,
    pub recorder_version: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Run,
    Overview,
    #[default]
    #[serde(other)]
    Watch,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Mode::Run => "run",
            Mode::Overview => "overview",
            Mode::Watch => "watch",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub host: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub exit_code: Option<i32>,
    /// The recording ended before the job did.
    pub stopped_early: bool,
}

/// Why something is not measured, and the remedy if there is one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Core {
    pub number: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    /// Clock ticks since boot. With `pid`, this identifies the process.
    pub started: u64,
    pub name: String,
    pub command: String,
    pub user: String,
    pub in_job: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    /// Clock ticks since boot. With `tid`, this identifies the thread.
    pub started: u64,
    pub name: String,
    /// The CPUs on which it may run, as in `0-3,8`.
    pub affinity: String,
}

/// A GPU, or a MIG slice of one, as its driver describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    /// The driver's index, or `gpu.slice` for a MIG slice.
    pub index: String,
    pub uuid: String,
    pub name: String,
    pub lost_at: Option<Nanos>,
}

/// One process's use of one GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuUser {
    pub gpu: Id,
    pub pid: u32,
    /// Unknown where the driver's number cannot be matched to a local process.
    pub name: Option<String>,
    pub in_job: Option<bool>,
}

/// Something that runs kernels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub index: String,
    pub name: String,
    pub backend: String,
    /// Joins this to a [`Gpu`], whose index may differ.
    pub uuid: Option<String>,
    pub memory: Option<u64>,
    /// Why this back end was chosen.
    pub reason: String,
    /// From the start of the first operation to the end of the last, warm-up aside.
    pub worked: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stream {
    pub device: Id,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    pub device: Id,
    pub name: String,
    pub work: Work,
    pub warm_up: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Work {
    Copy,
    Memset,
    #[default]
    #[serde(other)]
    Kernel,
}

/// One worker's pass over its steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    /// Which combination of parameters this belongs to.
    pub point: u32,
    pub parameters: serde_json::Map<String, serde_json::Value>,
    pub number: u32,
    pub worker: String,
    /// The time that the worker took to issue its steps: what a naive timer sees.
    pub launch: Nanos,
    /// The time until the device finished them, without the wait for earlier trials.
    pub elapsed: Nanos,
    /// Floating-point operations that its kernels did.
    pub flops: f64,
    pub raw_allocations: u64,
    pub blocked_launches: u64,
}
