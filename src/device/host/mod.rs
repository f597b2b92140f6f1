//! The CPU as a device: each stream is a bounded queue that a thread of its own serves.

mod executor;
mod kernels;
mod mailbox;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use super::{Buffer, Device, Error, Operation, PoolUsage, Result, Source, Stream};
use crate::model::{self, Clock, Span};
use executor::Command;
use mailbox::Mailbox;

const QUEUE_DEPTH: usize = 1024;

pub struct Host {
    name: String,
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
        Self {
            name: name.map_or("CPU".to_owned(), |name| format!("CPU: {name}")),
            memory,
            free: Arc::new(memory.into()),
        }
    }
}

impl Device for Host {
    fn describe(&self) -> model::Device {
        let (index, backend) = ("host".to_owned(), "host".to_owned());
        model::Device { index, backend, name: self.name.clone(), memory: Some(self.memory), ..Default::default() }
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(self.free.load(Relaxed))
    }

    fn stream(&self, name: &str, clock: Clock) -> Result<Box<dyn Stream>> {
        // Callers keep to the depth, which bounds both queues.
        let (commands, finished) = (Arc::new(Mailbox::new()), Arc::new(Mailbox::new()));
        let (queue, done) = (commands.clone(), finished.clone());
        std::thread::Builder::new()
            .name(format!("q:{name}"))
            .spawn(move || executor::serve(&queue, &done, clock))
            .map_err(|error| Error::Failed(format!("cannot start the host device's thread: {error}")))?;
        Ok(Box::new(HostStream {
            commands,
            finished,
            free: self.free.clone(),
            cached: HashMap::new(),
            usage: PoolUsage::default(),
            taken: 0,
            handles: 0,
        }))
    }
}

struct HostStream {
    commands: Arc<Mailbox<Command>>,
    finished: Arc<Mailbox<Result<Span>>>,
    free: Arc<AtomicU64>,
    /// Unused blocks by size. The queue is in order, so one can be reused as soon as it is freed.
    cached: HashMap<u64, Vec<u64>>,
    usage: PoolUsage,
    taken: u64,
    handles: u64,
}

impl HostStream {
    fn take(&mut self, bytes: u64) -> Result<u64> {
        self.free
            .fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes))
            .map_err(|_| Error::OutOfMemory(bytes))?;
        let Ok(block) = bytemuck::allocation::try_zeroed_vec(bytes.div_ceil(4) as usize) else {
            self.free.fetch_add(bytes, Relaxed);
            return Err(Error::OutOfMemory(bytes));
        };
        self.taken += bytes;
        self.handles += 1;
        self.commands.post(Command::Adopt(self.handles, block));
        Ok(self.handles)
    }

    fn release(&mut self, handle: u64, bytes: u64) {
        self.taken -= bytes;
        self.free.fetch_add(bytes, Relaxed);
        self.commands.post(Command::Release(handle));
    }
}

impl Stream for HostStream {
    fn depth(&self) -> usize {
        QUEUE_DEPTH
    }

    fn submit(&mut self, operation: Operation) -> Result<()> {
        self.commands.post(Command::Run(operation));
        Ok(())
    }

    fn collect(&mut self, patience: Duration) -> Result<Option<Span>> {
        self.finished.take(patience).transpose()
    }

    fn allocate(&mut self, bytes: u64, source: Source) -> Result<Buffer> {
        if source == Source::Raw {
            return Ok(Buffer { handle: self.take(bytes)?, bytes, source });
        }
        let handle = match self.cached.get_mut(&bytes).and_then(Vec::pop) {
            Some(handle) => handle,
            None => self.take(bytes).inspect(|_| self.usage.reserved += bytes)?,
        };
        self.usage.used += bytes;
        Ok(Buffer { handle, bytes, source })
    }

    fn free(&mut self, buffer: Buffer) -> Result<()> {
        if buffer.source == Source::Raw {
            self.release(buffer.handle, buffer.bytes);
        } else {
            self.usage.used -= buffer.bytes;
            self.cached.entry(buffer.bytes).or_default().push(buffer.handle);
        }
        Ok(())
    }

    fn pool_usage(&mut self) -> Result<PoolUsage> {
        Ok(self.usage)
    }

    fn trim(&mut self) -> Result<()> {
        self.usage.reserved = self.usage.used;
        for (bytes, handles) in std::mem::take(&mut self.cached) {
            handles.into_iter().for_each(|handle| self.release(handle, bytes));
        }
        Ok(())
    }

    fn read(&mut self, buffer: Buffer) -> Result<Vec<f32>> {
        let (reply, contents) = crossbeam_channel::bounded(1);
        self.commands.post(Command::Read(buffer.handle, reply));
        contents.recv().map_err(|_| Error::Lost("its thread ended".to_owned()))
    }
}

impl Drop for HostStream {
    fn drop(&mut self) {
        self.commands.overrule(Command::End);
        self.free.fetch_add(self.taken, Relaxed);
    }
}
