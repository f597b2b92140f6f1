//! Work for a CPU: arithmetic and memory traffic.

use std::hint::black_box;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::model::{Nanos, thread_cpu_time};

/// Operations between looks at the clock or the stop flag: some tens of microseconds.
pub const BATCH: u64 = 16_384;
/// Bytes between looks at the stop flag.
pub const STRETCH: usize = 1 << 20;

/// A chain of multiply-adds, each of which needs the one before.
pub fn compute(operations: u64) {
    black_box((0..operations).fold(black_box(0.5f64), |x, _| x * 0.999_999 + 0.25));
}

/// Reads and writes every word.
pub fn touch(words: &mut [u64]) {
    words.iter_mut().for_each(|word| *word = word.wrapping_add(1));
    black_box(words);
}

/// Arithmetic until this thread has had `time` more of a CPU. Returns how much it had.
pub fn work_for(time: Nanos) -> Nanos {
    let start = thread_cpu_time();
    loop {
        match thread_cpu_time() - start {
            had if had >= time => return had,
            _ => compute(BATCH / 32),
        }
    }
}

/// The CPUs that this thread may use.
pub fn allowed() -> Vec<usize> {
    sched_getaffinity(None).map_or(Vec::new(), |set| (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

pub fn pin_to(cpus: &[usize]) -> std::io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}
