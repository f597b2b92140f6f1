//! A memory pool for back ends whose driver has none. A stream is in order, so a block can be
//! reused as soon as it is freed.

use std::collections::HashMap;

use super::{Buffer, PoolUsage, Result, Source};

/// Memory straight from a device.
pub trait Heap {
    fn take(&mut self, bytes: u64) -> Result<u64>;

    fn release(&mut self, handle: u64, bytes: u64);
}

pub struct Blocks<H> {
    pub heap: H,
    pub usage: PoolUsage,
    unused: HashMap<u64, Vec<u64>>,
}

impl<H: Heap> Blocks<H> {
    pub fn new(heap: H) -> Self {
        Self { heap, usage: PoolUsage::default(), unused: HashMap::new() }
    }

    pub fn allocate(&mut self, bytes: u64, source: Source) -> Result<Buffer> {
        if source == Source::Raw {
            return Ok(Buffer { handle: self.heap.take(bytes)?, bytes, source });
        }
        let handle = match self.unused.get_mut(&bytes).and_then(Vec::pop) {
            Some(handle) => handle,
            None => self.heap.take(bytes).inspect(|_| self.usage.reserved += bytes)?,
        };
        self.usage.used += bytes;
        Ok(Buffer { handle, bytes, source })
    }

    pub fn free(&mut self, buffer: Buffer) {
        if buffer.source == Source::Raw {
            self.heap.release(buffer.handle, buffer.bytes);
        } else {
            self.usage.used -= buffer.bytes;
            self.unused.entry(buffer.bytes).or_default().push(buffer.handle);
        }
    }

    pub fn trim(&mut self) {
        self.usage.reserved = self.usage.used;
        for (bytes, handles) in self.unused.drain() {
            handles.into_iter().for_each(|handle| self.heap.release(handle, bytes));
        }
    }
}

/// Takes `bytes` from a budget that streams share.
pub fn draw(budget: &std::sync::atomic::AtomicU64, bytes: u64) -> Result<()> {
    let order = std::sync::atomic::Ordering::Relaxed;
    budget
        .fetch_update(order, order, |free| free.checked_sub(bytes))
        .map(drop)
        .map_err(|_| super::Error::OutOfMemory(bytes))
}
