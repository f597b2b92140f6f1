//! Things that run kernels: one trait, its back ends, and the pooling and timing built on it.

mod cuda;
mod host;
mod kernel;
mod pool;
pub mod self_test;
mod timed;

use std::sync::Arc;
use std::time::Duration;

pub use kernel::{Kernel, Launch, Sizes};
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
    source: Source,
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

/// Work that a stream does in order, after the call that submits it has returned.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Kernel(Launch),
    /// Fills a buffer from host memory.
    Upload(Buffer),
    /// Copies a buffer to host memory.
    Download(Buffer),
    Memset(Buffer),
}

pub trait Device: Send + Sync {
    fn describe(&self) -> model::Device;

    /// Bytes that could be allocated now.
    fn free_memory(&self) -> Result<u64>;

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
    /// CUDA if there is a usable GPU, else host
    Auto,
    /// NVIDIA GPUs
    Cuda,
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

pub fn host_device() -> Arc<dyn Device> {
    Arc::new(host::Host::new())
}

/// Starts up to `wanted` devices, passing over those that cannot be used.
pub fn find(backend: Backend, wanted: usize) -> Result<Found> {
    let gpus = || {
        let mut refusal = None;
        let starts = |gpu: &Arc<dyn Device>| gpu.free_memory().map_err(|why| refusal = Some(why)).is_ok();
        let usable: Vec<_> = cuda_devices()?.into_iter().filter(starts).take(wanted).collect();
        refusal.filter(|_| usable.is_empty()).map_or(Ok(usable), Err)
    };
    let (devices, reason) = match backend {
        Backend::Host => (vec![host_device()], "chosen with --device".to_owned()),
        Backend::Cuda => (gpus()?, "chosen with --device".to_owned()),
        Backend::Auto => gpus().map_or_else(
            |why_not| (vec![host_device()], why_not.to_string()),
            |gpus| (gpus, "a CUDA GPU was found".to_owned()),
        ),
    };
    Ok(Found { devices, reason })
}
