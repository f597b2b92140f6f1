//! The arithmetic of `kernels/chains.cu`, with the widest vectors that the CPU has.

use std::hint::black_box;

use pulp::{Arch, Simd, WithSimd};

use crate::device::Kernel;

/// Vectors of items worked on together. With their chains, that keeps two multiply-add units full.
const TOGETHER: usize = 3;
const WIDEST_VECTOR: usize = 16;

struct MultiplyAdd<'a> {
    out: &'a mut [f32],
    rounds: u32,
    scale: f32,
}

impl MultiplyAdd<'_> {
    #[inline(always)]
    fn vectors<S: Simd, const COUNT: usize>(&mut self, simd: S, first: usize) {
        let (lanes, factor, addend) = (size_of::<S::f32s>() / 4, simd.splat_f32s(0.999), simd.splat_f32s(self.scale));
        let mut x = [[factor; Kernel::CHAINS]; COUNT];
        for (index, vector) in x.as_flattened_mut().iter_mut().enumerate() {
            let lowest = first + index / Kernel::CHAINS * lanes + index % Kernel::CHAINS;
            *vector = simd
                .partial_load_f32s(&std::array::from_fn::<_, WIDEST_VECTOR, _>(|lane| (lowest + lane) as f32)[..lanes]);
        }
        for _ in 0..self.rounds {
            for vector in x.as_flattened_mut() {
                *vector = simd.mul_add_e_f32s(*vector, factor, addend);
            }
        }
        for ([a, b, c, d], out) in x.into_iter().zip(self.out[first..].chunks_mut(lanes)) {
            simd.partial_store_f32s(out, simd.add_f32s(simd.add_f32s(a, b), simd.add_f32s(c, d)));
        }
    }
}

impl WithSimd for MultiplyAdd<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let (lanes, mut first) = (size_of::<S::f32s>() / 4, 0);
        while first < self.out.len() {
            if self.out.len() - first > (TOGETHER - 1) * lanes {
                self.vectors::<S, TOGETHER>(simd, first);
                first += TOGETHER * lanes;
            } else {
                self.vectors::<S, { TOGETHER - 1 }>(simd, first);
                first += (TOGETHER - 1) * lanes;
            }
        }
    }
}

/// One group, with an item for each element of `out`.
pub fn multiply_add(out: &mut [f32], rounds: u32, scale: f32) {
    Arch::new().dispatch(MultiplyAdd { out, rounds, scale });
    black_box(out);
}

/// Does at least this many floating-point operations, and returns how many.
pub fn multiply_add_on_this_core(flops: f64) -> f64 {
    let mut out = [0.0; 4 * TOGETHER * WIDEST_VECTOR];
    let each_round = Kernel::MultiplyAdd.flops(1, out.len() as u64);
    let rounds = (flops / each_round).ceil();
    multiply_add(&mut out, rounds as u32, 1.0);
    rounds * each_round
}

pub fn many_registers(out: &mut [f32], rounds: u32, scale: f32) {
    for (lane, out) in out.iter_mut().enumerate() {
        let mut x: [f32; Kernel::VALUES] = std::array::from_fn(|index| (lane + index) as f32);
        (0..rounds)
            .for_each(|_| (0..Kernel::VALUES).for_each(|i| x[i] = x[(i + 1) % Kernel::VALUES] * 0.5 + x[i] * scale));
        *out = black_box(x.iter().sum());
    }
}
