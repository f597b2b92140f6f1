//! A calls B, and perhaps C calls B too, so that sampled stacks have a known answer.

use std::hint::black_box;

use super::{Measured, Place};
use crate::model::{Nanos, thread_cpu_time};
use crate::workload::cpu::BATCH;

#[derive(Clone, Debug)]
pub struct CallTree {
    pub time: Nanos,
    pub has_second_caller: bool,
}

/// Inlined, so that it counts as its caller's own time.
#[inline(always)]
fn arithmetic(batches: u64) -> f64 {
    let mut x = black_box(0.5f64);
    for _ in 0..black_box(batches * BATCH) {
        x = x * 0.999_999 + 0.25;
    }
    x
}

#[inline(never)]
fn function_b(batches: u64) -> f64 {
    arithmetic(batches)
}

#[inline(never)]
fn function_a() -> f64 {
    black_box(arithmetic(64)) + black_box(function_b(black_box(512)))
}

#[inline(never)]
fn function_c() -> f64 {
    black_box(arithmetic(32)) + black_box(function_b(black_box(256)))
}

impl CallTree {
    pub(super) fn run(&self, place: &Place) -> Measured {
        let (end, mut times) = (place.clock.now() + self.time, [0.0; 2]);
        while place.clock.now() < end && !place.stop.is_requested() {
            for (time, caller) in
                times.iter_mut().zip([function_a, function_c]).take(1 + usize::from(self.has_second_caller))
            {
                let began = thread_cpu_time();
                black_box(caller());
                *time += (thread_cpu_time() - began) as f64 / 1e9;
            }
        }
        Ok(vec![("a_by_its_clock_s", times[0]), ("c_by_its_clock_s", times[1])])
    }
}
