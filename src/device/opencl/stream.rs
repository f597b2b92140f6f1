//! An in-order command queue, timed by profiling events.

use std::collections::{HashMap, VecDeque, hash_map::Entry};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::error_codes::ClError;
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::kernel::Kernel;
use opencl3::memory::{self, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};

use super::Compiled;
use crate::device::blocks::{Blocks, Heap, draw};
use crate::device::polling::poll;
use crate::device::{Argument, Buffer, Error, HostMemory, Operation, PoolUsage, Result, Shape, Source, Stream};
use crate::model::{Clock, Nanos, Span};

const QUEUE_DEPTH: usize = 256;

struct Memory {
    compiled: Arc<Compiled>,
    free: Arc<AtomicU64>,
    objects: HashMap<u64, (memory::Buffer<u8>, u64)>,
    handles: u64,
}

impl Memory {
    fn create(&self, flags: u64, bytes: u64) -> Result<memory::Buffer<u8>> {
        // SAFETY: no host pointer is given.
        unsafe { memory::Buffer::create(&self.compiled.context, flags, bytes as usize, std::ptr::null_mut()) }
            .map_err(|_| Error::OutOfMemory(bytes))
    }

    fn object(&mut self, buffer: Buffer) -> Result<&mut memory::Buffer<u8>> {
        self.objects
            .get_mut(&buffer.handle)
            .map(|(object, _)| object)
            .ok_or_else(|| Error::Failed("an operation names a freed buffer".to_owned()))
    }
}

impl Heap for Memory {
    fn take(&mut self, bytes: u64) -> Result<u64> {
        let object = self.create(CL_MEM_READ_WRITE, bytes)?;
        draw(&self.free, bytes)?;
        self.handles += 1;
        self.objects.insert(self.handles, (object, bytes));
        Ok(self.handles)
    }

    /// OpenCL keeps an object until the commands that use it have finished.
    fn release(&mut self, handle: u64, bytes: u64) {
        self.objects.remove(&handle);
        self.free.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.free.fetch_add(self.objects.values().map(|(_, bytes)| bytes).sum(), Relaxed);
    }
}

/// The host's end of copies. Only the driver touches it, and it is kept for as long as the stream.
struct Staging {
    kind: HostMemory,
    bytes: *mut [u8],
    _owner: (Vec<u8>, Option<memory::Buffer<u8>>),
}

pub struct ClStream {
    queue: CommandQueue,
    clock: Clock,
    blocks: Blocks<Memory>,
    /// A kernel object holds its arguments, so streams cannot share one.
    kernels: HashMap<u64, Kernel>,
    staging: Vec<Staging>,
    /// Each with our time when it was queued, which places the device's own times.
    in_flight: VecDeque<(Event, Nanos)>,
    reached: Nanos,
}

impl ClStream {
    pub(super) fn new(compiled: Arc<Compiled>, free: Arc<AtomicU64>, clock: Clock) -> Result<Self> {
        let queue = CommandQueue::create_default(&compiled.context, CL_QUEUE_PROFILING_ENABLE)?;
        let blocks = Blocks::new(Memory { compiled, free, objects: HashMap::new(), handles: 0 });
        Ok(Self {
            queue,
            clock,
            blocks,
            kernels: HashMap::new(),
            staging: Vec::new(),
            in_flight: VecDeque::new(),
            reached: 0,
        })
    }

    fn staging(&mut self, kind: HostMemory, length: usize) -> Result<*mut [u8]> {
        if let Some(known) = self.staging.iter().find(|staging| staging.kind == kind && staging.bytes.len() >= length) {
            return Ok(std::ptr::slice_from_raw_parts_mut(known.bytes.cast(), length));
        }
        let (mut pageable, mut pinned) = (Vec::new(), None);
        let address = if kind == HostMemory::Pinned {
            // Drivers pin the memory that they allocate for a mapped buffer.
            let (object, mut address) =
                (pinned.insert(self.blocks.heap.create(CL_MEM_ALLOC_HOST_PTR, length as u64)?), std::ptr::null_mut());
            // SAFETY: the whole of a live buffer is mapped, and the call waits until it is.
            unsafe {
                self.queue.enqueue_map_buffer(
                    object,
                    CL_BLOCKING,
                    CL_MAP_READ | CL_MAP_WRITE,
                    0,
                    length,
                    &mut address,
                    &[],
                )
            }?;
            address.cast()
        } else {
            pageable = bytemuck::allocation::try_zeroed_vec(length).map_err(|()| Error::OutOfMemory(length as u64))?;
            pageable.as_mut_ptr()
        };
        Ok(self
            .staging
            .push_mut(Staging {
                kind,
                bytes: std::ptr::slice_from_raw_parts_mut(address, length),
                _owner: (pageable, pinned),
            })
            .bytes)
    }

