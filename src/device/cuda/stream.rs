//! A CUDA stream: each operation between two pooled events, placed on our clock by an anchor.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::driver::{self, Event, Gpu, GreenContext, MemoryPool, Queue, Staging};
use crate::device::polling::poll;
use crate::device::{Buffer, Error, HostMemory, Operation, PoolUsage, Result, Source, Stream};
use crate::model::{Clock, MICROSECOND, Nanos, SECOND, Span};

/// An operation takes three of the driver's 1,024 or so entries. Staying below that keeps the
/// wait for room in our hands, where it can be measured and interrupted.
const QUEUE_DEPTH: usize = 256;
/// The driver gives elapsed times as `f32` milliseconds, which blur as the anchor ages.
const ANCHOR_LIFE: Nanos = 2 * SECOND;
/// An anchor that takes longer than this to come back is queued behind other work.
const ANCHOR_PATIENCE: Nanos = 200 * MICROSECOND;
/// Pinned memory is taken from the whole machine, so longer copies go through it in parts.
const MOST_PINNED: u64 = 64 << 20;

/// An event whose time on our clock is known.
#[derive(Clone, Copy)]
struct Anchor {
    event: Event,
    at: Nanos,
}

pub struct CudaStream {
    /// Must outlive the stream.
    green: Option<Arc<GreenContext>>,
    clock: Clock,
    queue: Queue,
    /// Stays idle, so that an event recorded on it happens at once.
    anchor_queue: Queue,
    anchor: Anchor,
    /// Takes the next anchor's place, once its last recording has happened.
    next_anchor: Event,
    anchored_at: Nanos,
    pool: Option<MemoryPool>,
    pinned: Option<Staging>,
    pageable: Vec<u8>,
    spare_events: Vec<[Event; 2]>,
    in_flight: VecDeque<[Event; 2]>,
    reached: Nanos,
    buffers: HashSet<(u64, bool)>,
    /// Stands in for the pool's figures on a GPU that has no pools.
    unpooled_bytes: u64,
}

impl CudaStream {
    pub(super) fn new(gpu: Gpu, green: Option<Arc<GreenContext>>, clock: Clock) -> Result<Self> {
        let (anchor_queue, event) = (Queue::create()?, Event::create()?);
        // The first use of a stream is slow, and other streams may hold the hardware queue.
        let first = bracket(event, anchor_queue, clock, 30 * SECOND)?;
        let first = first.ok_or_else(|| Error::Lost("it did not answer for 30 s".to_owned()))?;
        let mut stream = Self {
            green,
            clock,
            queue: Queue::create()?,
            anchor_queue,
            anchor: Anchor { event, at: first },
            next_anchor: Event::create()?,
            anchored_at: 0,
            pool: gpu.create_pool()?,
            pinned: None,
            pageable: Vec::new(),
            spare_events: (0..QUEUE_DEPTH).map(|_| Ok([Event::create()?, Event::create()?])).collect::<Result<_>>()?,
            in_flight: VecDeque::with_capacity(QUEUE_DEPTH),
            reached: 0,
            buffers: HashSet::new(),
            unpooled_bytes: 0,
        };
        stream.renew_anchor().map(|()| stream)
    }

    fn renew_anchor(&mut self) -> Result<()> {
        self.anchored_at = self.clock.now();
        if self.next_anchor.has_happened()?
            && let Some(at) = bracket(self.next_anchor, self.anchor_queue, self.clock, ANCHOR_PATIENCE)?
        {
            self.next_anchor = std::mem::replace(&mut self.anchor, Anchor { event: self.next_anchor, at }).event;
        }
        Ok(())
    }

    fn staging(&mut self, kind: HostMemory) -> Result<Staging> {
        if kind == HostMemory::Pageable {
            self.pageable.resize(MOST_PINNED as usize, 0);
            return Ok(Staging::pageable(&mut self.pageable));
        }
        let pinned = self.pinned.map_or_else(|| Staging::pinned(MOST_PINNED).map_err(sized(MOST_PINNED)), Ok)?;
        Ok(*self.pinned.insert(pinned))
    }

    fn enqueue(&mut self, operation: Operation, [start, end]: [Event; 2]) -> Result<()> {
        let queue = self.queue;
        let parts = |buffer: Buffer| {
            (0..buffer.bytes).step_by(MOST_PINNED as usize).map(move |at| (buffer.handle + at, buffer.bytes - at))
        };
        match operation {
            Operation::Kernel(launch) => {
                start.record(queue)?;
                queue.launch(launch.function, launch.shape, &launch.arguments())?;
            }
            Operation::Own(ref launch) => {
                start.record(queue)?;
                queue.launch(launch.function, launch.shape, &launch.arguments)?;
            }
            Operation::Memset(buffer) => {
                start.record(queue)?;
                queue.clear(buffer.handle, buffer.bytes)?;
            }
            Operation::Upload(buffer, kind) | Operation::Download(buffer, kind) => {
                let (host, is_upload) = (self.staging(kind)?, matches!(operation, Operation::Upload(..)));
                start.record(queue)?;
                for (address, bytes) in parts(buffer) {
                    if is_upload {
                        queue.upload(address, host, bytes)?
                    } else {
                        queue.download(host, address, bytes)?
                    }
                }
            }
        }
        end.record(queue)
    }
}

