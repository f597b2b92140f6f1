//! Things that run kernels: one trait, its back ends, and the pooling and timing built on it.

mod blocks;
mod cuda;
mod host;
mod kernel;
mod occupancy;
mod opencl;
mod polling;
mod pool;
pub mod self_test;
mod timed;

use std::sync::Arc;
use std::time::Duration;

pub use host::multiply_add_on_this_core;
pub use kernel::{Argument, Code, Function, Kernel, Language, Launch, OwnKernel, OwnLaunch, Shape, Sizes};
pub use occupancy::{Binding, Limits, Occupancy, UnitLimits, tail_idle};
pub use pool::{Allocation, Pool};
pub use timed::{Observer, TimedStream};

use crate::model::{self, Clock, Span, units};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("out of device memory while allocating {}; use smaller sizes or free more", units::bytes(*.0 as f64))]
    OutOfMemory(u64),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
    /// The code or its launch is at fault, and nothing was run.
    #[error("{0}")]
    Refused(String),
    #[error("the device is lost ({0}); only a new process can use it again")]
    Lost(String),
    #[error("stopped")]
    Stopped,
}

pub type Result<T> = std::result::Result<T, Error>;

/// Device memory. It belongs to the stream that allocated it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffer {
    handle: u64,
    pub bytes: u64,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// In the order of the stream's work, from blocks that are kept for reuse.
    #[default]
    Pool,
    /// Straight from the device.
    Raw,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolUsage {
    pub used: u64,
    pub reserved: u64,
}

/// The host's end of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostMemory {
    /// Locked in place, so that the device can reach it by itself.
    Pinned,
    /// Ordinary memory, which a driver has to copy through a buffer of its own.
    Pageable,
}

/// Work that a stream does in order, after the call that submits it has returned.
#[derive(Debug)]
pub enum Operation {
    Kernel(Launch),
    Own(Box<OwnLaunch>),
    /// Fills a buffer from host memory.
    Upload(Buffer, HostMemory),
    /// Copies a buffer to host memory.
    Download(Buffer, HostMemory),
    Memset(Buffer),
}

pub trait Device: Send + Sync {
    fn describe(&self) -> model::Device;

    fn limits(&self) -> Result<Limits>;

    /// Bytes that could be allocated now.
    fn free_memory(&self) -> Result<u64>;

    /// Compiles and loads code, once however often it is asked for.
    fn load(&self, code: &Code) -> Result<Function>;

    /// How many groups of a launch one unit holds, where the driver can say.
    fn groups_per_unit(&self, _function: &Function, _shape: &Shape) -> Option<u32> {
        None
    }

    /// A part of this device with at least so many units, if it can be divided. It is for one thread.
    fn limited(&self, units: u32) -> Result<Option<Arc<dyn Device>>>;

    /// A stream for the calling thread, whose times are on `clock`.
    fn stream(&self, name: &str, clock: Clock) -> Result<Box<dyn Stream>>;
}

/// An in-order queue of operations, with a memory pool of its own.
pub trait Stream {
    /// How many operations may be submitted and not yet collected.
    fn depth(&self) -> usize;

    /// Queues an operation and returns without waiting for it.
    fn submit(&mut self, operation: Operation) -> Result<()>;

    /// When the oldest uncollected operation ran, if it finishes within `patience`.
    fn collect(&mut self, patience: Duration) -> Result<Option<Span>>;

    fn allocate(&mut self, bytes: u64, source: Source) -> Result<Buffer>;

    /// Releases a buffer once the operations submitted so far are done with it.
    fn free(&mut self, buffer: Buffer) -> Result<()>;

    fn pool_usage(&mut self) -> Result<PoolUsage>;

    /// Gives the pool's unused blocks back to the device.
    fn trim(&mut self) -> Result<()>;

    /// Waits for the stream, and returns a buffer's contents.
    fn read(&mut self, buffer: Buffer) -> Result<Vec<f32>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// CUDA, else an OpenCL GPU, else host
    Auto,
    /// NVIDIA GPUs
    Cuda,
    /// Any OpenCL device, GPUs first
    Opencl,
    /// CPU threads behind an asynchronous queue
    Host,
}

/// The devices of one back end, and why it was chosen.
pub struct Found {
    pub devices: Vec<Arc<dyn Device>>,
    pub reason: String,
}

/// Every CUDA GPU. No context is created until one is used.
pub fn cuda_devices() -> Result<Vec<Arc<dyn Device>>> {
    cuda::devices()
}

pub fn opencl_devices() -> Result<Vec<Arc<dyn Device>>> {
    opencl::devices()
}

pub fn host_device() -> Arc<dyn Device> {
    Arc::new(host::Host::new())
}

/// Starts up to `wanted` devices, passing over those that cannot be used. Each rank of a node starts with its own.
pub fn find(backend: Backend, wanted: usize, local_rank: usize) -> Result<Found> {
    let start = |mut all: Vec<Arc<dyn Device>>| {
        let first = local_rank.saturating_mul(wanted) % all.len().max(1);
        all.rotate_left(first);
        let mut refusal = None;
        let starts = |device: &Arc<dyn Device>| device.free_memory().map_err(|why| refusal = Some(why)).is_ok();
        let usable: Vec<_> = all.into_iter().filter(starts).take(wanted).collect();
        refusal.filter(|_| usable.is_empty()).map_or(Ok(usable), Err)
    };
    let opencl =
        || opencl_devices().map(|all| all.into_iter().partition::<Vec<_>, _>(|device| device.describe().is_cpu));
    let chosen = |devices| Found { devices, reason: "it was asked for".to_owned() };
    match backend {
        Backend::Host => Ok(chosen(vec![host_device()])),
        Backend::Cuda => cuda_devices().and_then(start).map(chosen),
        Backend::Opencl => {
            opencl().and_then(|(cpus, gpus)| start(if gpus.is_empty() { cpus } else { gpus })).map(chosen)
        }
        Backend::Auto => Ok(match cuda_devices().and_then(start) {
            Ok(devices) => Found { devices, reason: "a CUDA GPU was found".to_owned() },
            Err(why_not) => {
                // Loading an OpenCL driver takes time, memory and threads, so it needs a GPU's device files first.
                let gpus =
                    std::path::Path::new("/dev/dri").exists().then(|| opencl().and_then(|(_, gpus)| start(gpus)).ok());
                let gpus = gpus.flatten().filter(|gpus| !gpus.is_empty());
                Found { devices: gpus.unwrap_or_else(|| vec![host_device()]), reason: why_not.to_string() }
            }
        }),
    }
}

impl Language {
    pub fn backend(self) -> Backend {
        if self == Language::OpenCl { Backend::Opencl } else { Backend::Cuda }
    }
}

fn wrong_language(own: &OwnKernel) -> Error {
    Error::Refused(format!(
        "{} needs --device {}",
        own.path,
        if own.language == Language::OpenCl { "opencl" } else { "cuda" }
    ))
}
