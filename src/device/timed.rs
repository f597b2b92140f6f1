//! A stream whose every operation is timed without being waited for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{Allocation, Buffer, Error, Launch, Operation, Pool, PoolUsage, Result, Shape, Source, Stream};
use crate::model::{Clock, MILLISECOND, Nanos, Span};

/// Finished operations are collected this often while launches go on.
const COLLECT_EVERY: Nanos = 2 * MILLISECOND;
/// The longest that a wait goes without asking whether to stop.
const PATIENCE: Duration = Duration::from_millis(20);

/// Is told what a [`TimedStream`] measures.
pub trait Observer {
    /// Whatever the caller needs to recognise an operation when it finishes.
    type Label;

    fn finished(&mut self, label: Self::Label, launch: Span, device: Span);

    /// A launch waited for room in the queue.
    fn blocked(&mut self, wait: Span);

    fn allocated(&mut self, how: Allocation, bytes: u64, call: Span);

    /// Called during long waits. Returns false to give the wait up.
    fn keep_waiting(&mut self) -> bool;
}

pub struct TimedStream<O: Observer> {
    stream: Box<dyn Stream>,
    pool: Arc<Pool>,
    clock: Clock,
    in_flight: VecDeque<(O::Label, Span)>,
    collected_at: Nanos,
    raw_bytes: u64,
    pooled_bytes: u64,
    published: (PoolUsage, usize),
}

impl<O: Observer> TimedStream<O> {
    pub fn new(stream: Box<dyn Stream>, pool: Arc<Pool>, clock: Clock) -> Self {
        let in_flight = VecDeque::with_capacity(stream.depth());
        Self {
            stream,
            pool,
            clock,
            in_flight,
            collected_at: 0,
            raw_bytes: 0,
            pooled_bytes: 0,
            published: Default::default(),
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn launch(&mut self, operation: Operation, label: O::Label, observer: &mut O) -> Result<()> {
        let depth = self.stream.depth();
        if self.in_flight.len() == depth {
            self.collect_finished(observer)?;
        }
        let start = self.clock.now();
        if self.in_flight.len() == depth {
            self.drain_to(depth - 1, observer)?;
            observer.blocked(Span::new(start, self.clock.now()));
        }
        self.stream.submit(operation)?;
        let end = self.clock.now();
        self.in_flight.push_back((label, Span::new(start, end)));
        if end - self.collected_at >= COLLECT_EVERY {
            self.collected_at = end;
            self.collect_finished(observer)?;
        }
        Ok(())
    }

    /// Runs each kernel once on scratch memory, with groups of its own size, so that first-use costs fall outside the trials.
    pub fn warm_up(&mut self, launches: Vec<(Launch, O::Label)>, observer: &mut O) -> Result<()> {
        const SIZE: u32 = 64;
        let mut scratch = || self.stream.allocate(u64::from(2 * SIZE * SIZE * 4), Source::Raw);
        let (out, input) = (scratch()?, scratch()?);
        for (launch, label) in launches {
            let shape = Shape { groups: [1; 3], ..launch.shape };
            self.launch(
                Operation::Kernel(Launch { shape, out, inputs: [input; 2], n: SIZE, seed: 1, ..launch }),
                label,
                observer,
            )?;
        }
        self.synchronise(observer)?;
        self.stream.free(out).and_then(|()| self.stream.free(input))
    }

    /// Reports what has finished, without waiting.
    pub fn collect_finished(&mut self, observer: &mut O) -> Result<()> {
        while !self.in_flight.is_empty() && self.collect_one(Duration::ZERO, observer)? {}
        self.publish_in_flight();
        Ok(())
    }

    pub fn synchronise(&mut self, observer: &mut O) -> Result<()> {
        self.drain_to(0, observer)
    }

    fn drain_to(&mut self, remaining: usize, observer: &mut O) -> Result<()> {
        while self.in_flight.len() > remaining {
            self.publish_in_flight();
            self.collect_one(PATIENCE, observer)?;
            if !observer.keep_waiting() {
                return Err(Error::Stopped);
            }
        }
        self.publish_in_flight();
        Ok(())
    }

    fn collect_one(&mut self, patience: Duration, observer: &mut O) -> Result<bool> {
        let Some(ran) = self.stream.collect(patience)? else { return Ok(false) };
        if let Some((label, launch)) = self.in_flight.pop_front() {
            observer.finished(label, launch, ran);
        }
        Ok(true)
    }

    pub fn allocate(&mut self, bytes: u64, observer: &mut O) -> Result<Buffer> {
        let (start, reserved) = (self.clock.now(), self.published.0.reserved);
        let source = if self.pool.admit(bytes) { Source::Pool } else { Source::Raw };
        if source == Source::Raw {
            self.synchronise(observer)?;
        } else {
            self.pooled_bytes += bytes;
        }
        let buffer = match self.stream.allocate(bytes, source) {
            Err(Error::OutOfMemory(_)) => {
                self.synchronise(observer)?;
                self.stream.trim()?;
                self.stream.allocate(bytes, source)
            }
            other => other,
        }?;
        self.raw_bytes += if source == Source::Raw { bytes } else { 0 };
        let grew = self.publish_usage()?.reserved > reserved;
        // Cached blocks of other sizes must not carry the pool past its limit.
        if grew && self.published.0.reserved - self.raw_bytes > self.pool.limit() {
            self.stream.trim()?;
            self.publish_usage()?;
        }
        let how = match source {
            Source::Raw => Allocation::Raw,
            Source::Pool if grew => Allocation::Miss,
            Source::Pool => Allocation::Reused,
        };
        observer.allocated(how, bytes, Span::new(start, self.clock.now()));
        Ok(buffer)
    }

    pub fn free(&mut self, buffer: Buffer, observer: &mut O) -> Result<()> {
        if buffer.source == Source::Raw {
            // A driver would wait here too, but could not be interrupted.
            self.synchronise(observer)?;
            self.raw_bytes -= buffer.bytes;
        } else {
            self.pooled_bytes -= buffer.bytes;
            self.pool.give_back(buffer.bytes);
        }
        self.stream.free(buffer)?;
        self.publish_usage().map(drop)
    }

    fn publish_usage(&mut self) -> Result<PoolUsage> {
        let pooled = self.stream.pool_usage()?;
        let usage = PoolUsage { used: pooled.used + self.raw_bytes, reserved: pooled.reserved + self.raw_bytes };
        self.pool.update(std::mem::replace(&mut self.published.0, usage), usage);
        Ok(usage)
    }

    fn publish_in_flight(&mut self) {
        self.pool
            .update_in_flight(std::mem::replace(&mut self.published.1, self.in_flight.len()), self.in_flight.len());
    }
}

impl<O: Observer> Drop for TimedStream<O> {
    fn drop(&mut self) {
        self.pool.give_back(self.pooled_bytes);
        self.pool.update(self.published.0, PoolUsage::default());
        self.pool.update_in_flight(self.published.1, 0);
    }
}
