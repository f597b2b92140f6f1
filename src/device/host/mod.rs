//! The CPU as a device: each stream is a bounded queue that a thread of its own serves, with more
//! threads for kernels that have many groups.

mod chains;
mod executor;
mod kernels;
mod mailbox;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

pub use chains::multiply_add_on_this_core;

use super::blocks::{Blocks, Heap, draw};
use super::{Buffer, Code, Device, Error, Function, Kernel, Limits, Operation, PoolUsage, Result, Source, Stream};
use crate::model::{self, Clock, Span};
use executor::Command;
use mailbox::Mailbox;

const QUEUE_DEPTH: usize = 1024;

#[derive(Clone)]
pub struct Host {
    name: String,
    cores: u32,
    memory: u64,
    free: Arc<AtomicU64>,
}

impl Host {
    pub fn new() -> Self {
        let wanted = RefreshKind::nothing()
            .with_memory(MemoryRefreshKind::nothing().with_ram())
            .with_cpu(CpuRefreshKind::nothing());
        let system = System::new_with_specifics(wanted).ok();
        let room = |system: &System| {
            let in_cgroup =
                system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
            system.available_memory().min(in_cgroup)
        };
        // Half, so that a leak ends in an error of ours and not in the kernel's killer.
        let memory = system.as_ref().map_or(0, room) / 2;
        let name =
            system.iter().flat_map(System::cpus).next().map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u32;
        Self { name: name.unwrap_or("CPU").to_owned(), cores, memory, free: Arc::new(memory.into()) }
    }
}

impl Device for Host {
    fn describe(&self) -> model::Device {
        let (index, backend) = ("host".to_owned(), "host".to_owned());
        model::Device {
            index,
            backend,
            name: self.name.clone(),
            is_cpu: true,
            memory: Some(self.memory),
            ..Default::default()
        }
    }

    fn limits(&self) -> Result<Limits> {
        Ok(Limits { units: self.cores, largest_group: Kernel::LARGEST_GROUP, is_cpu: true, ..Limits::default() })
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(self.free.load(Relaxed))
    }

    fn load(&self, code: &Code) -> Result<Function> {
        match code {
            Code::BuiltIn(..) => Ok(Function { largest_group: Kernel::LARGEST_GROUP, ..Function::default() }),
            Code::Own(own) => Err(super::wrong_language(own)),
        }
    }

    fn limited(&self, units: u32) -> Result<Option<Arc<dyn Device>>> {
        Ok(Some(Arc::new(Host { cores: units.min(self.cores), ..self.clone() })))
    }

    fn stream(&self, name: &str, clock: Clock) -> Result<Box<dyn Stream>> {
        // Callers keep to the depth, which bounds both queues.
        let (commands, finished) = (Arc::new(Mailbox::new()), Arc::new(Mailbox::new()));
        let (queue, done, cores) = (commands.clone(), finished.clone(), self.cores);
        std::thread::Builder::new()
            .name(format!("q:{name}"))
            .spawn(move || executor::serve(&queue, &done, cores, clock))
            .map_err(|error| Error::Failed(format!("cannot start the host device's thread: {error}")))?;
        Ok(Box::new(HostStream {
            finished,
            blocks: Blocks::new(Executor { commands, free: self.free.clone(), taken: 0, handles: 0 }),
        }))
    }
}

/// The way to the thread that owns a stream's memory.
struct Executor {
    commands: Arc<Mailbox<Command>>,
    free: Arc<AtomicU64>,
    taken: u64,
    handles: u64,
}

impl Heap for Executor {
    fn take(&mut self, bytes: u64) -> Result<u64> {
        draw(&self.free, bytes)?;
        self.taken += bytes;
        self.handles += 1;
        let block =
            bytemuck::allocation::try_zeroed_vec(bytes.div_ceil(4) as usize).map_err(|()| Error::OutOfMemory(bytes));
        let block = block.inspect_err(|_| self.release(0, bytes))?;
        self.commands.post(Command::Adopt(self.handles, block));
        Ok(self.handles)
    }

    fn release(&mut self, handle: u64, bytes: u64) {
        self.taken -= bytes;
        self.free.fetch_add(bytes, Relaxed);
        self.commands.post(Command::Release(handle));
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.commands.overrule(Command::End);
        self.free.fetch_add(self.taken, Relaxed);
    }
}

struct HostStream {
    finished: Arc<Mailbox<Result<Span>>>,
    blocks: Blocks<Executor>,
}

impl Stream for HostStream {
    fn depth(&self) -> usize {
        QUEUE_DEPTH
    }

    fn submit(&mut self, operation: Operation) -> Result<()> {
        self.blocks.heap.commands.post(Command::Run(operation));
        Ok(())
    }

    fn collect(&mut self, patience: Duration) -> Result<Option<Span>> {
        self.finished.take(patience).transpose()
    }

    fn allocate(&mut self, bytes: u64, source: Source) -> Result<Buffer> {
        self.blocks.allocate(bytes, source)
    }

    fn free(&mut self, buffer: Buffer) -> Result<()> {
        self.blocks.free(buffer);
        Ok(())
    }

    fn pool_usage(&mut self) -> Result<PoolUsage> {
        Ok(self.blocks.usage)
    }

    fn trim(&mut self) -> Result<()> {
        self.blocks.trim();
        Ok(())
    }

    fn read(&mut self, buffer: Buffer) -> Result<Vec<f32>> {
        let (reply, contents) = crossbeam_channel::bounded(1);
        self.blocks.heap.commands.post(Command::Read(buffer.handle, reply));
        contents.recv().map_err(|_| Error::Lost("its thread ended".to_owned()))
    }
}