    fn launch(&mut self, function: u64, shape: Shape, arguments: &[Argument]) -> Result<(Event, Nanos)> {
        let memory = &mut self.blocks.heap;
        let kernel = match self.kernels.entry(function) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let (program, name) = memory.compiled.entries.lock()[function as usize].clone();
                place.insert(Kernel::create(&program, &name)?)
            }
        };
        for (index, &argument) in (0..).zip(arguments) {
            // SAFETY: each value is passed with its true size, which the driver checks against the kernel's.
            let set = unsafe {
                match argument {
                    Argument::Buffer(buffer) => kernel.set_arg(index, &memory.object(buffer)?.get()),
                    Argument::Four(bits) => kernel.set_arg(index, &bits),
                    Argument::Eight(bits) => kernel.set_arg(index, &bits),
                    Argument::Local(bytes) => kernel.set_arg_local_buffer(index, bytes as usize),
                }
            };
            set.map_err(|error| {
                Error::Failed(format!("argument {} does not match the kernel's parameter ({error})", index + 1))
            })?;
        }
        let local = shape.group_size.map(|side| side as usize);
        let global = [0, 1, 2].map(|axis| local[axis] * shape.groups[axis] as usize);
        let (dimensions, queued) =
            (global.iter().rposition(|&side| side > 1).unwrap_or(0) as u32 + 1, self.clock.now());
        // SAFETY: both arrays cover the dimensions. A built-in kernel's buffers have the sizes that it declares.
        let event = unsafe {
            self.queue.enqueue_nd_range_kernel(
                kernel.get(),
                dimensions,
                std::ptr::null(),
                global.as_ptr(),
                local.as_ptr(),
                &[],
            )
        }?;
        Ok((event, queued))
    }

    fn transfer(&mut self, operation: &Operation, buffer: Buffer, kind: Option<HostMemory>) -> Result<(Event, Nanos)> {
        let host = kind.map(|kind| self.staging(kind, buffer.bytes as usize)).transpose()?;
        let (object, queued) = (self.blocks.heap.object(buffer)?, self.clock.now());
        // SAFETY: the sizes are the buffer's own, and the staging memory outlives every command, as `drop` sees to.
        let event = unsafe {
            match (operation, host) {
                (Operation::Upload(..), Some(host)) => {
                    self.queue.enqueue_write_buffer(object, CL_NON_BLOCKING, 0, &*host, &[])
                }
                (_, Some(host)) => self.queue.enqueue_read_buffer(object, CL_NON_BLOCKING, 0, &mut *host, &[]),
                (_, None) => self.queue.enqueue_fill_buffer(object, &[0], 0, buffer.bytes as usize, &[]),
            }
        }?;
        Ok((event, queued))
    }
}

impl Stream for ClStream {
    fn depth(&self) -> usize {
        QUEUE_DEPTH
    }

    fn submit(&mut self, operation: Operation) -> Result<()> {
        let queued = match operation {
            Operation::Kernel(launch) => self.launch(launch.function, launch.shape, &launch.arguments()),
            Operation::Own(ref launch) => self.launch(launch.function, launch.shape, &launch.arguments),
            Operation::Upload(buffer, kind) | Operation::Download(buffer, kind) => {
                self.transfer(&operation, buffer, Some(kind))
            }
            Operation::Memset(buffer) => self.transfer(&operation, buffer, None),
        }?;
        self.in_flight.push_back(queued);
        // Without this a command may never start.
        Ok(self.queue.flush()?)
    }

    fn collect(&mut self, patience: Duration) -> Result<Option<Span>> {
        let Some((event, queued_at)) = self.in_flight.front() else { return Ok(None) };
        let has_finished = || match event.command_execution_status()?.0 {
            CL_COMPLETE => Ok(Some(())),
            code @ ..0 => Err(ClError(code).into()),
            _ => Ok(None),
        };
        if poll(self.clock, patience, has_finished)?.is_none() {
            return Ok(None);
        }
        let (queued, start, end) =
            (event.profiling_command_queued()?, event.profiling_command_start()?, event.profiling_command_end()?);
        let length = end.saturating_sub(start);
        // Some drivers' first time is poor, but the work cannot have ended after now, or overlapped the last.
        let at =
            (queued_at + start.saturating_sub(queued)).min(self.clock.now().saturating_sub(length)).max(self.reached);
        self.reached = at + length;
        self.in_flight.pop_front();
        Ok(Some(Span::new(at, self.reached)))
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
        let (mut contents, object) = (vec![0f32; buffer.bytes as usize / 4], self.blocks.heap.object(buffer)?);
        // SAFETY: the call waits until it has filled the slice, which is no longer than the buffer.
        unsafe {
            self.queue.enqueue_read_buffer(object, CL_BLOCKING, 0, bytemuck::cast_slice_mut(&mut contents), &[])
        }?;
        Ok(contents)
    }
}

impl Drop for ClStream {
    fn drop(&mut self) {
        // Queued work cannot be cancelled, and may still copy to or from this. The process's end frees it.
        if !self.in_flight.is_empty() {
            std::mem::forget((std::mem::take(&mut self.staging), self.blocks.heap.compiled.clone()));
        }
    }
}
