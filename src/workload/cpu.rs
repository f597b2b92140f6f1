//! Work for a CPU: arithmetic and memory traffic.

use std::hint::black_box;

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