/// Records an event and returns the middle of the time in which it must have happened.
fn bracket(event: Event, queue: Queue, clock: Clock, patience: Nanos) -> Result<Option<Nanos>> {
    let before = clock.now();
    event.record(queue)?;
    loop {
        let (happened, span) = (event.has_happened()?, Span::new(before, clock.now()));
        if happened || span.length() > patience {
            return Ok((span.length() <= patience).then_some(span.middle()));
        }
    }
}

fn sized(bytes: u64) -> impl Fn(Error) -> Error {
    move |error| if matches!(error, Error::OutOfMemory(_)) { Error::OutOfMemory(bytes) } else { error }
}

impl Stream for CudaStream {
    fn depth(&self) -> usize {
        QUEUE_DEPTH
    }

    fn submit(&mut self, operation: Operation) -> Result<()> {
        let events = self.spare_events.pop().ok_or_else(|| Error::Failed("the launch queue is full".to_owned()))?;
        self.enqueue(operation, events)
            .inspect(|()| self.in_flight.push_back(events))
            .inspect_err(|_| self.spare_events.push(events))
    }

    fn collect(&mut self, patience: Duration) -> Result<Option<Span>> {
        let Some(&[start, end]) = self.in_flight.front() else { return Ok(None) };
        let Some(length) = poll(self.clock, patience, || end.since(start))? else { return Ok(None) };
        if self.clock.now() - self.anchored_at > ANCHOR_LIFE {
            self.renew_anchor()?;
        }
        // Rounding must not make one stream's operations overlap.
        let at = self
            .anchor
            .at
            .saturating_add_signed(start.since(self.anchor.event)?.unwrap_or(0.0) as i64)
            .max(self.reached);
        self.reached = at + length as Nanos;
        self.spare_events.extend(self.in_flight.pop_front());
        Ok(Some(Span::new(at, self.reached)))
    }

    fn allocate(&mut self, bytes: u64, source: Source) -> Result<Buffer> {
        let pool = self.pool.filter(|_| source == Source::Pool);
        let handle = pool
            .map_or_else(|| driver::allocate_raw(bytes), |pool| pool.allocate(bytes, self.queue))
            .map_err(sized(bytes))?;
        self.unpooled_bytes += if source == Source::Pool { bytes } else { 0 };
        self.buffers.insert((handle, pool.is_some()));
        Ok(Buffer { handle, bytes, source })
    }

    fn free(&mut self, buffer: Buffer) -> Result<()> {
        self.unpooled_bytes -= if buffer.source == Source::Pool { buffer.bytes } else { 0 };
        if self.buffers.remove(&(buffer.handle, true)) {
            self.queue.free(buffer.handle)
        } else {
            self.buffers.remove(&(buffer.handle, false));
            driver::free_raw(buffer.handle)
        }
    }

    fn pool_usage(&mut self) -> Result<PoolUsage> {
        self.pool.map_or(Ok(PoolUsage { used: self.unpooled_bytes, reserved: self.unpooled_bytes }), MemoryPool::usage)
    }

    fn trim(&mut self) -> Result<()> {
        // The pool keeps blocks whose release the host has not yet seen happen.
        if self.in_flight.is_empty() {
            self.queue.synchronise()?;
        }
        self.pool.map_or(Ok(()), MemoryPool::trim)
    }

    fn read(&mut self, buffer: Buffer) -> Result<Vec<f32>> {
        let mut contents = vec![0.0; buffer.bytes as usize / 4];
        self.queue.read(buffer.handle, &mut contents).map(|()| contents)
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // Queued work cannot be cancelled, and freeing would wait for it. The process's end frees all.
        if !self.in_flight.is_empty() {
            return std::mem::forget((self.green.take(), std::mem::take(&mut self.pageable)));
        }
        // Nothing can be done about a failure here.
        for &(address, pooled) in &self.buffers {
            let _ = if pooled { self.queue.free(address) } else { driver::free_raw(address) };
        }
        self.spare_events
            .iter()
            .flatten()
            .chain([&self.anchor.event, &self.next_anchor])
            .for_each(|event| drop(event.destroy()));
        let _ = (self.queue.synchronise(), self.pinned.map(Staging::free), self.pool.map(MemoryPool::destroy));
        let _ = (self.queue.destroy(), self.anchor_queue.destroy());
    }
}
