//! Tasks of very uneven size, and the order or the rule by which threads take them.

use std::io;

use memmap2::MmapMut;
use parking_lot::{Condvar, Mutex};

use super::{Measured, Place, join, start};
use crate::model::{Nanos, thread_cpu_time};
use crate::workload::cpu;

/// The largest task, as a share of the budget: two of them do not fit.
const LARGEST: f64 = 0.6;
const PAGE: u64 = 4096;
const PASSES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    InOrder,
    Shuffled,
    /// The largest, then the smallest, then the next largest.
    Interleaved,
    /// The largest that fits in what is left of the budget.
    Admit,
}

#[derive(Clone, Debug)]
pub struct Tasks {
    pub count: usize,
    pub threads: usize,
    pub budget: u64,
    pub policy: Policy,
}

struct Queue {
    /// Taken from the end.
    sizes: Vec<u64>,
    held: u64,
    peak: u64,
}

impl Tasks {
    /// What they take at once, at the worst.
    pub fn most_bytes(&self) -> u64 {
        if self.policy == Policy::Admit {
            self.budget
        } else {
            self.by_size().iter().rev().take(self.threads).fold(0, |sum, &size| sum.saturating_add(size))
        }
    }

    fn by_size(&self) -> Vec<u64> {
        let size = |rank: usize| (LARGEST * self.budget as f64 * (rank as f64 / self.count as f64).powi(8)) as u64;
        (1..=self.count).map(|rank| size(rank).max(1).next_multiple_of(PAGE)).collect()
    }

    fn queue(&self) -> Vec<u64> {
        let mut ranked: Vec<_> = self.by_size().into_iter().enumerate().collect();
        match self.policy {
            Policy::InOrder | Policy::Admit => {}
            Policy::Shuffled => ranked.sort_by_key(|&(rank, _)| crc32fast::hash(&rank.pow(3).to_le_bytes())),
            Policy::Interleaved => {
                ranked.sort_by_key(|&(rank, _)| std::cmp::Reverse((2 * rank + 1).min(2 * (self.count - 1 - rank))))
            }
        }
        ranked.into_iter().map(|(_, size)| size).collect()
    }

    pub(super) fn run(&self, place: &Place) -> Measured {
        let (queue, freed, began) =
            (Mutex::new(Queue { sizes: self.queue(), held: 0, peak: 0 }), Condvar::new(), place.clock.now());
        let take = || {
            let mut queue = queue.lock();
            while !queue.sizes.is_empty() && !place.stop.is_requested() {
                let fits = |&size: &u64| self.policy != Policy::Admit || queue.held + size <= self.budget;
                if let Some(index) = queue.sizes.iter().rposition(fits) {
                    let size = queue.sizes.remove(index);
                    (queue.held, queue.peak) = (queue.held + size, queue.peak.max(queue.held + size));
                    return Some(size);
                }
                freed.wait(&mut queue);
            }
            None
        };
        let thread = || {
            while let Some(size) = take() {
                // A mapping of its own, so that the memory really goes back when the task ends.
                let done = MmapMut::map_anon(size as usize).map(|mut memory| {
                    for _ in 0..PASSES {
                        let stretches = bytemuck::cast_slice_mut(&mut memory).chunks_mut(cpu::STRETCH / 8);
                        stretches.take_while(|_| !place.stop.is_requested()).for_each(cpu::touch);
                    }
                });
                queue.lock().held -= size;
                freed.notify_all();
                done?;
            }
            io::Result::Ok(thread_cpu_time())
        };
        let cpu: Nanos = std::thread::scope(|scope| {
            join((0..self.threads).map(|number| start(scope, format!("task-{number}"), thread)).collect())
        })?
        .iter()
        .sum();
        let (cores, used) = (
            self.threads.min(std::thread::available_parallelism()?.get()) as f64,
            cpu as f64 / (place.clock.now() - began) as f64,
        );
        Ok(vec![
            ("peak_task_bytes", queue.lock().peak as f64),
            ("budget_bytes", self.budget as f64),
            ("idle_cpus", (cores - used).max(0.0)),
        ])
    }
}
