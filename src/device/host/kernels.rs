//! The arithmetic of `kernels/`, written for a CPU's vector units.

use std::cell::OnceCell;
use std::f32::consts::TAU;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ndarray::{ArrayView2, ArrayViewMut2, linalg::general_mat_mul};
use parking_lot::Mutex;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::chains;
use crate::device::{Kernel, Launch};

/// Arrays shorter than this are not worth waking another thread for.
const STRETCH: usize = 1 << 18;

/// The threads that share a kernel's groups, started when one first has several.
pub struct Cores {
    count: u32,
    pool: OnceCell<Option<ThreadPool>>,
}

impl Cores {
    pub fn new(count: u32) -> Self {
        Self { count, pool: OnceCell::new() }
    }

    fn pool_for(&self, groups: u64) -> Option<&ThreadPool> {
        let start = || {
            ThreadPoolBuilder::new()
                .num_threads(self.count as usize)
                .thread_name(|index| format!("unit-{index}"))
                .build()
                .ok()
        };
        (groups > 1 && self.count > 1).then(|| self.pool.get_or_init(start).as_ref())?
    }

    /// Calls `work` with each part of `out` and its offset.
    fn stretches(&self, launch: &Launch, out: &mut [f32], work: impl Fn(usize, &mut [f32]) + Send + Sync) {
        let length = out.len().div_ceil(launch.shape.group_count().min(self.count.into()) as usize).max(STRETCH);
        match self.pool_for(out.len().div_ceil(length) as u64) {
            Some(pool) => pool.install(|| {
                out.par_chunks_mut(length).enumerate().for_each(|(index, part)| work(index * length, part))
            }),
            None => work(0, out),
        }
    }

    /// Runs `group` once for each group's worth of work. All give the same results, and one writes them.
    fn groups(&self, launch: &Launch, out: &mut [f32], group: impl Fn(&mut [f32]) + Send + Sync) {
        let (out, next) = (Mutex::new(&mut out[..launch.shape.items_each() as usize]), AtomicU32::new(0));
        let take_turns = || {
            let mut own = vec![0.0; launch.shape.items_each() as usize];
            for share in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&share| share < launch.seed)
            {
                group(&mut own);
                if share == 0 {
                    out.lock().copy_from_slice(&own);
                }
            }
        };
        match self.pool_for(launch.shape.group_count()) {
            Some(pool) => drop(pool.broadcast(|_| take_turns())),
            None => take_turns(),
        }
    }
}

/// Runs a kernel on slices of exactly the sizes that it declares.
pub fn run(launch: &Launch, cores: &Cores, out: &mut [f32], a: &[f32], b: &[f32]) {
    let (n, seed, scale) = (launch.n as usize, launch.seed, launch.scale);
    match launch.kernel {
        Kernel::RandomUniform => fill(out, |i| scale * unit_random(i, seed)),
        Kernel::RandomNormal => {
            fill(out, |i| {
                scale * (-2.0 * (1.0 - unit_random(i, seed)).ln()).sqrt() * (TAU * unit_random(i, !seed)).cos()
            });
        }
        Kernel::VectorAdd => cores.stretches(launch, out, |at, out| {
            let sums = out.iter_mut().zip(&a[at..]).zip(&b[at..]);
            pulp::Arch::new().dispatch(
                #[inline(always)]
                || {
                    for ((out, a), b) in sums {
                        *out = a + b
                    }
                },
            );
        }),
        Kernel::VectorCopy => cores.stretches(launch, out, |at, out| out.copy_from_slice(&a[at..at + out.len()])),
        Kernel::MultiplyAdd => cores.groups(launch, out, |out| chains::multiply_add(out, launch.n, scale)),
        Kernel::ManyRegisters => cores.groups(launch, out, |out| chains::many_registers(out, launch.n, scale)),
        Kernel::Matmul => {
            let square = |data| ArrayView2::from_shape((n, n), data).expect("n × n elements");
            let mut product = ArrayViewMut2::from_shape((n, n), out).expect("n × n elements");
            general_mat_mul(1.0, &square(a), &square(b), 0.0, &mut product);
        }
        Kernel::ColumnMax => {
            out.copy_from_slice(&a[..n]);
            a.chunks_exact(n)
                .for_each(|row| out.iter_mut().zip(row).for_each(|(largest, x)| *largest = largest.max(*x)));
        }
        Kernel::VortexFused => advance(out, a, scale, |re, im| {
            let (xs, ys) = a.split_at(n);
            for k in 0..n {
                let (x_k, y_k, c) = (xs[k], ys[k], b[k]);
                for (((re, im), x), y) in re.iter_mut().zip(im.iter_mut()).zip(xs).zip(ys) {
                    let (real, imaginary) = quotient(c, x - x_k, y - y_k);
                    (*re, *im) = (*re + real, *im + imaginary);
                }
            }
        }),
        Kernel::VortexDifferences => {
            for (square, parts) in out.chunks_exact_mut(n * n).zip(a.chunks_exact(n)) {
                for (row, part_k) in square.chunks_exact_mut(n).zip(parts) {
                    row.iter_mut().zip(parts).for_each(|(out, part)| *out = part - part_k);
                }
            }
        }
        Kernel::VortexQuotients => {
            let ((re, im), (dx, dy)) = (out.split_at_mut(n * n), a.split_at(n * n));
            for (k, &c) in b.iter().enumerate() {
                let row = k * n..(k + 1) * n;
                let cells = re[row.clone()].iter_mut().zip(&mut im[row.clone()]).zip(&dx[row.clone()]).zip(&dy[row]);
                cells.for_each(|(((re, im), &dx), &dy)| (*re, *im) = quotient(c, dx, dy));
            }
        }
        Kernel::VortexSum => advance(out, a, scale, |re, im| {
            for (sums, square) in [re, im].into_iter().zip(b.chunks_exact(n * n)) {
                square.chunks_exact(n).for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, x)| *sum += x));
            }
        }),
    }
}

fn fill(out: &mut [f32], value: impl Fn(u32) -> f32) {
    out.iter_mut().enumerate().for_each(|(index, out)| *out = value(index as u32));
}

fn scramble(x: u32) -> u32 {
    let x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
    let x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    x ^ (x >> 16)
}

fn unit_random(index: u32, seed: u32) -> f32 {
    (scramble(index ^ scramble(seed.wrapping_add(0x9e37_79b9))) >> 8) as f32 / 16_777_216.0
}

/// c / (dx + i·dy), or nothing for a vortex and itself.
fn quotient(c: f32, dx: f32, dy: f32) -> (f32, f32) {
    let squared = dx * dx + dy * dy;
    let weight = if squared > 0.0 { c / squared } else { 0.0 };
    (weight * dx, -weight * dy)
}

/// Moves each vortex by i·dt/2π times the complex sum that `accumulate` builds.
fn advance(out: &mut [f32], z: &[f32], dt: f32, accumulate: impl FnOnce(&mut [f32], &mut [f32])) {
    out.fill(0.0);
    let ((re, im), (xs, ys)) = (out.split_at_mut(z.len() / 2), z.split_at(z.len() / 2));
    accumulate(re, im);
    for (((re, im), x), y) in re.iter_mut().zip(im).zip(xs).zip(ys) {
        (*re, *im) = (x - dt / TAU * *im, y + dt / TAU * *re);
    }
}
